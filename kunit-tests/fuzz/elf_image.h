/* SPDX-License-Identifier: GPL-2.0 */
/* Gives the ELF parser a file in memory, and aborts if it breaks the promises of its headers. */
#ifndef LBRCS_FUZZ_ELF_IMAGE_H
#define LBRCS_FUZZ_ELF_IMAGE_H

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cfi/elf.h"

/* The call of read() or alloc() whose number is @fail_at fails. They count from 1. */
struct elf_image {
	struct lbrcs_elf_source source;
	const u8 *bytes;
	void *blocks[LBRCS_ELF_MAX_ALLOCS];
	unsigned int allocs, reads, yields, fail_at;
	u64 bytes_read, bytes_allocated;
};

static int image_read(struct lbrcs_elf_source *source, void *to, u64 offset, size_t size)
{
	struct elf_image *image = (struct elf_image *)source;

	assert(offset <= source->size && size <= source->size - offset);
	if (++image->reads + image->allocs == image->fail_at)
		return -EIO;
	image->bytes_read += size;
	memcpy(to, image->bytes + offset, size);
	return 0;
}

static void **image_block(struct elf_image *image, const void *memory)
{
	for (int n = 0; n < LBRCS_ELF_MAX_ALLOCS; n++) {
		if (image->blocks[n] == memory)
			return &image->blocks[n];
	}
	abort();
}

static void *image_alloc(struct lbrcs_elf_source *source, size_t size)
{
	struct elf_image *image = (struct elf_image *)source;
	void **block = image_block(image, NULL);

	assert(size && size <= source->size && size <= LBRCS_MAX_CFI_BYTES);
	image->bytes_allocated += size;
	*block = image->reads + ++image->allocs == image->fail_at ? NULL : malloc(size);
	return *block;
}

static void image_give_back(struct lbrcs_elf_source *source, void *memory)
{
	if (memory)
		*image_block((struct elf_image *)source, memory) = NULL;
	free(memory);
}

static int image_yield(struct lbrcs_elf_source *source)
{
	((struct elf_image *)source)->yields++;
	return 0;
}

static inline struct elf_image image_of(const void *bytes, size_t size)
{
	return (struct elf_image){
		{ size, image_read, image_alloc, image_give_back, image_yield }, .bytes = bytes
	};
}

/* How many pieces of memory the parser has kept. */
static inline unsigned int image_pieces(const struct elf_image *image)
{
	unsigned int nr = 0;

	for (int n = 0; n < LBRCS_ELF_MAX_ALLOCS; n++)
		nr += !!image->blocks[n];
	return nr;
}

static inline void image_free(struct elf_image *image)
{
	for (int n = 0; n < LBRCS_ELF_MAX_ALLOCS; n++)
		image_give_back(&image->source, image->blocks[n]);
}

#endif
