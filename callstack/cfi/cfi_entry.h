/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Decodes the entries of .eh_frame and .debug_frame. A frame description entry
 * (FDE) covers one range of code. It refers to a common information entry
 * (CIE), which holds what many FDEs share.
 */
#ifndef LBRCS_CFI_ENTRY_H
#define LBRCS_CFI_ENTRY_H

#include "cfi_cursor.h"
#include "cfi_types.h"

/* How a pointer is encoded: its format, and what it is relative to. */
enum {
	DW_EH_PE_ABSPTR		= 0x00,
	DW_EH_PE_ULEB128	= 0x01,
	DW_EH_PE_UDATA2		= 0x02,
	DW_EH_PE_UDATA4		= 0x03,
	DW_EH_PE_UDATA8		= 0x04,
	DW_EH_PE_SLEB128	= 0x09,
	DW_EH_PE_SDATA2		= 0x0a,
	DW_EH_PE_SDATA4		= 0x0b,
	DW_EH_PE_SDATA8		= 0x0c,
	DW_EH_PE_FORMAT		= 0x0f,
	DW_EH_PE_PCREL		= 0x10,
	DW_EH_PE_DATAREL	= 0x30,
	DW_EH_PE_OMIT		= 0xff,
};

enum lbrcs_entry_kind {
	LBRCS_ENTRY_DAMAGED,
	LBRCS_ENTRY_END,
	LBRCS_ENTRY_CIE,
	LBRCS_ENTRY_FDE,
};

/**
 * struct lbrcs_fde - an FDE, with what it takes from its CIE
 * @start: the ELF virtual address of its code
 * @size: the size of its code
 * @code_align: the factor of each advance of the address
 * @data_align: the factor of each offset, in two's complement
 * @ret_column: the DWARF register that stands for the return address
 * @section_address: the ELF virtual address of the section that it is in
 * @initial: the CIE's instructions
 * @program: the FDE's instructions
 * @encoding: DW_EH_PE_* of its addresses
 * @augmented: augmentation data precedes the instructions
 * @is32: the file is 32-bit
 * @usual_cie: its CIE is the usual one of x86-64, and @initial is empty
 */
struct lbrcs_fde {
	u64 start;
	u64 size;
	u64 code_align;
	u64 data_align;
	u64 ret_column;
	u64 section_address;
	struct cfi_cursor initial;
	struct cfi_cursor program;
	u8 encoding;
	bool augmented;
	bool is32;
	bool usual_cie;
};

u64 lbrcs_cfi_pointer(struct cfi_cursor *c, u8 encoding, u64 place, bool is32);
bool lbrcs_cfi_fde(const struct lbrcs_cfi_section *section, u32 offset, struct lbrcs_fde *fde);

/* In place of a length: the entry is in the 64-bit DWARF format. */
#define DWARF64_ESCAPE		0xffffffff

/**
 * lbrcs_cfi_entry() - find out what an entry is, and where it ends
 * @section: the section
 * @offset: where the entry is; any value is safe
 * @body: set to the rest of it. Unless it is damaged, the next entry is at @body->end.
 * @cie: for an FDE, set to its CIE's offset
 *
 * Return: what it is. The end of the section counts as damage.
 */
static __always_inline enum lbrcs_entry_kind
lbrcs_cfi_entry(const struct lbrcs_cfi_section *section, u64 offset, struct cfi_cursor *body,
		u64 *cie)
{
	unsigned int width = 4;
	u64 length, id;

	cfi_point(body, section->data, 0, section->size);
	cfi_skip(body, offset);
	length = cfi_fixed(body, 4);
	if (unlikely(length == DWARF64_ESCAPE && section->is_debug)) {
		length = cfi_fixed(body, 8);
		width = 8;
	}
	if (unlikely(body->failed || length > cfi_left(body)))
		return LBRCS_ENTRY_DAMAGED;
	body->end = body->at + length;
	if (unlikely(length < width))
		return length ? LBRCS_ENTRY_DAMAGED : LBRCS_ENTRY_END;

	id = width == 4 ? cfi_fixed(body, 4) : cfi_fixed(body, 8);
	/* .debug_frame counts from its start, and .eh_frame backwards from this field. */
	*cie = section->is_debug ? id : offset + 4 - id;
	if (section->is_debug)
		return id == (width == 4 ? ~0U : ~0ULL) ? LBRCS_ENTRY_CIE : LBRCS_ENTRY_FDE;
	return id ? LBRCS_ENTRY_FDE : LBRCS_ENTRY_CIE;
}

#endif /* LBRCS_CFI_ENTRY_H */
