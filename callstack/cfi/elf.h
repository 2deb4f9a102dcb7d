/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Takes a private copy of the CFI in an ELF file. As in cfi.h, the input is
 * hostile: the caller supplies the reads and the memory, and both are bounded.
 */
#ifndef LBRCS_ELF_H
#define LBRCS_ELF_H

#include "cfi.h"
#include "elf_types.h"

/**
 * lbrcs_elf_read() - copy and index a file's CFI
 * @source: the file
 * @elf: set to the result
 *
 * One of .eh_frame and .debug_frame is enough. The other is left out if it is damaged,
 * and so is a .debug_frame that there is no memory for.
 *
 * Context: Any in which @source's functions may be called.
 * Return: 0; -ENODATA if the file is not x86 ELF or has no CFI; -ENOEXEC if it
 * is damaged or past a limit; -ENOMEM; or the error of a read or a yield.
 */
int lbrcs_elf_read(struct lbrcs_elf_source *source, struct lbrcs_elf *elf);

#endif /* LBRCS_ELF_H */
