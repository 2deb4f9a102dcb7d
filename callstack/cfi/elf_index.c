// SPDX-License-Identifier: GPL-2.0
/* One pass over the section counts its FDEs, and a second lists them. */
#include <linux/errno.h>

#include "cfi_entry.h"
#include "elf_index.h"

/* Puts @entry into the heap of the first @nr of @index, at @place or below. */
static void sift_down(struct lbrcs_cfi_entry *index, u32 nr, u32 place,
		      struct lbrcs_cfi_entry entry)
{
	u32 child;

	for (; (child = 2 * place + 1) < nr; place = child) {
		child += child + 1 < nr && index[child + 1].start > index[child].start;
		if (index[child].start <= entry.start)
			break;
		index[place] = index[child];
	}
	index[place] = entry;
}

/* A heapsort. The kernel's sort() would take seconds for a large index, and cannot be stopped. */
static int sort_index(struct lbrcs_elf_file *file, struct lbrcs_cfi_entry *index, u32 nr)
{
	struct lbrcs_cfi_entry last;
	int err = 0;
	u32 n;

	for (n = nr / 2; n-- && !err; err = lbrcs_elf_work(file, 1))
		sift_down(index, nr, n, index[n]);
	for (n = nr; n-- > 1 && !err; err = lbrcs_elf_work(file, 1)) {
		last = index[n];
		index[n] = index[0];
		sift_down(index, n, 0, last);
	}
	return err;
}

/* Returns the number of FDEs, -ENOEXEC or the error of a yield. */
static int count_fdes(struct lbrcs_elf_file *file, const struct lbrcs_cfi_section *section)
{
	enum lbrcs_entry_kind kind;
	int nr = 0, err;
	u32 offset = 0;

	while ((kind = lbrcs_cfi_next(&file->elf->cfi, section, &offset)) != LBRCS_ENTRY_END) {
		nr += kind == LBRCS_ENTRY_FDE;
		if (kind == LBRCS_ENTRY_DAMAGED || nr > LBRCS_MAX_FDES)
			return -ENOEXEC;
		err = lbrcs_elf_work(file, 1);
		if (err)
			return err;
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
 * Return: 0, -ENODATA if no FDE describes any code, -ENOEXEC, -ENOMEM or the
 * error of a yield.
 */
int lbrcs_elf_index(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section)
{
	const struct lbrcs_elf *elf = file->elf;
	struct lbrcs_cfi_entry *index;
	struct lbrcs_fde fde;
	bool sorted = true;
	u32 next = 0, nr = 0;
	int left, err;

	left = count_fdes(file, section);
	if (left <= 0)
		return left ?: -ENODATA;
	index = file->source->alloc(file->source, left * sizeof(*index));
	if (!index)
		return -ENOMEM;

	section->code_base = elf->segments[0].address;
	while (left) {
		u32 offset = next;

		err = lbrcs_elf_work(file, 1);
		if (err)
			return err;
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
	if (!nr)
		return -ENODATA;
	section->index = index;
	section->nr = nr;
	return sorted ? 0 : sort_index(file, index, nr);
}
