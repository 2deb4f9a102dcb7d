// SPDX-License-Identifier: GPL-2.0
/* Decodes the headers of CIEs and FDEs. Each takes a bounded number of steps. */
#include <linux/kernel.h>

#include "cfi_entry.h"

/* The longest augmentation string in use is "zPLRS". */
#define MAX_AUGMENTATION	8
/* In place of a length: the entry is in the 64-bit DWARF format. */
#define DWARF64_ESCAPE		0xffffffff

/**
 * lbrcs_cfi_pointer() - read an encoded pointer
 * @c: where it is; fails unless the pointer is absolute or relative to itself
 * @encoding: DW_EH_PE_*
 * @place: the ELF virtual address of the pointer itself
 * @is32: the file is 32-bit
 *
 * Return: the pointer.
 */
u64 lbrcs_cfi_pointer(struct cfi_cursor *c, u8 encoding, u64 place, bool is32)
{
	u64 value;

	switch (encoding & ~DW_EH_PE_PCREL) {
	case DW_EH_PE_ABSPTR:
		value = is32 ? cfi_fixed(c, 4) : cfi_fixed(c, 8);
		break;
	case DW_EH_PE_ULEB128:
	case DW_EH_PE_SLEB128:
		value = cfi_leb(c, (encoding & DW_EH_PE_FORMAT) == DW_EH_PE_SLEB128);
		break;
	case DW_EH_PE_UDATA2:
		value = cfi_fixed(c, 2);
		break;
	case DW_EH_PE_SDATA2:
		value = (s16)cfi_fixed(c, 2);
		break;
	case DW_EH_PE_UDATA4:
		value = cfi_fixed(c, 4);
		break;
	case DW_EH_PE_SDATA4:
		value = (s32)cfi_fixed(c, 4);
		break;
	case DW_EH_PE_UDATA8:
	case DW_EH_PE_SDATA8:
		value = cfi_fixed(c, 8);
		break;
	default:
		return cfi_fail(c);
	}
	if (encoding & DW_EH_PE_PCREL)
		value += place;
	return is32 ? (u32)value : value;
}

/* Sets @body to the rest of the entry at @offset and, for an FDE, @cie to its CIE's offset. */
static __always_inline enum lbrcs_entry_kind
open_entry(const struct lbrcs_cfi *cfi, const struct lbrcs_cfi_section *section, u64 offset,
	   struct cfi_cursor *body, u64 *cie)
{
	bool debug = section == &cfi->debug_frame, dwarf64;
	struct cfi_cursor c;
	u64 length, id;

	if (offset >= section->size)
		return LBRCS_ENTRY_END;
	c = cfi_cursor(section->data + offset, section->size - offset);
	length = cfi_fixed(&c, 4);
	if (!length)
		return LBRCS_ENTRY_END;
	dwarf64 = debug && length == DWARF64_ESCAPE;
	if (dwarf64)
		length = cfi_fixed(&c, 8);

	*body = cfi_take(&c, length);
	id = dwarf64 ? cfi_fixed(body, 8) : cfi_fixed(body, 4);
	if (body->failed)
		return LBRCS_ENTRY_DAMAGED;

	/* .debug_frame counts from its start, and .eh_frame backwards from this field. */
	*cie = debug ? id : offset + 4 - id;
	if (debug)
		return id == (dwarf64 ? ~0ULL : ~0U) ? LBRCS_ENTRY_CIE : LBRCS_ENTRY_FDE;
	return id ? LBRCS_ENTRY_FDE : LBRCS_ENTRY_CIE;
}

/**
 * lbrcs_cfi_next() - step over an entry
 * @cfi: the file's CFI
 * @section: one of its two sections
 * @offset: where the entry is; moved past it if it is a CIE or an FDE
 *
 * Return: what the entry is.
 */
enum lbrcs_entry_kind lbrcs_cfi_next(const struct lbrcs_cfi *cfi,
				     const struct lbrcs_cfi_section *section, u32 *offset)
{
	enum lbrcs_entry_kind kind;
	struct cfi_cursor body;
	u64 cie;

	kind = open_entry(cfi, section, *offset, &body, &cie);
	if (kind == LBRCS_ENTRY_CIE || kind == LBRCS_ENTRY_FDE)
		*offset = body.end - section->data;
	return kind;
}

/* Each letter of a CIE's augmentation string announces a field of @data. */
static bool read_augmentation(struct cfi_cursor *letters, struct cfi_cursor *data, bool is32,
			      struct lbrcs_fde *fde)
{
	while (cfi_left(letters)) {
		switch (cfi_byte(letters)) {
		case 'R':
			fde->encoding = cfi_byte(data);
			break;
		case 'S':
			fde->signal = true;
			break;
		case 'P':	/* the personality routine, which only exceptions need */
			lbrcs_cfi_pointer(data, cfi_byte(data) & DW_EH_PE_FORMAT, 0, is32);
			break;
		case 'L':	/* the encoding of the language's own data, likewise */
			cfi_byte(data);
			break;
		default:
			return false;
		}
	}
	return !data->failed;
}

static bool read_cie(struct cfi_cursor c, bool is32, struct lbrcs_fde *fde)
{
	struct cfi_cursor letters, data;
	u8 version = cfi_byte(&c);

	if (version != 1 && version != 3 && version != 4)
		return false;

	letters = cfi_cursor(c.at, 0);
	while (cfi_byte(&c)) {
		letters.end = c.at;
		if (cfi_left(&letters) > MAX_AUGMENTATION)
			return false;
	}
	if (version == 4) {
		/* The size of an address. GNU as says 8 even where it writes 4 bytes. */
		cfi_byte(&c);
		/* The size of a segment selector. */
		if (cfi_byte(&c))
			return false;
	}

	fde->code_align = cfi_uleb(&c);
	fde->data_align = cfi_sleb(&c);
	fde->ret_column = version == 1 ? cfi_byte(&c) : cfi_uleb(&c);
	fde->encoding = DW_EH_PE_ABSPTR;
	fde->signal = false;
	fde->augmented = cfi_accept(&letters, 'z');
	data = cfi_take(&c, fde->augmented ? cfi_uleb(&c) : 0);
	fde->initial = c;
	if (!read_augmentation(&letters, &data, is32, fde))
		return false;
	/* What is left of the augmentation data was skipped, not decoded. */
	fde->decoded -= cfi_left(&data);
	return fde->code_align <= 0xff;
}

/*
 * Nearly every function on x86-64 has this CIE: "zR", factors of 1 and -8, the
 * return address in column 16, and 32-bit relative addresses. Its instructions
 * say that the stack pointer is at the return address.
 */
static const u8 usual_cie[] = {
	20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1,
	DW_EH_PE_PCREL | DW_EH_PE_SDATA4, 0x0c, 7, 8, 0x90, 1, 0, 0,
};

/* @c is the body of an FDE. Returns false if its CIE or its header is another than the usual. */
static __always_inline bool read_usual_fde(const struct lbrcs_cfi_section *section, u64 cie,
					   struct cfi_cursor c, struct lbrcs_fde *fde)
{
	struct cfi_cursor common, usual = cfi_cursor(usual_cie, sizeof(usual_cie));

	if (cie >= section->size)
		return false;
	common = cfi_cursor(section->data + cie, section->size - cie);
	/* The kernel's memcmp() is a call, and takes ten times as long. */
	if (cfi_left(&common) < sizeof(usual_cie) || cfi_left(&c) < 9 ||
	    cfi_fixed(&common, 8) != cfi_fixed(&usual, 8) ||
	    cfi_fixed(&common, 8) != cfi_fixed(&usual, 8) ||
	    cfi_fixed(&common, 8) != cfi_fixed(&usual, 8))
		return false;
	fde->start = cfi_place(section, &c);
	fde->start += (s32)cfi_fixed(&c, 4);
	fde->size = (s32)cfi_fixed(&c, 4);
	if (cfi_byte(&c) || fde->start + fde->size < fde->start)
		return false;
	fde->code_align = 1;
	fde->data_align = -8;
	fde->ret_column = 16;
	fde->program = c;
	fde->encoding = DW_EH_PE_PCREL | DW_EH_PE_SDATA4;
	fde->signal = false;
	return true;
}

static noinline bool read_any_fde(const struct lbrcs_cfi *cfi,
				  const struct lbrcs_cfi_section *section, u64 cie,
				  const struct cfi_cursor *body, struct lbrcs_fde *fde)
{
	struct cfi_cursor c = *body, common;
	u64 unused, skipped;

	if (open_entry(cfi, section, cie, &common, &unused) != LBRCS_ENTRY_CIE ||
	    !read_cie(common, cfi->is32, fde))
		return false;

	fde->start = lbrcs_cfi_pointer(&c, fde->encoding, cfi_place(section, &c), cfi->is32);
	fde->size = lbrcs_cfi_pointer(&c, fde->encoding & DW_EH_PE_FORMAT, 0, cfi->is32);
	skipped = fde->augmented ? cfi_uleb(&c) : 0;
	fde->decoded += (fde->initial.at - section->data - cie) + (c.at - body->at);
	cfi_take(&c, skipped);
	fde->program = c;
	return !c.failed && fde->start + fde->size >= fde->start;
}

/**
 * lbrcs_cfi_fde() - decode the headers of an FDE and of its CIE
 * @cfi: the file's CFI
 * @section: one of its two sections
 * @offset: where the FDE is; any value is safe
 * @fde: set to the result
 *
 * Return: false if there is no well-formed FDE at @offset.
 */
bool lbrcs_cfi_fde(const struct lbrcs_cfi *cfi, const struct lbrcs_cfi_section *section,
		   u64 offset, struct lbrcs_fde *fde)
{
	struct cfi_cursor body;
	u64 cie;

	if (open_entry(cfi, section, offset, &body, &cie) != LBRCS_ENTRY_FDE)
		return false;
	fde->decoded = 0;
	fde->usual_cie = section == &cfi->eh_frame && !cfi->is32 &&
			 read_usual_fde(section, cie, body, fde);
	return fde->usual_cie || read_any_fde(cfi, section, cie, &body, fde);
}
