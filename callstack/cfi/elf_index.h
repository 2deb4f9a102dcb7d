/* SPDX-License-Identifier: GPL-2.0 */
/* Builds the index of a section of CFI for which the linker has left none. */
#ifndef LBRCS_ELF_INDEX_H
#define LBRCS_ELF_INDEX_H

#include "elf_headers.h"

int lbrcs_elf_index(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section);

#endif /* LBRCS_ELF_INDEX_H */
