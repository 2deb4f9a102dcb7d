/* SPDX-License-Identifier: GPL-2.0 */
/* Gives a section of CFI its index: from the linker's search table, or from its FDEs. */
#ifndef LBRCS_ELF_INDEX_H
#define LBRCS_ELF_INDEX_H

#include "elf_file.h"

int lbrcs_elf_take_table(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section,
			 struct lbrcs_extent table);
int lbrcs_elf_index(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		    struct lbrcs_cfi_section *section, u32 max);

#endif /* LBRCS_ELF_INDEX_H */
