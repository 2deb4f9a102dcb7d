// SPDX-License-Identifier: GPL-2.0
/* Headers are read one at a time onto the stack, so that they take no memory. */
#include <linux/elf.h>
#include <linux/errno.h>
#include <linux/kernel.h>
#include <linux/string.h>

#include "elf_headers.h"

/* Not all kernels define these. */
#define SECTION_TYPE_UNWIND	0x70000001	/* SHT_X86_64_UNWIND */
#define SECTION_COMPRESSED	0x800		/* SHF_COMPRESSED */

/* Every read of the file goes through here. Bytes past its end mean that it is damaged. */
int lbrcs_elf_copy(struct lbrcs_elf_file *file, void *to, u64 offset, size_t size)
{
	if (!lbrcs_elf_holds(file, offset, size))
		return -ENOEXEC;
	return file->source->read(file->source, to, offset, size);
}

/* The PT_LOAD segment that takes @address from the file, or NULL. */
const struct lbrcs_segment *lbrcs_elf_segment(const struct lbrcs_elf *elf, u64 address)
{
	unsigned int i;

	for (i = 0; i < elf->nr_segments; i++)
		if (address - elf->segments[i].address < elf->segments[i].size)
			return &elf->segments[i];
	return NULL;
}

/* Reads the ELF header. That of a 32-bit file is widened, as far as it is used. */
static int read_file_header(struct lbrcs_elf_file *file, struct elf64_hdr *header)
{
	struct elf32_hdr narrow;
	bool is32;
	int err;

	if (file->source->size < sizeof(*header))
		return -ENODATA;
	err = lbrcs_elf_copy(file, header, 0, sizeof(*header));
	if (err)
		return err;

	is32 = header->e_ident[EI_CLASS] == ELFCLASS32;
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) ||
	    (!is32 && header->e_ident[EI_CLASS] != ELFCLASS64) ||
	    header->e_ident[EI_DATA] != ELFDATA2LSB ||
	    header->e_machine != (is32 ? EM_386 : EM_X86_64) ||
	    (header->e_type != ET_EXEC && header->e_type != ET_DYN))
		return -ENODATA;

	file->elf->cfi.is32 = is32;
	if (is32) {
		memcpy(&narrow, header, sizeof(narrow));
		header->e_phoff = narrow.e_phoff;
		header->e_phentsize = narrow.e_phentsize;
		header->e_phnum = narrow.e_phnum;
		header->e_shoff = narrow.e_shoff;
		header->e_shentsize = narrow.e_shentsize;
		header->e_shnum = narrow.e_shnum;
		header->e_shstrndx = narrow.e_shstrndx;
	}
	return 0;
}

static int read_program_header(struct lbrcs_elf_file *file, const struct elf64_hdr *header,
			       unsigned int index, struct elf64_phdr *segment)
{
	u64 offset = header->e_phoff + index * header->e_phentsize;
	struct elf32_phdr narrow;
	int err;

	if (header->e_phentsize != (file->elf->cfi.is32 ? sizeof(narrow) : sizeof(*segment)))
		return -ENOEXEC;
	if (!file->elf->cfi.is32)
		return lbrcs_elf_copy(file, segment, offset, sizeof(*segment));

	err = lbrcs_elf_copy(file, &narrow, offset, sizeof(narrow));
	if (err)
		return err;
	*segment = (struct elf64_phdr){
		.p_type = narrow.p_type,
		.p_flags = narrow.p_flags,
		.p_offset = narrow.p_offset,
		.p_vaddr = narrow.p_vaddr,
		.p_filesz = narrow.p_filesz,
	};
	return 0;
}

static int read_section_header(struct lbrcs_elf_file *file, unsigned int index,
			       struct elf64_shdr *section)
{
	u64 offset = file->section_headers + index * file->section_header_size;
	struct elf32_shdr narrow;
	int err;

	if (file->section_header_size != (file->elf->cfi.is32 ? sizeof(narrow) : sizeof(*section)))
		return -ENOEXEC;
	if (!file->elf->cfi.is32)
		return lbrcs_elf_copy(file, section, offset, sizeof(*section));

	err = lbrcs_elf_copy(file, &narrow, offset, sizeof(narrow));
	if (err)
		return err;
	*section = (struct elf64_shdr){
		.sh_name = narrow.sh_name,
		.sh_type = narrow.sh_type,
		.sh_flags = narrow.sh_flags,
		.sh_addr = narrow.sh_addr,
		.sh_offset = narrow.sh_offset,
		.sh_size = narrow.sh_size,
	};
	return 0;
}

static int add_segment(struct lbrcs_elf_file *file, const struct elf64_phdr *segment)
{
	struct lbrcs_elf *elf = file->elf;

	if (elf->nr_segments == LBRCS_MAX_SEGMENTS ||
	    !lbrcs_elf_holds(file, segment->p_offset, segment->p_filesz) ||
	    segment->p_vaddr + segment->p_filesz < segment->p_vaddr)
		return -ENOEXEC;

	elf->segments[elf->nr_segments++] = (struct lbrcs_segment){
		.address = segment->p_vaddr,
		.offset = segment->p_offset,
		.size = segment->p_filesz,
		.executable = segment->p_flags & PF_X,
	};
	return 0;
}

/* Reads the ELF header and the program headers. Returns as lbrcs_elf_read() does. */
int lbrcs_elf_read_segments(struct lbrcs_elf_file *file)
{
	struct elf64_phdr segment;
	struct elf64_hdr header;
	unsigned int i;
	int err;

	err = read_file_header(file, &header);
	if (err)
		return err;
	if (header.e_phnum > LBRCS_MAX_PROGRAM_HEADERS)
		return -ENOEXEC;

	file->section_headers = header.e_shoff;
	file->section_header_size = header.e_shentsize;
	file->nr_sections = header.e_shoff ? header.e_shnum : 0;
	file->names_section = header.e_shstrndx;

	for (i = 0; i < header.e_phnum; i++) {
		err = read_program_header(file, &header, i, &segment);
		if (!err && segment.p_type == PT_LOAD && segment.p_filesz)
			err = add_segment(file, &segment);
		if (err)
			return err;
		if (segment.p_type == PT_GNU_EH_FRAME) {
			file->eh_frame_hdr.address = segment.p_vaddr;
			file->eh_frame_hdr.size = segment.p_filesz;
		}
	}
	return file->elf->nr_segments ? 0 : -ENODATA;
}

/* Notes where @section is, if its name is that of a section with CFI. */
static int note_section(struct lbrcs_elf_file *file, const struct elf64_shdr *names,
			const struct elf64_shdr *section)
{
	char name[sizeof(".debug_frame")] = {};
	struct lbrcs_extent *extent;
	int err;

	if (section->sh_name >= names->sh_size)
		return -ENOEXEC;
	err = lbrcs_elf_copy(file, name, names->sh_offset + section->sh_name,
			     min_t(u64, sizeof(name), names->sh_size - section->sh_name));
	if (err)
		return err;

	if (!memcmp(name, ".eh_frame", sizeof(".eh_frame")))
		extent = &file->eh_frame;
	else if (!memcmp(name, ".debug_frame", sizeof(".debug_frame")))
		extent = &file->debug_frame;
	else
		return 0;

	/* gold can leave a second .eh_frame, which holds only the terminator. */
	if (section->sh_size > extent->size) {
		extent->address = section->sh_addr;
		extent->offset = section->sh_offset;
		extent->size = section->sh_size;
	}
	return 0;
}

/* Reads the section headers, if there are any. Returns 0, -ENOEXEC or the error of a read. */
int lbrcs_elf_read_sections(struct lbrcs_elf_file *file)
{
	struct elf64_shdr names, section;
	unsigned int i;
	int err;

	if (!file->nr_sections || file->names_section == SHN_UNDEF)
		return 0;
	if (file->nr_sections > LBRCS_MAX_SECTIONS || file->names_section >= file->nr_sections)
		return -ENOEXEC;

	err = read_section_header(file, file->names_section, &names);
	for (i = 1; !err && i < file->nr_sections; i++) {
		err = read_section_header(file, i, &section);
		if (!err && !(section.sh_flags & (SECTION_COMPRESSED | SHF_EXECINSTR)) &&
		    (section.sh_type == SHT_PROGBITS || section.sh_type == SECTION_TYPE_UNWIND))
			err = note_section(file, &names, &section);
	}
	return err;
}
