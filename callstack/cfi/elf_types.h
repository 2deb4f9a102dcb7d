/* SPDX-License-Identifier: GPL-2.0 */
/* What the ELF parser is given, what it returns, and its limits. */
#ifndef LBRCS_ELF_TYPES_H
#define LBRCS_ELF_TYPES_H

#include "cfi_types.h"

/* A file that is past one of these limits is refused before memory is taken for that part. */
#define LBRCS_MAX_SEGMENTS		32
#define LBRCS_MAX_PROGRAM_HEADERS	256
#define LBRCS_MAX_SECTIONS		4096
#define LBRCS_MAX_FDES			(4 << 20)	/* in each of the two sections */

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
 * @alloc: returns memory aligned to 8 bytes, or NULL. The caller of lbrcs_elf_read() frees
 *	what is left of it, which is never more than %LBRCS_ELF_MAX_ALLOCS pieces.
 * @free: gives such memory back, or does nothing for NULL
 * @yield: called between pieces of a long computation, each of about a million
 *	instructions at most. It returns 0, or a negative error that ends the work.
 */
struct lbrcs_elf_source {
	u64 size;
	int (*read)(struct lbrcs_elf_source *source, void *to, u64 offset, size_t size);
	void *(*alloc)(struct lbrcs_elf_source *source, size_t size);
	void (*free)(struct lbrcs_elf_source *source, void *memory);
	int (*yield)(struct lbrcs_elf_source *source);
};

#define LBRCS_ELF_MAX_ALLOCS	6

/* What is kept of a file. @cfi points into memory from &lbrcs_elf_source.alloc. */
struct lbrcs_elf {
	struct lbrcs_cfi cfi;
	unsigned int nr_segments;
	struct lbrcs_segment segments[LBRCS_MAX_SEGMENTS];
};

#endif /* LBRCS_ELF_TYPES_H */
