// SPDX-License-Identifier: GPL-2.0
/* Decodes the headers of CIEs and FDEs. Each takes a bounded number of steps. */

#include "cfi_entry.h"

/* The longest augmentation string in use is "zPLRS". */
#define MAX_AUGMENTATION	8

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
	u64 value = 0;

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
		cfi_fail(c);
	}
	if (encoding & DW_EH_PE_PCREL)
		value += place;
	return is32 ? (u32)value : value;
}

/*
 * Each letter of a CIE's augmentation string announces a field of @data. An unknown one
 * hides those after it, which matters only if the encoding is among them.
 */
static bool read_augmentation(struct cfi_cursor letters, struct cfi_cursor data,
			      struct lbrcs_fde *fde)
{
	/*@ loop invariant CURSOR(letters) && CURSOR(data);
	 *  LOOP(letters.end - letters.at, letters.at, letters.failed, data.at, data.failed)
	 */
	while (cfi_left(&letters)) {
		switch (cfi_byte(&letters)) {
		case 'R':
			fde->encoding = cfi_byte(&data);
			return !data.failed;
		case 'S':	/* a signal frame, or a switch of stacks that poses as one */
			break;
		case 'P':	/* the personality routine, which only exceptions need */
			lbrcs_cfi_pointer(&data, cfi_byte(&data) & DW_EH_PE_FORMAT, 0, fde->is32);
			break;
		case 'L':	/* the encoding of the language's own data, likewise */
			cfi_byte(&data);
			break;
		default:
			return false;
		}
	}
	return !data.failed;
}

/* Consumes a string, and returns a cursor over its letters. */
static struct cfi_cursor read_letters(struct cfi_cursor *c)
{
	const u32 start = c->at;
	u32 end = start;

	/*@ loop invariant start <= end <= c->end; LOOP(c->end - end, end) */
	while (end < c->end && c->data[end] && end - start < MAX_AUGMENTATION)
		end++;
	c->at = end;
	if (cfi_byte(c))
		cfi_fail(c);
	return (struct cfi_cursor){ c->data, start, end, false };
}

static bool read_cie(struct cfi_cursor c, struct lbrcs_fde *fde)
{
	const u8 version = cfi_byte(&c);
	struct cfi_cursor letters = read_letters(&c), data;

	if (version != 1 && version != 3 && version != 4)
		return false;
	/* The sizes of an address, which GNU as gets wrong, and of a segment selector. */
	if (version == 4 && cfi_fixed(&c, 2) > 0xff)
		return false;

	fde->code_align = cfi_uleb(&c);
	fde->data_align = cfi_sleb(&c);
	fde->ret_column = version == 1 ? cfi_byte(&c) : cfi_uleb(&c);
	fde->encoding = DW_EH_PE_ABSPTR;
	fde->augmented = cfi_accept(&letters, 'z');
	data = cfi_take(&c, fde->augmented ? cfi_uleb(&c) : 0);
	fde->initial = c;
	return read_augmentation(letters, data, fde) && fde->code_align <= 0xff;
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

static __always_inline bool is_usual_cie(const struct lbrcs_cfi_section *section, u64 cie)
{
	/* The kernel's memcmp() is a call, and takes ten times as long. */
	return !section->is32 && !section->is_debug && cie < section->size &&
	       section->size - cie >= sizeof(usual_cie) &&
	       cfi_load(section->data + cie, 8) == cfi_load(usual_cie, 8) &&
	       cfi_load(section->data + cie + 8, 8) == cfi_load(usual_cie + 8, 8) &&
	       cfi_load(section->data + cie + 16, 8) == cfi_load(usual_cie + 16, 8);
}

/* Both: @c is the body of the FDE. */
static __always_inline bool read_usual_fde(struct cfi_cursor c, struct lbrcs_fde *fde)
{
	fde->start = fde->section_address + c.at;
	fde->start += (s32)cfi_fixed(&c, 4);
	fde->size = cfi_fixed(&c, 4);
	cfi_skip(&c, cfi_uleb(&c));
	fde->code_align = 1;
	fde->data_align = -8;
	fde->ret_column = 16;
	fde->encoding = DW_EH_PE_PCREL | DW_EH_PE_SDATA4;
	cfi_point(&fde->program, c.data, c.at, c.end);
	cfi_point(&fde->initial, c.data, 0, 0);
	return !c.failed;
}

static bool read_any_fde(const struct lbrcs_cfi_section *section, u64 cie, struct cfi_cursor c,
			 struct lbrcs_fde *fde)
{
	struct cfi_cursor common;
	u64 unused;

	if (lbrcs_cfi_entry(section, cie, &common, &unused) != LBRCS_ENTRY_CIE ||
	    !read_cie(common, fde))
		return false;
	fde->start = lbrcs_cfi_pointer(&c, fde->encoding, fde->section_address + c.at, fde->is32);
	fde->size = lbrcs_cfi_pointer(&c, fde->encoding & DW_EH_PE_FORMAT, 0, fde->is32);
	cfi_skip(&c, fde->augmented ? cfi_uleb(&c) : 0);
	fde->program = c;
	return !c.failed;
}

/**
 * lbrcs_cfi_fde() - decode the headers of an FDE and of its CIE
 * @section: the section
 * @offset: where the FDE is; any value is safe
 * @fde: set to the result
 *
 * Return: false if there is no well-formed FDE at @offset. One of negative size is not.
 */
bool lbrcs_cfi_fde(const struct lbrcs_cfi_section *section, u32 offset, struct lbrcs_fde *fde)
{
	struct cfi_cursor body;
	u64 cie = 0;

	if (lbrcs_cfi_entry(section, offset, &body, &cie) != LBRCS_ENTRY_FDE)
		return false;
	fde->section_address = section->address;
	fde->is32 = section->is32;
	fde->usual_cie = is_usual_cie(section, cie);
	if (fde->usual_cie ? !read_usual_fde(body, fde) : !read_any_fde(section, cie, body, fde))
		return false;
	return fde->size < 1U << 31 && fde->start + fde->size >= fde->start;
}
