// SPDX-License-Identifier: GPL-2.0
/* One pass over the section counts its FDEs, and a second lists them. */
#include <linux/errno.h>
#include <linux/sort.h>

#include "cfi_entry.h"
#include "elf_index.h"

/* Entries or comparisons between two calls of &lbrcs_elf_source.yield. */
#define YIELD_INTERVAL	4096

struct progress {
	struct lbrcs_elf_source *source;
	unsigned int steps;
};

static void count_step(struct progress *progress)
{
	if (!(++progress->steps % YIELD_INTERVAL))
		progress->source->yield(progress->source);
}

/* sort_r() itself never yields, and a large section keeps it busy for seconds. */
static int compare_starts(const void *a, const void *b, const void *progress)
{
	const struct lbrcs_cfi_entry *left = a, *right = b;

	count_step((struct progress *)progress);
	return (left->start > right->start) - (left->start < right->start);
}

/* Returns the number of FDEs, or -ENOEXEC. */
static int count_fdes(const struct lbrcs_cfi *cfi, const struct lbrcs_cfi_section *section,
		      struct progress *progress)
{
	enum lbrcs_entry_kind kind;
	u32 offset = 0;
	int nr = 0;

	while ((kind = lbrcs_cfi_next(cfi, section, &offset)) != LBRCS_ENTRY_END) {
		nr += kind == LBRCS_ENTRY_FDE;
		if (kind == LBRCS_ENTRY_DAMAGED || nr > LBRCS_MAX_FDES)
			return -ENOEXEC;
		count_step(progress);
	}
	return nr;
}

/* Linkers keep the FDE of a function that they discard, with an address of 0 or -1. */
static bool describes_code(const struct lbrcs_elf *elf, const struct lbrcs_fde *fde)
{
	return fde->start && fde->size && lbrcs_elf_segment(elf, fde->start);
}

/**
 * lbrcs_elf_index() - index a section
 * @file: the file, whose segments have been read
 * @section: one of its two sections, with its data but no index
 *
 * Return: 0, -ENODATA if no FDE describes any code, -ENOEXEC or -ENOMEM.
 */
int lbrcs_elf_index(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section)
{
	struct progress progress = { .source = file->source };
	const struct lbrcs_elf *elf = file->elf;
	struct lbrcs_cfi_entry *index;
	struct lbrcs_fde fde;
	bool sorted = true;
	u32 next = 0, nr = 0;
	int left;

	left = count_fdes(&elf->cfi, section, &progress);
	if (left <= 0)
		return left ?: -ENODATA;
	index = file->source->alloc(file->source, left * sizeof(*index));
	if (!index)
		return -ENOMEM;

	section->code_base = elf->segments[0].address;
	while (left) {
		u32 offset = next;

		count_step(&progress);
		if (lbrcs_cfi_next(&elf->cfi, section, &next) == LBRCS_ENTRY_CIE)
			continue;
		left--;
		if (!lbrcs_cfi_fde(&elf->cfi, section, offset, &fde))
			return -ENOEXEC;
		if (!describes_code(elf, &fde) || !cfi_fits_s32(fde.start - section->code_base))
			continue;

		index[nr].start = fde.start - section->code_base;
		index[nr].fde = offset;
		if (nr && index[nr].start < index[nr - 1].start)
			sorted = false;
		nr++;
	}
	if (!sorted)
		sort_r(index, nr, sizeof(*index), compare_starts, NULL, &progress);

	section->index = index;
	section->nr = nr;
	return nr ? 0 : -ENODATA;
}
