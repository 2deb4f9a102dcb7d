// SPDX-License-Identifier: GPL-2.0
/*
 * Chooses what to copy from a file. Most have .eh_frame_hdr, whose search table
 * serves as the index just as it is, so that only their long FDEs are decoded here.
 */
#include <linux/errno.h>
#include <linux/kernel.h>

#include "cfi_entry.h"
#include "elf.h"
#include "elf_checkpoints.h"
#include "elf_index.h"

#define EH_FRAME_HDR_VERSION	1
/* The version, three encodings, and two numbers of up to ten bytes. */
#define EH_FRAME_HDR_MAX_SIZE	24
/* The only encoding of the search table that linkers write: &struct lbrcs_cfi_entry. */
#define SEARCH_TABLE_ENCODING	(DW_EH_PE_DATAREL | DW_EH_PE_SDATA4)
/* CFI never has so many zeroes in a row. A large section is probed for them at this interval. */
#define HOLE_WORDS		64
#define PROBE_INTERVAL		0x100000

/* Sets @rest to the bytes from @address to the end of its segment. */
static int locate(const struct lbrcs_elf_file *file, u64 address, struct lbrcs_extent *rest)
{
	const struct lbrcs_segment *segment = lbrcs_elf_segment(file->elf, address);

	if (!segment)
		return -ENOEXEC;
	rest->address = address;
	rest->offset = segment->offset + (address - segment->address);
	rest->size = segment->size - (address - segment->address);
	return 0;
}

/* Ends @extent at a hole, or a sparse file of a few pages could claim a large table. */
static int cut_at_hole(struct lbrcs_elf_file *file, struct lbrcs_extent *extent)
{
	u64 words[HOLE_WORDS], at, bits;
	unsigned int n;
	int err;

	for (at = PROBE_INTERVAL; at + sizeof(words) < extent->size; at += PROBE_INTERVAL) {
		err = lbrcs_elf_copy(file, words, extent->offset + at, sizeof(words));
		if (err)
			return err;
		for (n = 0, bits = 0; n < HOLE_WORDS; n++)
			bits |= words[n];
		if (!bits)
			extent->size = at + sizeof(words);
	}
	return 0;
}

/* Copies @extent, which may get shorter. */
static int duplicate(struct lbrcs_elf_file *file, struct lbrcs_extent *extent, void **copy)
{
	int err;

	if (extent->size > LBRCS_MAX_CFI_BYTES ||
	    !lbrcs_elf_holds(file, extent->offset, extent->size))
		return -ENOEXEC;
	err = cut_at_hole(file, extent);
	if (err)
		return err;
	*copy = file->source->alloc(file->source, extent->size);
	return *copy ? lbrcs_elf_copy(file, *copy, extent->offset, extent->size) : -ENOMEM;
}

static int copy_section(struct lbrcs_elf_file *file, struct lbrcs_extent *extent,
			struct lbrcs_cfi_section *section)
{
	void *data;
	int err;

	err = duplicate(file, extent, &data);
	if (err)
		return err;
	section->data = data;
	section->size = extent->size;
	section->address = extent->address;
	return 0;
}

static int copy_and_index(struct lbrcs_elf_file *file, struct lbrcs_extent *extent,
			  struct lbrcs_cfi_section *section)
{
	if (!extent->size)
		return -ENODATA;
	return copy_section(file, extent, section) ?: lbrcs_elf_index(file, section) ?:
	       lbrcs_elf_checkpoints(file, section);
}

/*
 * Sets @frames to the bytes from the start of .eh_frame to the end of its
 * segment, and @table to the search table if there is one.
 */
static int read_eh_frame_hdr(struct lbrcs_elf_file *file, struct lbrcs_extent *frames,
			     struct lbrcs_extent *table)
{
	u8 bytes[EH_FRAME_HDR_MAX_SIZE], start_encoding, nr_encoding, table_encoding;
	bool is32 = file->elf->cfi.is32;
	struct lbrcs_extent header;
	struct cfi_cursor c;
	u64 start, nr, used;
	int err;

	err = locate(file, file->eh_frame_hdr.address, &header);
	if (err)
		return err;
	header.size = min(header.size, file->eh_frame_hdr.size);
	used = min_t(u64, header.size, sizeof(bytes));
	err = lbrcs_elf_copy(file, bytes, header.offset, used);
	if (err)
		return err;

	c = cfi_cursor(bytes, used);
	if (!cfi_accept(&c, EH_FRAME_HDR_VERSION))
		return -ENOEXEC;
	start_encoding = cfi_byte(&c);
	nr_encoding = cfi_byte(&c);
	table_encoding = cfi_byte(&c);
	start = lbrcs_cfi_pointer(&c, start_encoding, header.address + (c.at - bytes), is32);

	if (nr_encoding != DW_EH_PE_OMIT && table_encoding == SEARCH_TABLE_ENCODING) {
		nr = lbrcs_cfi_pointer(&c, nr_encoding, 0, is32);
		if (!nr && !c.failed)
			return -ENODATA;
		used = c.at - bytes;
		table->offset = header.offset + used;
		table->size = nr * sizeof(struct lbrcs_cfi_entry);
		if (nr > LBRCS_MAX_FDES || table->size > header.size - used)
			return -ENOEXEC;
	}
	return c.failed ? -ENOEXEC : locate(file, start, frames);
}

/* The entry whose FDE comes last in .eh_frame, or NULL if the table is not sorted. */
static const struct lbrcs_cfi_entry *last_fde(const struct lbrcs_cfi_section *section)
{
	const struct lbrcs_cfi_entry *entry, *last = section->index;

	for (entry = section->index + 1; entry < section->index + section->nr; entry++) {
		if (entry->start < entry[-1].start)
			return NULL;
		if (entry->fde > last->fde)
			last = entry;
	}
	return last;
}

/* No program header gives the size of .eh_frame, so it is taken to end with its last FDE. */
static int copy_with_table(struct lbrcs_elf_file *file, struct lbrcs_extent *frames,
			   struct lbrcs_extent *table)
{
	struct lbrcs_cfi_section *section = &file->elf->cfi.eh_frame;
	const struct lbrcs_cfi_entry *last;
	struct lbrcs_fde fde;
	u64 offset, size;
	void *index;
	u32 length;
	int err;

	err = duplicate(file, table, &index);
	if (err)
		return err;
	section->index = index;
	section->nr = table->size / sizeof(*last);
	section->code_base = file->eh_frame_hdr.address;
	section->fde_base = file->eh_frame_hdr.address - frames->address;

	last = last_fde(section);
	if (!last)
		return -ENOEXEC;
	offset = section->fde_base + last->fde;
	if (offset >= frames->size)
		return -ENOEXEC;
	err = lbrcs_elf_copy(file, &length, frames->offset + offset, sizeof(length));
	if (err)
		return err;
	size = offset + sizeof(length) + length;
	if (size > frames->size)
		return -ENOEXEC;

	frames->size = size;
	err = copy_section(file, frames, section);
	if (err)
		return err;

	/* A spot check that the table and the section belong together. */
	if (!lbrcs_cfi_fde(&file->elf->cfi, section, offset, &fde) ||
	    (u32)(fde.start - section->code_base) != (u32)last->start)
		return -ENOEXEC;
	return lbrcs_elf_checkpoints(file, section);
}

static int read_eh_frame(struct lbrcs_elf_file *file)
{
	struct lbrcs_extent frames = {}, table = {};
	int err;

	if (file->eh_frame_hdr.size) {
		err = read_eh_frame_hdr(file, &frames, &table);
		if (err)
			return err;
		if (table.size)
			return copy_with_table(file, &frames, &table);
	}
	/* Without a section header, only the terminator tells where .eh_frame ends. */
	return copy_and_index(file, file->eh_frame.size ? &file->eh_frame : &frames,
			      &file->elf->cfi.eh_frame);
}

int lbrcs_elf_read(struct lbrcs_elf_source *source, struct lbrcs_elf *elf)
{
	struct lbrcs_elf_file file = { .source = source, .elf = elf };
	struct lbrcs_cfi *cfi = &elf->cfi;
	int err, sections_err;

	memset(elf, 0, sizeof(*elf));
	err = lbrcs_elf_read_segments(&file);
	if (err)
		return err;

	/* A program runs with damaged section headers, and most need none to be unwound. */
	sections_err = lbrcs_elf_read_sections(&file);
	if (sections_err && sections_err != -ENOEXEC)
		return sections_err;

	err = read_eh_frame(&file);
	if (err == -ENODATA)
		memset(&cfi->eh_frame, 0, sizeof(cfi->eh_frame));
	else if (err)
		return err;

	err = sections_err ?: copy_and_index(&file, &file.debug_frame, &cfi->debug_frame);
	if (cfi->eh_frame.nr && (err == -ENODATA || err == -ENOEXEC || err == -ENOMEM)) {
		memset(&cfi->debug_frame, 0, sizeof(cfi->debug_frame));
		return 0;
	}
	return err;
}
