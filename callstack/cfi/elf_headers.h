/* SPDX-License-Identifier: GPL-2.0 */
/* Reads the headers of a 32-bit or 64-bit ELF file, to learn where its CFI is. */
#ifndef LBRCS_ELF_HEADERS_H
#define LBRCS_ELF_HEADERS_H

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
 * @elf: the result so far
 * @section_headers: the offset of the section headers
 * @nr_sections: how many there are
 * @section_header_size: the size of each
 * @names_section: which section holds the names of the sections
 * @eh_frame_hdr: from the program headers; its offset is not set
 * @eh_frame: from the section headers
 * @debug_frame: likewise
 * @steps: the work since the last yield
 */
struct lbrcs_elf_file {
	struct lbrcs_elf_source *source;
	struct lbrcs_elf *elf;
	u64 section_headers;
	u16 nr_sections;
	u16 section_header_size;
	u16 names_section;
	struct lbrcs_extent eh_frame_hdr;
	struct lbrcs_extent eh_frame;
	struct lbrcs_extent debug_frame;
	unsigned int steps;
};

static inline bool lbrcs_elf_holds(const struct lbrcs_elf_file *file, u64 offset, u64 size)
{
	return offset <= file->source->size && size <= file->source->size - offset;
}

#define LBRCS_STEPS_PER_YIELD	4096

/* Counts work, in @steps of about 200 instructions. Returns an error if the work is to end. */
static inline int lbrcs_elf_work(struct lbrcs_elf_file *file, unsigned int steps)
{
	file->steps += steps;
	if (file->steps < LBRCS_STEPS_PER_YIELD)
		return 0;
	file->steps = 0;
	return file->source->yield(file->source);
}

int lbrcs_elf_copy(struct lbrcs_elf_file *file, void *to, u64 offset, size_t size);
int lbrcs_elf_read_segments(struct lbrcs_elf_file *file);
int lbrcs_elf_read_sections(struct lbrcs_elf_file *file);
const struct lbrcs_segment *lbrcs_elf_segment(const struct lbrcs_elf *elf, u64 address);

#endif /* LBRCS_ELF_HEADERS_H */
