/* SPDX-License-Identifier: GPL-2.0 */
/* Runs a section's long FDEs once, so that a look-up need not start at their beginning. */
#ifndef LBRCS_ELF_CHECKPOINTS_H
#define LBRCS_ELF_CHECKPOINTS_H

#include "elf_file.h"

int lbrcs_elf_checkpoints(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section, u32 max);

#endif /* LBRCS_ELF_CHECKPOINTS_H */
