/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Takes a private copy of the CFI in an ELF file. As in cfi.h, the input is
 * hostile: the caller supplies the reads and the memory, and both are bounded.
 */
#ifndef LBRCS_ELF_H
#define LBRCS_ELF_H

#include "cfi.h"

/* A file that is past one of these limits is refused before memory is taken for that part. */
#define LBRCS_MAX_SEGMENTS		32
#define LBRCS_MAX_PROGRAM_HEADERS	256
#define LBRCS_MAX_SECTIONS		4096
#define LBRCS_MAX_CFI_BYTES		(128 << 20)	/* in each of the two sections */
#define LBRCS_MAX_FDES			(4 << 20)	/* likewise */

/* A PT_LOAD segment's bytes in the file, and their ELF virtual address. */
struct lbrcs_segment {
	u64 address;
	u64 offset;
	u64 size;
	bool executable;
};

/**
 * struct lbrcs_elf_source - a file, and memory for what is copied from it
 * @size: the size of the file
 * @read: copies exactly @size bytes, and returns 0 or a negative error
 * @alloc: returns memory aligned to 8 bytes, or NULL. The caller of
 *	lbrcs_elf_read() frees it. Called at most %LBRCS_ELF_MAX_ALLOCS times.
 * @yield: called between pieces of a long computation
 */
struct lbrcs_elf_source {
	u64 size;
	int (*read)(struct lbrcs_elf_source *source, void *to, u64 offset, size_t size);
	void *(*alloc)(struct lbrcs_elf_source *source, size_t size);
	void (*yield)(struct lbrcs_elf_source *source);
};

#define LBRCS_ELF_MAX_ALLOCS	4

/* What is kept of a file. @cfi points into memory from &lbrcs_elf_source.alloc. */
struct lbrcs_elf {
	struct lbrcs_cfi cfi;
	unsigned int nr_segments;
	struct lbrcs_segment segments[LBRCS_MAX_SEGMENTS];
};

/**
 * lbrcs_elf_read() - copy and index a file's CFI
 * @source: the file
 * @elf: set to the result
 *
 * A .debug_frame that is damaged, or that there is no memory for, is left out
 * if the file has a good .eh_frame.
 *
 * Context: Any in which @source's functions may be called.
 * Return: 0; -ENODATA if the file is not x86 ELF or has no CFI; -ENOEXEC if it
 * is damaged or past a limit; -ENOMEM; or the error of a read.
 */
int lbrcs_elf_read(struct lbrcs_elf_source *source, struct lbrcs_elf *elf);

#endif /* LBRCS_ELF_H */
