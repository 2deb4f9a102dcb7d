// SPDX-License-Identifier: GPL-2.0
/* The linker's table is sorted already, and saves decoding each FDE. */

#include "cfi_entry.h"
#include "elf_headers.h"
#include "elf_index.h"

/* Compilers part two functions by less padding than this. */
#define MAX_PADDING	64
/* An object file has its code in so many sections: plain, cold, for start-up and for exit. */
#define TEXT_SECTIONS	4

static void drop_index(const struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section)
{
	lbrcs_source_free(file, section->index);
	section->index = NULL;
	section->nr = 0;
}

/*
 * Turns @nr pairs of 32-bit numbers into entries, if their code is in strictly rising order.
 * The pairs count from @code and @fde. Returns the greatest offset of an FDE, or else -1.
 */
static int convert(u64 *index, u32 nr, u64 code, u64 fde)
{
	u64 lowest = 0, last = 0;
	u32 n;

	/*@ loop invariant last < LBRCS_MAX_CFI_BYTES;
	 *  LOOP(nr - n, n, lowest, last, index[0 .. nr - 1])
	 */
	for (n = 0; n < nr; n++) {
		const u64 start = code + (s32)index[n], offset = fde + (s32)(index[n] >> 32);

		if (start < lowest || start >= LBRCS_MAX_CODE_SPAN || offset >= LBRCS_MAX_CFI_BYTES)
			return -1;
		index[n] = start << LBRCS_FDE_BITS | offset;
		lowest = start + 1;
		last = offset > last ? offset : last;
	}
	return last;
}

/**
 * lbrcs_elf_take_table() - make an index of the search table of .eh_frame_hdr
 * @file: the file
 * @section: .eh_frame, with its addresses and no index. It gets none if the table is unusable:
 *	lld sorts it wrongly if code lies on both sides, and an empty function has the
 *	address of the next.
 * @table: the table's bytes, and the address that it counts from
 *
 * Return: the offset of the last FDE that it lists; -ENOMEM; or the error of a read.
 */
int lbrcs_elf_take_table(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section,
			 struct lbrcs_extent table)
{
	const u32 nr = table.size / sizeof(u64);
	u64 *index = lbrcs_source_alloc(file, section, index, nr);
	int err, last;

	section->index = index;
	err = index ? lbrcs_elf_words(file, index, table.offset, nr) : -ENOMEM;
	if (err)
		return err;
	last = convert(index, nr, table.address - section->code_base,
		       table.address - section->address);
	section->nr = nr;
	if (last < 0)
		drop_index(file, section);
	return last < 0 ? 0 : last;
}

/* Puts @entry into the heap of the first @nr of @index, at @place or below. */
static void sift_down(u64 *index, u32 nr, u32 place, u64 entry)
{
	/*@ loop invariant place < nr; LOOP(nr - place, place, index[0 .. nr - 1]) */
	while (place < nr / 2) {
		u32 child = 2 * place + 1;

		if (child + 1 < nr && index[child + 1] > index[child])
			child++;
		if (index[child] <= entry)
			break;
		index[place] = index[child];
		place = child;
	}
	index[place] = entry;
}

/* A heapsort. The kernel's sort() would take seconds for a large index, and cannot be stopped. */
static int sort_index(struct lbrcs_elf_file *file, u64 *index, u32 nr)
{
	int err = 0;
	u32 n;

	/*@ loop invariant n <= nr; LOOP(n, n, err, file->steps, index[0 .. nr - 1]) */
	for (n = nr / 2; n && !err; n--) {
		sift_down(index, nr, n - 1, index[n - 1]);
		err = lbrcs_elf_work(file, 1);
	}
	/*@ loop invariant n <= nr; LOOP(n, n, err, file->steps, index[0 .. nr - 1]) */
	for (n = nr; n > 1 && !err; n--) {
		const u64 last = index[n - 1];

		index[n - 1] = index[0];
		sift_down(index, n - 1, 0, last);
		err = lbrcs_elf_work(file, 1);
	}
	return err;
}

/* Where the discarded code of the last few sections ends. The @oldest is the next to be reused. */
struct discarded {
	u64 ends[TEXT_SECTIONS];
	u8 oldest;
};

/*
 * Linkers keep the FDEs of a section that they discard. Most give them an address of 0 or -1,
 * but gold gives each its offset in that section, which may lie over live code. So an FDE
 * is dead if it starts at 0, or where a dead one of the same object file has ended.
 */
static bool is_discarded(struct discarded *dead, u64 start, u64 size)
{
	unsigned int n;

	if (!start) {
		dead->ends[dead->oldest++ % TEXT_SECTIONS] = size;
		return true;
	}
	/*@ LOOP(TEXT_SECTIONS - n, n) */
	for (n = 0; n < TEXT_SECTIONS; n++) {
		if (dead->ends[n] && start - dead->ends[n] < MAX_PADDING) {
			dead->ends[n] = start + size;
			return true;
		}
	}
	return false;
}

/* Sets *@entry for the FDE at @offset. Returns 1, 0 if that describes no code, or -ENOEXEC. */
static int make_entry(const struct lbrcs_elf *elf, const struct lbrcs_cfi_section *section,
		      u32 offset, struct discarded *dead, u64 *entry)
{
	struct lbrcs_fde fde;

	if (!lbrcs_cfi_fde(section, offset, &fde) || !fde.size ||
	    is_discarded(dead, fde.start, fde.size) || lbrcs_elf_segment(elf, fde.start) < 0)
		return 0;
	*entry = (fde.start - section->code_base) << LBRCS_FDE_BITS | offset;
	return fde.start - section->code_base < LBRCS_MAX_CODE_SPAN ? 1 : -ENOEXEC;
}

/* Fills @index with up to @max entries. Returns how many, or as lbrcs_elf_index(). */
static int list_fdes(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		     const struct lbrcs_cfi_section *section, u64 *index, u32 max)
{
	struct discarded dead = {};
	u32 offset = 0, nr = 0;
	struct cfi_cursor body;
	u64 cie, entry = 0;

	/*@ loop invariant nr <= max; LOOP(section->size - offset, offset, nr, dead, body, cie,
	 *				   entry, file->steps, index[0 .. max - 1])
	 */
	while (nr < max) {
		const enum lbrcs_entry_kind kind = lbrcs_cfi_entry(section, offset, &body, &cie);
		const u32 next = body.end;
		int made = lbrcs_elf_work(file, 2);

		if (kind == LBRCS_ENTRY_DAMAGED)
			break;
		/* Each object file brings its own CIE. */
		if (kind == LBRCS_ENTRY_CIE)
			dead = (struct discarded){};
		if (kind == LBRCS_ENTRY_FDE && !made)
			made = make_entry(elf, section, offset, &dead, &entry);
		if (made < 0)
			return made;
		if (made)
			index[nr++] = entry;
		offset = next;
	}
	return nr;
}

static bool is_sorted(const u64 *index, u32 nr)
{
	u32 n;

	/*@ loop invariant 0 < n; LOOP(nr - n, n) */
	for (n = 1; n < nr && index[n - 1] < index[n]; n++)
		;
	return n >= nr;
}

/**
 * lbrcs_elf_index() - index a section by decoding its FDEs
 * @file: the file
 * @elf: its segments
 * @section: one of its two sections, with its data. Any index that it has is replaced.
 * @max: how many FDEs it has
 *
 * An FDE that cannot be decoded is left out.
 *
 * Return: 0, -ENODATA if no FDE describes any code, -ENOEXEC, -ENOMEM or the
 * error of a yield.
 */
int lbrcs_elf_index(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		    struct lbrcs_cfi_section *section, u32 max)
{
	u64 *index;
	int nr;

	drop_index(file, section);
	index = lbrcs_source_alloc(file, section, index, max);
	section->index = index;
	nr = index ? list_fdes(file, elf, section, index, max) : -ENOMEM;
	if (nr <= 0)
		return nr ?: -ENODATA;
	section->nr = nr;
	return is_sorted(index, nr) ? 0 : sort_index(file, index, nr);
}
