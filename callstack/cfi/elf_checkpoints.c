// SPDX-License-Identifier: GPL-2.0
/*
 * Each checkpoint takes a bounded amount of work, and a section has at most one
 * for every BYTES_EACH of its size. An FDE whose instructions are unusually dear
 * therefore has them only for its start.
 */
#include <linux/errno.h>
#include <linux/kernel.h>

#include "cfi_program.h"
#include "elf_checkpoints.h"

#define BYTES_EACH	256
#define STEPS_EACH	32

/* How many the FDE that is number @entry may have. It reads nothing but the FDE's length. */
static __always_inline u32 allowance(const struct lbrcs_cfi_section *section, u32 entry)
{
	const u64 offset = section->fde_base + section->index[entry].fde;
	u32 length;

	/* The section is longer than a long FDE. */
	if (offset > section->size - LBRCS_LONG_FDE)
		return 0;
	memcpy(&length, section->data + offset, sizeof(length));
	if (likely(length < LBRCS_LONG_FDE))
		return 0;
	return min_t(u32, length, section->size - offset) / BYTES_EACH;
}

/* Appends those of one FDE to @all, up to @max of them. Returns 0 or the error of a yield. */
static int add_fde(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section, u32 entry,
		   struct lbrcs_cfi_checkpoint *all, u32 max)
{
	struct lbrcs_cfi_checkpoint *first = all + section->nr_checkpoints;
	const struct lbrcs_cfi *cfi = &file->elf->cfi;
	int err = lbrcs_elf_work(file, STEPS_EACH);
	struct lbrcs_fde fde;
	u32 n;

	if (!lbrcs_cfi_fde(cfi, section, section->fde_base + section->index[entry].fde, &fde))
		return err;
	for (n = 0; n < max && !err; n++) {
		if (!lbrcs_cfi_next_checkpoint(section, &fde, cfi->is32, n ? &first[n - 1] : NULL,
					       &first[n]))
			break;
		first[n].entry = entry;
		err = lbrcs_elf_work(file, STEPS_EACH);
	}
	section->nr_checkpoints += n;
	return err;
}

/**
 * lbrcs_elf_checkpoints() - make the checkpoints of a section
 * @file: the file
 * @section: one of its two sections, with its data and its index
 *
 * Return: 0, -ENOMEM or the error of a yield.
 */
int lbrcs_elf_checkpoints(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section)
{
	struct lbrcs_cfi_checkpoint *all;
	u32 entry, max;
	u64 left = 0;
	int err = 0;

	if (section->size < LBRCS_LONG_FDE)
		return 0;
	for (entry = 0; entry < section->nr; entry++)
		left += allowance(section, entry);
	/* An index may list one FDE many times. */
	left = min_t(u64, left, section->size / BYTES_EACH);
	if (!left)
		return 0;
	all = file->source->alloc(file->source, left * sizeof(*all));
	if (!all)
		return -ENOMEM;

	section->checkpoints = all;
	for (entry = 0; left && !err; entry++) {
		max = min_t(u64, allowance(section, entry), left);
		if (max)
			err = add_fde(file, section, entry, all, max);
		left -= max;
	}
	return err;
}
