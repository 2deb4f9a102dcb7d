// SPDX-License-Identifier: GPL-2.0
/* Chooses what to copy from a file. An odd header or entry costs only what depends on it. */
#include <linux/kernel.h>

#include "cfi_program.h"
#include "elf.h"
#include "elf_checkpoints.h"
#include "elf_headers.h"
#include "elf_index.h"

#define EH_FRAME_HDR_VERSION	1
/* The version, three encodings, and two numbers of up to ten bytes. */
#define EH_FRAME_HDR_MAX_SIZE	24
/* The only encoding of the search table that linkers write: pairs of 32-bit numbers. */
#define SEARCH_TABLE_ENCODING	(DW_EH_PE_DATAREL | DW_EH_PE_SDATA4)
/* CFI never has so many zeroes in a row. A large section is probed for them at this interval. */
#define HOLE_WORDS		64
#define PROBE_INTERVAL		0x100000

/* The bytes from @address to the end of its segment, which are none if it has no segment. */
static struct lbrcs_extent rest_of_segment(const struct lbrcs_elf *elf, u64 address)
{
	const int n = lbrcs_elf_segment(elf, address);
	struct lbrcs_extent rest = { .address = address };

	if (n >= 0) {
		rest.offset = elf->segments[n].offset + (address - elf->segments[n].address);
		rest.size = elf->segments[n].size - (address - elf->segments[n].address);
	}
	return rest;
}

/* Returns 1 if there is a hole at @offset, else 0 or the error of a read. */
static int is_hole(const struct lbrcs_elf_file *file, u64 offset)
{
	u64 words[HOLE_WORDS];
	const int err = lbrcs_elf_words(file, words, offset, HOLE_WORDS);
	unsigned int n;

	/*@ LOOP(HOLE_WORDS - n, n) */
	for (n = 0; !err && n < HOLE_WORDS && !words[n]; n++)
		;
	return err ?: n == HOLE_WORDS;
}

/*
 * How much of @extent is to be copied, or an error. That ends at a hole, or a sparse file of
 * a few pages could claim a large table.
 */
static int size_to_copy(const struct lbrcs_elf_file *file, struct lbrcs_extent extent)
{
	int hole;
	u32 end;

	if (!extent.size || extent.size > LBRCS_MAX_CFI_BYTES ||
	    !lbrcs_elf_holds(file, extent.offset, extent.size))
		return -ENOEXEC;
	/*@ LOOP(extent.size - end, end, hole) */
	for (end = PROBE_INTERVAL + 8 * HOLE_WORDS; end < extent.size; end += PROBE_INTERVAL) {
		hole = is_hole(file, extent.offset + end - 8 * HOLE_WORDS);
		if (hole)
			return hole < 0 ? hole : (int)end;
	}
	return extent.size;
}

static int copy_data(const struct lbrcs_elf_file *file, struct lbrcs_extent extent,
		     struct lbrcs_cfi_section *section)
{
	const int size = size_to_copy(file, extent);
	u8 *data;

	if (size < 0)
		return size;
	data = lbrcs_source_alloc(file, section, data, size);
	if (!data)
		return -ENOMEM;
	section->data = data;
	section->size = size;
	return lbrcs_elf_bytes(file, data, extent.offset, size);
}

/**
 * struct census - what a section holds, up to any entry whose length is damaged
 * @fdes: how many FDEs
 * @checkpoints: the most that they can need
 * @end: the offset after the last entry
 * @err: the error of a yield, or 0
 */
struct census {
	u32 fdes, checkpoints, end;
	int err;
};

/* Unless the size of @section is @exact, it ends at its terminator. */
static struct census take_census(struct lbrcs_elf_file *file,
				 const struct lbrcs_cfi_section *section, bool exact)
{
	struct census census = {};
	struct cfi_cursor body;
	u64 cie;

	/*@ loop invariant census.end <= section->size;
	 *  LOOP(section->size - census.end, census, body, cie, file->steps)
	 */
	while (!census.err) {
		const enum lbrcs_entry_kind kind =
			lbrcs_cfi_entry(section, census.end, &body, &cie);

		if (kind == LBRCS_ENTRY_DAMAGED || (kind == LBRCS_ENTRY_END && !exact))
			break;
		if (kind == LBRCS_ENTRY_FDE) {
			census.fdes++;
			census.checkpoints += cfi_left(&body) / LBRCS_CFI_STRETCH;
		}
		census.end = body.end;
		census.err = lbrcs_elf_work(file, 1);
	}
	return census;
}

/* Copies @extent into @section, which may have an index already, and completes it. */
static int read_section(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
			struct lbrcs_extent extent, bool exact, struct lbrcs_cfi_section *section)
{
	struct census census;
	int err;

	err = copy_data(file, extent, section);
	if (err)
		return err;
	census = take_census(file, section, exact);
	if (census.err || census.fdes > LBRCS_MAX_FDES)
		return census.err ?: -ENOEXEC;
	if (!census.fdes)
		return section->nr || (exact && census.end < section->size) ? -ENOEXEC : -ENODATA;
	if (!exact)
		section->size = census.end;

	/* Of the FDEs that share an address, lld lists only the first, even if that is empty. */
	if (census.fdes > section->nr)
		err = lbrcs_elf_index(file, elf, section, census.fdes);
	if (err || !census.checkpoints)
		return err;
	return lbrcs_elf_checkpoints(file, section, census.checkpoints);
}

/* What .eh_frame_hdr says: where .eh_frame starts, and the search table if there is one. */
struct eh_frame_hdr {
	u64 start;
	struct lbrcs_extent table;
};

/* @bytes are the first @size of @header. Returns all zeroes if that is not understood. */
static struct eh_frame_hdr parse_hdr(const u8 *bytes, u32 size, struct lbrcs_extent header,
				     bool is32)
{
	struct cfi_cursor c = { bytes, 0, size, false };
	const u32 encodings = cfi_fixed(&c, 4);
	const u8 version = encodings, of_start = encodings >> 8, of_nr = encodings >> 16;
	const u64 start = lbrcs_cfi_pointer(&c, of_start, header.address + c.at, is32);
	struct eh_frame_hdr hdr = {};
	u64 nr;

	if (c.failed || version != EH_FRAME_HDR_VERSION)
		return hdr;
	hdr.start = start;
	nr = lbrcs_cfi_pointer(&c, of_nr, 0, is32);
	if (!c.failed && encodings >> 24 == SEARCH_TABLE_ENCODING && nr <= LBRCS_MAX_FDES &&
	    8 * nr <= header.size - c.at)
		hdr.table = (struct lbrcs_extent){ header.address, header.offset + c.at, 8 * nr };
	return hdr;
}

static int read_hdr(const struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		    struct lbrcs_extent stated, struct eh_frame_hdr *hdr)
{
	struct lbrcs_extent header = rest_of_segment(elf, stated.address);
	u8 bytes[EH_FRAME_HDR_MAX_SIZE];
	u32 size;
	int err;

	header.size = min(header.size, stated.size);
	size = min_t(u64, header.size, sizeof(bytes));
	err = lbrcs_elf_bytes(file, bytes, header.offset, size);
	if (!err)
		*hdr = parse_hdr(bytes, size, header, elf->cfi.is32);
	return err;
}

/* The size of @frames up to the end of the FDE at offset @last; or an error. */
static int size_up_to(const struct lbrcs_elf_file *file, struct lbrcs_extent frames, u32 last)
{
	u8 length[4];
	const int err = lbrcs_elf_bytes(file, length, frames.offset + last, sizeof(length));
	u64 size;

	if (err)
		return err;
	size = last + sizeof(length) + cfi_load(length, 4);
	return size > frames.size || size > LBRCS_MAX_CFI_BYTES ? -ENOEXEC : (int)size;
}

static int read_eh_frame(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
			 struct lbrcs_elf_headers headers, struct lbrcs_cfi_section *section)
{
	struct eh_frame_hdr hdr = {};
	struct lbrcs_extent frames;
	bool exact;
	int size;

	size = read_hdr(file, elf, headers.eh_frame_hdr, &hdr);
	if (size)
		return size;
	frames = rest_of_segment(elf, hdr.start);
	if (!hdr.start || !frames.size) {
		frames = headers.eh_frame;
		hdr.table.size = 0;
	}
	if (!frames.size)
		return headers.eh_frame_hdr.size ? -ENOEXEC : -ENODATA;
	section->address = frames.address;
	exact = headers.eh_frame.size && headers.eh_frame.address == frames.address;
	if (exact)
		frames.size = min(frames.size, headers.eh_frame.size);

	size = hdr.table.size ? size_to_copy(file, hdr.table) : 0;
	if (size >= 8) {
		hdr.table.size = size;
		size = lbrcs_elf_take_table(file, section, hdr.table);
	}
	/* No program header gives the size of .eh_frame. It ends with its last FDE. */
	if (size >= 0 && section->nr && !exact) {
		size = size_up_to(file, frames, size);
		frames.size = size;
		exact = true;
	}
	return size < 0 ? size : read_section(file, elf, frames, exact, section);
}

/* A section that has been read, or an empty one and why. */
struct outcome {
	struct lbrcs_cfi_section section;
	int err;
};

static struct outcome read_either(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
				  struct lbrcs_elf_headers headers, bool is_debug)
{
	struct lbrcs_cfi_section section = {
		.address = headers.debug_frame.address, .code_base = headers.lowest,
		.is32 = elf->cfi.is32, .is_debug = is_debug,
	};
	int err = headers.damaged ? -ENOEXEC : -ENODATA;

	if (!is_debug)
		err = read_eh_frame(file, elf, headers, &section);
	else if (headers.debug_frame.size)
		err = read_section(file, elf, headers.debug_frame, true, &section);
	if (!err)
		return (struct outcome){ .section = section };

	lbrcs_source_free(file, section.checkpoints);
	lbrcs_source_free(file, section.index);
	lbrcs_source_free(file, section.data);
	return (struct outcome){ .err = err };
}

/* A step of its own for the prover. */
static void keep(struct lbrcs_cfi_section *to, struct lbrcs_cfi_section section)
{
	*to = section;
}

int lbrcs_elf_read(struct lbrcs_elf_source *source, struct lbrcs_elf *elf)
{
	struct lbrcs_elf_file file = { source, source->size, 0 };
	struct lbrcs_elf_headers headers = {};
	struct outcome eh, debug;
	int err;

	err = lbrcs_elf_read_headers(&file, elf, &headers);
	if (err)
		return err;
	eh = read_either(&file, elf, headers, false);
	if (eh.err && eh.err != -ENODATA && eh.err != -ENOEXEC)
		return eh.err;
	debug = read_either(&file, elf, headers, true);
	keep(&elf->cfi.eh_frame, eh.section);
	keep(&elf->cfi.debug_frame, debug.section);
	if (debug.err == -ENODATA || debug.err == -ENOEXEC || debug.err == -ENOMEM)
		return eh.err == -ENODATA ? debug.err : eh.err;
	return debug.err;
}
