/* SPDX-License-Identifier: GPL-2.0 */
/* A file's call frame information (CFI), as it is kept in memory. */
#ifndef LBRCS_CFI_TYPES_H
#define LBRCS_CFI_TYPES_H

#include "rule.h"

/* The low bits of an entry of the index are its FDE's offset, and the rest its code's. */
#define LBRCS_FDE_BITS		27
#define LBRCS_MAX_CFI_BYTES	0x8000000U	/* so that an offset has that many bits */
#define LBRCS_MAX_CODE_SPAN	(1ULL << (64 - LBRCS_FDE_BITS))

/* The columns that are kept: those of &lbrcs_rule.saved, two more, and one for all the rest. */
#define LBRCS_CFI_COLUMNS	(LBRCS_SAVED_REGS + 3)
/* How deep DW_CFA_remember_state may nest. Compilers use one level. */
#define LBRCS_CFI_REMEMBERED	4

/**
 * struct lbrcs_cfi_row - one row of the table that CFI describes
 * @expression: the offset in the section of the CFA's expression, or 0
 * @offset: with no expression, the CFA is this far from @base
 * @cells: where each register is saved
 * @base: an &enum lbrcs_reg
 * @has_cfa: the CFA is valid
 */
struct lbrcs_cfi_row {
	u32 expression;
	s32 offset;
	u16 cells[LBRCS_CFI_COLUMNS];
	u8 base;
	bool has_cfa;
};

/**
 * struct lbrcs_cfi_state - what the instructions of an FDE have left so far
 * @location: how far into the function they have come
 * @at: for a checkpoint, the offset in the section of the next one
 * @depth: how many of @remembered are in use
 * @now: the row at @location
 * @remembered: the stack of DW_CFA_remember_state
 */
struct lbrcs_cfi_state {
	u64 location;
	u32 at, depth;
	struct lbrcs_cfi_row now, remembered[LBRCS_CFI_REMEMBERED];
};

/**
 * struct lbrcs_cfi_section - a private copy of .eh_frame or .debug_frame
 * @data: its bytes
 * @index: one entry for each FDE, sorted; see %LBRCS_FDE_BITS
 * @checkpoints: states within the long FDEs, in the order of @data
 * @address: the ELF virtual address of @data
 * @code_base: the ELF virtual address that @index counts code from
 * @size: of @data; 0 if the file has no such section
 * @nr: how many entries @index has
 * @nr_checkpoints: likewise
 * @is32: the file is 32-bit
 * @is_debug: it is .debug_frame
 */
struct lbrcs_cfi_section {
	u8 *data;
	u64 *index;
	struct lbrcs_cfi_state *checkpoints;
	u64 address, code_base;
	u32 size, nr, nr_checkpoints;
	bool is32, is_debug;
};

/* A file's CFI. Constant once it has been read. */
struct lbrcs_cfi {
	struct lbrcs_cfi_section eh_frame;
	struct lbrcs_cfi_section debug_frame;
	bool is32;
};

#endif /* LBRCS_CFI_TYPES_H */
