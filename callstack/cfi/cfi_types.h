/* SPDX-License-Identifier: GPL-2.0 */
/* A file's call frame information (CFI), as it is kept in memory. */
#ifndef LBRCS_CFI_TYPES_H
#define LBRCS_CFI_TYPES_H

#include <linux/types.h>

/**
 * struct lbrcs_cfi_section - a private copy of .eh_frame or .debug_frame
 * @data: its bytes
 * @size: how many; 0 if the file has no such section
 * @address: the ELF virtual address of @data
 * @index: one entry for each FDE, sorted by start, as in .eh_frame_hdr
 * @nr: how many entries
 * @code_base: the ELF virtual address that each entry's start is relative to
 * @fde_base: the offset into @data that each entry's FDE is relative to
 * @checkpoints: those of the long FDEs, in the order of @index and then of address
 * @nr_checkpoints: how many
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
	const struct lbrcs_cfi_checkpoint *checkpoints;
	u32 nr_checkpoints;
};

/* A file's CFI. Constant once it has been read. */
struct lbrcs_cfi {
	struct lbrcs_cfi_section eh_frame;
	struct lbrcs_cfi_section debug_frame;
	bool is32;
};

#endif /* LBRCS_CFI_TYPES_H */
