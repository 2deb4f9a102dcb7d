/* SPDX-License-Identifier: GPL-2.0 */
/* A file that is being read: all access to its bytes, and to the caller's memory. */
#ifndef LBRCS_ELF_FILE_H
#define LBRCS_ELF_FILE_H

#include <linux/errno.h>

#include "elf_types.h"

/* Bytes of the file, and their ELF virtual address. Absent if @size is 0. */
struct lbrcs_extent {
	u64 address;
	u64 offset;
	u64 size;
};

/**
 * struct lbrcs_elf_file - a file that is being read
 * @source: its bytes
 * @size: how many
 * @steps: the work since the last yield
 */
struct lbrcs_elf_file {
	struct lbrcs_elf_source *source;
	u64 size;
	int steps;
};

/* The four calls of the source. The prover has contracts instead, one for each type. */
#ifndef __FRAMAC__
#define lbrcs_source_read(file, kind, to, offset, nr) \
	((file)->source->read((file)->source, to, offset, (nr) * sizeof(*(to))))
#define lbrcs_source_alloc(file, section, member, nr) \
	((file)->source->alloc((file)->source, (nr) * sizeof(*(section)->member)))
#define lbrcs_source_free(file, memory)	((file)->source->free((file)->source, memory))
#define lbrcs_source_yield(file)	((file)->source->yield((file)->source))
#endif

static inline bool lbrcs_elf_holds(const struct lbrcs_elf_file *file, u64 offset, u64 size)
{
	return offset <= file->size && size <= file->size - offset;
}

/* Every read of the file goes through one of these two. Bytes past its end mean it is damaged. */
static inline int lbrcs_elf_bytes(const struct lbrcs_elf_file *file, u8 *to, u64 offset, u32 nr)
{
	return lbrcs_elf_holds(file, offset, nr) ?
	       lbrcs_source_read(file, bytes, to, offset, nr) : -ENOEXEC;
}

static inline int lbrcs_elf_words(const struct lbrcs_elf_file *file, u64 *to, u64 offset, u32 nr)
{
	return lbrcs_elf_holds(file, offset, nr * 8ULL) ?
	       lbrcs_source_read(file, words, to, offset, nr) : -ENOEXEC;
}

#define LBRCS_STEPS_PER_YIELD	4096

/* Counts work, in @steps of about 200 instructions. Returns an error if the work is to end. */
static inline int lbrcs_elf_work(struct lbrcs_elf_file *file, int steps)
{
	file->steps += steps;
	if (file->steps < LBRCS_STEPS_PER_YIELD)
		return 0;
	file->steps = 0;
	return lbrcs_source_yield(file);
}

#endif /* LBRCS_ELF_FILE_H */
