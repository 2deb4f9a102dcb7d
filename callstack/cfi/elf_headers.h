/* SPDX-License-Identifier: GPL-2.0 */
/* Reads the headers of a 32-bit or 64-bit ELF file, to learn where its CFI is. */
#ifndef LBRCS_ELF_HEADERS_H
#define LBRCS_ELF_HEADERS_H

#include "elf_file.h"

/**
 * struct lbrcs_elf_headers - what the headers say
 * @eh_frame_hdr: from the program headers; its offset is not set
 * @eh_frame: from the section headers
 * @debug_frame: likewise
 * @lowest: the lowest address of a segment
 * @damaged: the section headers are, so those two may be missing
 */
struct lbrcs_elf_headers {
	struct lbrcs_extent eh_frame_hdr, eh_frame, debug_frame;
	u64 lowest;
	bool damaged;
};

int lbrcs_elf_read_headers(const struct lbrcs_elf_file *file, struct lbrcs_elf *elf,
			   struct lbrcs_elf_headers *found);
int lbrcs_elf_segment(const struct lbrcs_elf *elf, u64 address);

#endif /* LBRCS_ELF_HEADERS_H */
