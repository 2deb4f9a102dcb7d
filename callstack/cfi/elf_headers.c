// SPDX-License-Identifier: GPL-2.0
/* Headers are read one at a time onto the stack, so that they take no memory. */
#include <linux/elf.h>
#include <linux/kernel.h>
#include <linux/string.h>

#include "cfi_cursor.h"
#include "elf_headers.h"

/* Not all kernels define these. */
#define SECTION_TYPE_UNWIND	0x70000001	/* SHT_X86_64_UNWIND */
#define SECTION_COMPRESSED	0x800		/* SHF_COMPRESSED */

/* No header is larger. */
#define HEADER_SIZE		64

/* The size of a header, and a field of one that is in @bytes. @kind is hdr, phdr or shdr. */
#define SIZE_OF(is32, kind)	((is32) ? sizeof(struct elf32_##kind) : sizeof(struct elf64_##kind))
#define PLACE_OF(type, name)	offsetof(struct type, name), sizeof_field(struct type, name)
#define FIELD(bytes, is32, kind, name) \
	field(bytes, is32, PLACE_OF(elf32_##kind, name), PLACE_OF(elf64_##kind, name))

static __always_inline u64 field(const u8 *bytes, bool is32, unsigned int at32, unsigned int size32,
				 unsigned int at64, unsigned int size64)
{
	return is32 ? cfi_load(bytes + at32, size32) : cfi_load(bytes + at64, size64);
}

/* The number of the PT_LOAD segment that takes @address from the file, or -1. */
int lbrcs_elf_segment(const struct lbrcs_elf *elf, u64 address)
{
	unsigned int n;

	/*@ LOOP(LBRCS_MAX_SEGMENTS - n, n) */
	for (n = 0; n < elf->nr_segments && n < LBRCS_MAX_SEGMENTS; n++) {
		if (address - elf->segments[n].address < elf->segments[n].size)
			return n;
	}
	return -1;
}

static bool is_x86_program(const u8 *header)
{
	const bool is32 = header[EI_CLASS] == ELFCLASS32;
	const u16 type = FIELD(header, is32, hdr, e_type);

	return header[EI_MAG0] == ELFMAG0 && header[EI_MAG1] == ELFMAG1 &&
	       header[EI_MAG2] == ELFMAG2 && header[EI_MAG3] == ELFMAG3 &&
	       (is32 || header[EI_CLASS] == ELFCLASS64) && header[EI_DATA] == ELFDATA2LSB &&
	       FIELD(header, is32, hdr, e_machine) == (is32 ? EM_386 : EM_X86_64) &&
	       (type == ET_EXEC || type == ET_DYN);
}

/* Takes note of the program header at @offset. */
static int read_segment(const struct lbrcs_elf_file *file, u64 offset, struct lbrcs_elf *elf,
			struct lbrcs_elf_headers *found)
{
	const bool is32 = elf->cfi.is32;
	struct lbrcs_segment segment;
	u8 bytes[HEADER_SIZE];
	u32 type;
	int err;

	err = lbrcs_elf_bytes(file, bytes, offset, SIZE_OF(is32, phdr));
	if (err)
		return err;
	type = FIELD(bytes, is32, phdr, p_type);
	segment.address = FIELD(bytes, is32, phdr, p_vaddr);
	segment.offset = FIELD(bytes, is32, phdr, p_offset);
	segment.size = FIELD(bytes, is32, phdr, p_filesz);
	segment.executable = FIELD(bytes, is32, phdr, p_flags) & PF_X;

	if (type == PT_GNU_EH_FRAME)
		found->eh_frame_hdr = (struct lbrcs_extent){ segment.address, 0, segment.size };
	if (type != PT_LOAD || !segment.size)
		return 0;
	if (elf->nr_segments >= LBRCS_MAX_SEGMENTS ||
	    !lbrcs_elf_holds(file, segment.offset, segment.size) ||
	    segment.address + segment.size < segment.address)
		return -ENOEXEC;
	if (!elf->nr_segments || segment.address < found->lowest)
		found->lowest = segment.address;
	elf->segments[elf->nr_segments++] = segment;
	return 0;
}

static int read_segments(const struct lbrcs_elf_file *file, const u8 *header, struct lbrcs_elf *elf,
			 struct lbrcs_elf_headers *found)
{
	const bool is32 = elf->cfi.is32;
	const u64 first = FIELD(header, is32, hdr, e_phoff), nr = FIELD(header, is32, hdr, e_phnum);
	unsigned int n;
	int err = 0;

	if (nr > LBRCS_MAX_PROGRAM_HEADERS ||
	    (nr && FIELD(header, is32, hdr, e_phentsize) != SIZE_OF(is32, phdr)))
		return -ENOEXEC;
	/*@ LOOP(nr - n, n, err, SEGMENT_LIST(elf), *found) */
	for (n = 0; n < nr && !err; n++)
		err = read_segment(file, first + n * SIZE_OF(is32, phdr), elf, found);
	return err ?: elf->nr_segments ? 0 : -ENODATA;
}

static struct lbrcs_extent extent_of(const u8 *section, bool is32)
{
	return (struct lbrcs_extent){
		.address = FIELD(section, is32, shdr, sh_addr),
		.offset = FIELD(section, is32, shdr, sh_offset),
		.size = FIELD(section, is32, shdr, sh_size),
	};
}

static bool may_hold_cfi(const u8 *section, bool is32)
{
	const u32 type = FIELD(section, is32, shdr, sh_type);

	return (type == SHT_PROGBITS || type == SECTION_TYPE_UNWIND) &&
	       !(FIELD(section, is32, shdr, sh_flags) & (SECTION_COMPRESSED | SHF_EXECINSTR));
}

/* Takes note of the section header at @offset, if it has the name of one with CFI. */
static int note_section(const struct lbrcs_elf_file *file, u64 offset, bool is32,
			struct lbrcs_extent names, struct lbrcs_elf_headers *found)
{
	static const u8 eh_frame[] = ".eh_frame", debug_frame[] = ".debug_frame";
	u8 bytes[HEADER_SIZE], name[sizeof(debug_frame)] = {};
	struct lbrcs_extent extent;
	u64 at;
	int err;

	err = lbrcs_elf_bytes(file, bytes, offset, SIZE_OF(is32, shdr));
	if (err || !may_hold_cfi(bytes, is32))
		return err;
	extent = extent_of(bytes, is32);
	at = FIELD(bytes, is32, shdr, sh_name);
	if (at >= names.size)
		return -ENOEXEC;
	err = lbrcs_elf_bytes(file, name, names.offset + at,
			      min_t(u64, sizeof(name), names.size - at));
	if (err)
		return err;

	/* gold can leave a second .eh_frame, which holds only the terminator. */
	if (!memcmp(name, eh_frame, sizeof(eh_frame)) && extent.size > found->eh_frame.size)
		found->eh_frame = extent;
	if (!memcmp(name, debug_frame, sizeof(debug_frame)))
		found->debug_frame = extent;
	return 0;
}

static int read_sections(const struct lbrcs_elf_file *file, const u8 *header, bool is32,
			 struct lbrcs_elf_headers *found)
{
	const u64 first = FIELD(header, is32, hdr, e_shoff), nr = FIELD(header, is32, hdr, e_shnum);
	const u64 names = FIELD(header, is32, hdr, e_shstrndx), size = SIZE_OF(is32, shdr);
	u8 bytes[HEADER_SIZE];
	unsigned int n;
	int err;

	if (!first || !nr || names == SHN_UNDEF)
		return 0;
	if (nr > LBRCS_MAX_SECTIONS || names >= nr || FIELD(header, is32, hdr, e_shentsize) != size)
		return -ENOEXEC;
	err = lbrcs_elf_bytes(file, bytes, first + names * size, size);
	/*@ LOOP(nr - n, n, err, *found) */
	for (n = 1; n < nr && !err; n++)
		err = note_section(file, first + n * size, is32, extent_of(bytes, is32), found);
	return err;
}

/* Sets @elf's segments and width, and adds to @found. Returns as lbrcs_elf_read() does. */
int lbrcs_elf_read_headers(const struct lbrcs_elf_file *file, struct lbrcs_elf *elf,
			   struct lbrcs_elf_headers *found)
{
	u8 header[HEADER_SIZE];
	int err;

	elf->nr_segments = 0;
	if (file->size < sizeof(header))
		return -ENODATA;
	err = lbrcs_elf_bytes(file, header, 0, sizeof(header));
	if (err || !is_x86_program(header))
		return err ?: -ENODATA;
	elf->cfi.is32 = header[EI_CLASS] == ELFCLASS32;
	err = read_segments(file, header, elf, found);
	if (err)
		return err;

	/* A program runs with damaged section headers, and most need none to be unwound. */
	err = read_sections(file, header, elf->cfi.is32, found);
	found->damaged = err;
	return err == -ENOEXEC ? 0 : err;
}
