/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Finds the rule for an address in a file's call frame information (CFI).
 *
 * The bytes come from users' files. This code allocates nothing, checks every
 * read against its buffer, and bounds its work. It runs in any context, and in
 * user space under the fuzzer.
 */
#ifndef LBRCS_CFI_H
#define LBRCS_CFI_H

#include "row.h"

/* One look-up decodes at most this many bytes of CFI. */
#define LBRCS_CFI_MAX_WORK	(32 * 1024)

/**
 * struct lbrcs_cfi_section - a private copy of .eh_frame or .debug_frame
 * @data: its bytes
 * @size: how many; 0 if the file has no such section
 * @address: the ELF virtual address of @data
 * @index: one entry for each FDE, sorted by start, as in .eh_frame_hdr
 * @nr: how many entries
 * @code_base: the ELF virtual address that each entry's start is relative to
 * @fde_base: the offset into @data that each entry's FDE is relative to
 */
struct lbrcs_cfi_section {
	const u8 *data;
	u32 size;
	u64 address;
	const struct lbrcs_cfi_entry {
		s32 start;
		s32 fde;
	} *index;
	u32 nr;
	u64 code_base;
	u64 fde_base;
};

/* A file's CFI. Constant once it has been read. */
struct lbrcs_cfi {
	struct lbrcs_cfi_section eh_frame;
	struct lbrcs_cfi_section debug_frame;
	bool is32;
};

/**
 * lbrcs_cfi_find() - the rule that holds at an address
 * @cfi: the file's CFI
 * @address: an ELF virtual address
 * @row: set to the rule. Its kind is %LBRCS_ROW_NONE if no FDE covers @address,
 *	or if the FDE is damaged, too long or of a shape that a row cannot hold.
 * @function: set to the start of the FDE's range, or to 0 if there is no FDE
 *
 * Context: Any.
 * Return: how many bytes of CFI were decoded.
 */
unsigned int lbrcs_cfi_find(const struct lbrcs_cfi *cfi, u64 address, struct lbrcs_row *row,
			    u64 *function);

#endif /* LBRCS_CFI_H */
