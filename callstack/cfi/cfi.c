// SPDX-License-Identifier: GPL-2.0
/* Finds the FDE that covers an address, and has its row computed. */
#include <linux/kernel.h>

#include "cfi.h"
#include "cfi_program.h"

/* In CPU instructions: a search of the largest index, and a byte of a header. */
#define COST_SEARCH		400
#define COST_HEADER_BYTE	20

/* The last entry of the index that starts at or before @address, or NULL. */
static __always_inline const struct lbrcs_cfi_entry *
search(const struct lbrcs_cfi_section *section, u64 address)
{
	const struct lbrcs_cfi_entry *entry = section->index, *probe;
	const s64 offset = address - section->code_base;
	const s32 key = min_t(s64, offset, S32_MAX);
	size_t step;

	if (!section->nr || offset < entry->start)
		return NULL;
	/* The first probe leaves a power of two of entries. A step in bytes saves a shift. */
	step = sizeof(*entry) << (31 - __builtin_clz(section->nr));
	probe = (const void *)(entry + section->nr) - step;
	do {
		if (probe->start <= key)
			entry = probe;
		step /= 2;
		probe = (const void *)entry + step;
	} while (step >= sizeof(*entry));
	return entry;
}

/* The last checkpoint at or before @address in the FDE that is number @entry, or NULL. */
static noinline const struct lbrcs_cfi_checkpoint *
find_checkpoint(const struct lbrcs_cfi_section *section, u32 entry, u64 address)
{
	const struct lbrcs_cfi_checkpoint *all = section->checkpoints;
	u32 low = 0, high = section->nr_checkpoints;

	while (low < high) {
		const u32 middle = (low + high) / 2;

		if (all[middle].entry == entry ? all[middle].location <= address :
						 all[middle].entry < entry)
			low = middle + 1;
		else
			high = middle;
	}
	return low && all[low - 1].entry == entry ? &all[low - 1] : NULL;
}

/* Returns the entry of the FDE that covers @address, or NULL. */
static __always_inline const struct lbrcs_cfi_entry *
find_fde(const struct lbrcs_cfi *cfi, const struct lbrcs_cfi_section *section, u64 address,
	 struct lbrcs_fde *fde, int *work)
{
	const struct lbrcs_cfi_entry *entry = search(section, address);

	*work += COST_SEARCH;
	if (!entry || !lbrcs_cfi_fde(cfi, section, section->fde_base + entry->fde, fde))
		return NULL;
	*work += fde->decoded * COST_HEADER_BYTE;
	return address - fde->start < fde->size ? entry : NULL;
}

int lbrcs_cfi_find(const struct lbrcs_cfi *cfi, u64 address, int max_work, struct lbrcs_rule *row,
		   u64 *function)
{
	const struct lbrcs_cfi_section *section = &cfi->eh_frame;
	const struct lbrcs_cfi_checkpoint *from = NULL;
	const struct lbrcs_cfi_entry *entry;
	struct lbrcs_fde fde;
	int work = 0;

	*row = LBRCS_EMPTY_RULE;
	*function = 0;

	entry = find_fde(cfi, section, address, &fde, &work);
	if (!entry) {
		section = &cfi->debug_frame;
		entry = find_fde(cfi, section, address, &fde, &work);
		if (!entry)
			return work;
	}
	*function = fde.start;

	/* The walk knows the kernel's signal frames without CFI. */
	if (fde.signal)
		return work;
	if (unlikely(cfi_left(&fde.program) >= LBRCS_LONG_FDE)) {
		from = find_checkpoint(section, entry - section->index, address);
		work += COST_SEARCH;
	}
	return work + lbrcs_cfi_run(section, &fde, cfi->is32, from, address, max_work - work, row);
}
