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
 * @initial: the CIE's instructions
 * @program: the FDE's instructions
 * @decoded: how many bytes were decoded to find all this
 * @encoding: DW_EH_PE_* of its addresses
 * @augmented: augmentation data precedes the instructions
 * @signal: it describes a signal frame
 * @usual_cie: its CIE is the usual one of x86-64, and @initial is not set
 */
struct lbrcs_fde {
	u64 start;
	u64 size;
	u64 code_align;
	u64 data_align;
	u64 ret_column;
	struct cfi_cursor initial;
	struct cfi_cursor program;
	unsigned int decoded;
	u8 encoding;
	bool augmented;
	bool signal;
	bool usual_cie;
};

u64 lbrcs_cfi_pointer(struct cfi_cursor *c, u8 encoding, u64 place, bool is32);
enum lbrcs_entry_kind lbrcs_cfi_next(const struct lbrcs_cfi *cfi,
				     const struct lbrcs_cfi_section *section, u32 *offset);
bool lbrcs_cfi_fde(const struct lbrcs_cfi *cfi, const struct lbrcs_cfi_section *section,
		   u64 offset, struct lbrcs_fde *fde);

/* The ELF virtual address of the byte that @c will read next. */
static inline u64 cfi_place(const struct lbrcs_cfi_section *section, const struct cfi_cursor *c)
{
	return section->address + (c->at - section->data);
}

#endif /* LBRCS_CFI_ENTRY_H */
