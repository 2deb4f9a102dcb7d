// SPDX-License-Identifier: GPL-2.0
/*
 * Compares the module's CFI parser with libdw, over all the code of some files.
 *
 * cfi_oracle compare FILE REFERENCE...
 *	A line of JSON for each pair. The parser reads FILE. libdw reads
 *	REFERENCE: the same file, or what it was before it was stripped or damaged.
 * cfi_oracle load FILE [ADDRESS...]
 *	The parser alone: what it read and allocated, and the kinds of some rows.
 *
 * Both sides unwind one frame of an imaginary thread, whose registers and
 * memory all hold different values. They agree if they give the caller the
 * same registers. libdw alone decides where the rows are, and names their shapes.
 */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <err.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "elf_image.h"

#define MAX_SHAPES	32
#define STACK_SIZE	16

/* From best to worst. A partial row has the caller's frame, but not each saved register. */
enum verdict { EQUAL, PARTIAL, NONE, WRONG, VERDICTS };

static const char *const verdict_names[] = { "equal", "partial", "none", "wrong" };
/* DWARF's numbers for i386, by enum lbrcs_reg. */
static const int i386_numbers[] = { 0, 2, 1, 3, 6, 7, 5, 4 };

static struct shape {
	const char *name;
	unsigned long rows[VERDICTS];
	u64 worst_at;
	enum verdict worst;
} shapes[MAX_SHAPES];

static struct lbrcs_elf parsed;
static bool is32;
static u64 pc;

static u64 narrow(u64 value)
{
	return is32 ? (u32)value : value;
}

static u64 memory(u64 address)
{
	u64 mixed = (narrow(address) + 1) * 0x9e3779b97f4a7c15;

	return narrow(mixed ^ mixed >> 29);
}

static unsigned int number_of(enum lbrcs_reg reg)
{
	assert(reg < (is32 ? LBRCS_R8 : LBRCS_REGS));
	return is32 ? i386_numbers[reg] : (int)reg;
}

static u64 dwarf_register(u64 number)
{
	return number == (is32 ? 8 : 16) ? pc : memory(memory(number));
}

static u64 our_register(enum lbrcs_reg reg)
{
	return dwarf_register(number_of(reg));
}

static bool apply(u8 atom, u64 *left, u64 right)
{
	switch (atom) {
	case DW_OP_plus:
		*left += right;
		return true;
	case DW_OP_mul:
		*left *= right;
		return true;
	case DW_OP_and:
		*left &= right;
		return true;
	case DW_OP_shl:
		*left <<= right & 63;
		return true;
	case DW_OP_ge:
		*left = (s64)*left >= (s64)right;
		return true;
	}
	return false;
}

/* The value of an expression, or with @location, what is stored there. */
static bool evaluate(const Dwarf_Op *op, size_t nr, u64 cfa, bool location, u64 *value)
{
	u64 stack[STACK_SIZE], *top = stack;

	for (; nr && top < stack + STACK_SIZE - 1; nr--, op++) {
		if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31) {
			*++top = op->atom - DW_OP_lit0;
		} else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
			*++top = dwarf_register(op->atom - DW_OP_breg0) + op->number;
		} else if (op->atom == DW_OP_bregx || op->atom == DW_OP_regx) {
			*++top = dwarf_register(op->number);
			if (op->atom == DW_OP_bregx)
				*top += op->number2;
			else
				location = false;
		} else if (op->atom == DW_OP_call_frame_cfa) {
			*++top = cfa;
		} else if (op->atom == DW_OP_stack_value) {
			location = false;
		} else if (top > stack && op->atom == DW_OP_deref) {
			*top = memory(*top);
		} else if (top > stack && op->atom == DW_OP_plus_uconst) {
			*top += op->number;
		} else if (top > stack + 1 && apply(op->atom, top - 1, *top)) {
			top--;
		} else {
			return false;
		}
	}
	if (nr || top == stack)
		return false;
	*value = location ? memory(*top) : narrow(*top);
	return true;
}

/* libdw's rule for a register. With no operations, @ops is NULL for "same value". */
struct rule {
	Dwarf_Op space[3], *ops;
	size_t nr;
};

static bool get_rule(Dwarf_Frame *frame, int number, struct rule *rule)
{
	return !dwarf_frame_register(frame, number, rule->space, &rule->ops, &rule->nr);
}

static bool is_root(Dwarf_Frame *frame)
{
	struct rule rule;

	return get_rule(frame, dwarf_frame_info(frame, NULL, NULL, NULL), &rule) && !rule.nr &&
	       rule.ops;
}

static bool libdw_gives(Dwarf_Frame *frame, int number, u64 cfa, u64 ours)
{
	struct rule rule;
	u64 value;

	if (!get_rule(frame, number, &rule))
		return false;
	if (rule.nr)
		return evaluate(rule.ops, rule.nr, cfa, true, &value) && value == narrow(ours);
	/* libdw 0.188 takes %rbx for undefined where CFI does not mention it. The ABI keeps it. */
	return (!rule.ops || (!is32 && number == LBRCS_BX)) && ours == dwarf_register(number);
}

static u64 our_saved(u16 saved, enum lbrcs_reg reg, u64 cfa)
{
	u64 number = saved & LBRCS_SAVED_MASK, bytes = number * (is32 ? 4 : 8);

	switch (saved - number) {
	case LBRCS_SAVED_BELOW_CFA:
		return memory(cfa - bytes);
	case LBRCS_SAVED_BELOW_BP:
		return memory(our_register(LBRCS_BP) - bytes);
	case LBRCS_SAVED_ABOVE_SP:
		return memory(our_register(LBRCS_SP) + bytes);
	case LBRCS_SAVED_IN_REG:
		return our_register(number);
	}
	assert(saved == LBRCS_SAVED_UNCHANGED);
	return our_register(reg);
}

/* @frame is NULL where libdw has no row. */
static enum verdict judge(Dwarf_Frame *frame, u64 address)
{
	unsigned int word = is32 ? 4 : 8;
	enum verdict verdict = EQUAL;
	u64 function, cfa, sp, ret;
	struct lbrcs_rule row;
	Dwarf_Op *ops;
	size_t nr;

	pc = address;
	lbrcs_cfi_find(&parsed.cfi, pc, &row, &function);
	if (row.kind == LBRCS_RULE_NONE)
		return NONE;
	if (!frame)
		return WRONG;
	if (is_root(frame))
		return row.kind == LBRCS_RULE_ROOT ? EQUAL : WRONG;
	if (row.kind == LBRCS_RULE_ROOT)
		return WRONG;

	sp = our_register(row.base) + row.offset;
	if (row.kind == LBRCS_RULE_DEREF)
		sp = memory(sp + (row.index == LBRCS_NO_REG ? 0 : our_register(row.index) * word)) +
		     row.addend;
	ret = row.ret == LBRCS_NO_REG ? memory(sp - word) : our_register(row.ret);

	if (dwarf_frame_cfa(frame, &ops, &nr) || !evaluate(ops, nr, 0, false, &cfa) ||
	    !libdw_gives(frame, number_of(LBRCS_SP), cfa, sp) ||
	    !libdw_gives(frame, dwarf_frame_info(frame, NULL, NULL, NULL), cfa, ret))
		return WRONG;

	for (enum lbrcs_reg reg = 0; reg < LBRCS_REGS; reg++) {
		int i = lbrcs_saved_index(reg, is32);

		if (i < 0)
			continue;
		if (row.saved[i] == LBRCS_SAVED_UNKNOWN)
			verdict = PARTIAL;
		else if (!libdw_gives(frame, number_of(reg), cfa, our_saved(row.saved[i], reg, sp)))
			return WRONG;
	}
	return verdict;
}

static bool uses(const Dwarf_Op *ops, size_t nr, u8 atom)
{
	while (nr--)
		if (ops[nr].atom == atom)
			return true;
	return false;
}

static const char *shape_of(Dwarf_Frame *frame)
{
	struct rule ret, sp;
	Dwarf_Op *ops;
	bool signal;
	size_t nr;
	int column = dwarf_frame_info(frame, NULL, NULL, &signal);

	if (signal)
		return "signal frame";
	if (is_root(frame))
		return "no caller";
	if (dwarf_frame_cfa(frame, &ops, &nr) || !nr || !get_rule(frame, column, &ret) ||
	    !get_rule(frame, number_of(LBRCS_SP), &sp))
		return "invalid";
	if (sp.nr == 1 && sp.ops->atom == DW_OP_regx)
		return "stack pointer in a register";
	if (sp.nr != 2 || sp.ops[1].atom != DW_OP_stack_value)
		return "stack pointer elsewhere";
	if (ret.nr == 1 && ret.ops->atom == DW_OP_regx)
		return "return address in a register";
	if (ret.nr != 2 || ret.ops[1].atom != DW_OP_plus_uconst ||
	    narrow(ret.ops[1].number + (is32 ? 4 : 8)))
		return "return address elsewhere";
	if (nr == 1 && ops->atom == DW_OP_bregx)
		return ops->number == number_of(LBRCS_SP) ? "sp + n" :
		       ops->number == number_of(LBRCS_BP) ? "bp + n" : "other register + n";
	if (uses(ops, nr, DW_OP_ge))
		return "PLT";
	if (!uses(ops, nr, DW_OP_deref))
		return "other expression";
	if (uses(ops, nr, DW_OP_mul))
		return "indexed";
	return ops->atom == DW_OP_breg0 + number_of(LBRCS_BP) ? "realigned" : "saved CFA";
}

static void count(const char *name, enum verdict verdict, u64 address)
{
	struct shape *shape = shapes;

	while (shape->name && shape->name != name)
		shape++;
	assert(shape < shapes + MAX_SHAPES - 1);
	if (!shape->name || verdict > shape->worst) {
		shape->worst = verdict;
		shape->worst_at = address;
	}
	shape->name = name;
	shape->rows[verdict]++;
}

/* Judges each row at its first and last byte, and a PLT's row and each gap at every byte. */
static void compare_code(Dwarf_CFI *eh_frame, Dwarf_CFI *debug_frame, u64 address, u64 limit)
{
	while (address < limit) {
		enum verdict verdict = EQUAL;
		Dwarf_Frame *frame;
		const char *shape;
		Dwarf_Addr end;
		u64 step;

		if (dwarf_cfi_addrframe(eh_frame, address, &frame) &&
		    dwarf_cfi_addrframe(debug_frame, address, &frame)) {
			/* libdw refuses some CFI, such as DW_CFA_restore in a CIE. */
			if (judge(NULL, address) == WRONG &&
			    strcmp(dwarf_errmsg(-1), "invalid CFI section"))
				count("no row", WRONG, address);
			address++;
			continue;
		}
		dwarf_frame_info(frame, NULL, &end, NULL);
		/* The range of an FDE may be negative. */
		if (end <= address || end > limit)
			end = address + 1;
		shape = shape_of(frame);
		step = !strcmp(shape, "PLT") || end - address == 1 ? 1 : end - address - 1;
		for (u64 at = address; at < end; at += step) {
			enum verdict here = judge(frame, at);

			verdict = here > verdict ? here : verdict;
		}
		count(shape, verdict, address);
		free(frame);
		address = end;
	}
}

/* libdw would also read a compressed one, which the parser leaves out by design. */
static bool has_plain_debug_frame(Elf *elf)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	size_t names;

	while (!elf_getshdrstrndx(elf, &names) && (section = elf_nextscn(elf, section))) {
		const char *name = elf_strptr(elf, names, gelf_getshdr(section, &header)->sh_name);

		if (name && !strcmp(name, ".debug_frame"))
			return !(header.sh_flags & SHF_COMPRESSED);
	}
	return false;
}

static void compare(int fd)
{
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);
	Dwarf *dwarf = has_plain_debug_frame(elf) ? dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
	Dwarf_CFI *eh_frame = dwarf_getcfi_elf(elf), *debug_frame = dwarf_getcfi(dwarf);
	Elf_Scn *section = NULL;
	GElf_Shdr header;

	is32 = gelf_getclass(elf) == ELFCLASS32;
	while ((eh_frame || debug_frame) && (section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, &header)->sh_flags & SHF_EXECINSTR &&
		    header.sh_type == SHT_PROGBITS)
			compare_code(eh_frame, debug_frame, header.sh_addr,
				     header.sh_addr + header.sh_size);
	dwarf_cfi_end(eh_frame);
	dwarf_end(dwarf);
	elf_end(elf);
}

static void print_shapes(void)
{
	printf(", \"shapes\": {");
	for (const struct shape *shape = shapes; shape->name; shape++) {
		printf("%s\"%s\": {", shape == shapes ? "" : ", ", shape->name);
		for (int i = 0; i < VERDICTS; i++)
			printf("\"%s\": %lu, ", verdict_names[i], shape->rows[i]);
		printf("\"worst_at\": \"%#llx\"}", shape->worst_at);
	}
	printf("}}\n");
	memset(shapes, 0, sizeof(shapes));
}

static int open_file(const char *path)
{
	int fd = open(path, O_RDONLY);

	if (fd < 0)
		err(1, "%s", path);
	return fd;
}

/* Runs the parser on a file, and starts its line of JSON. */
static void load(const char *path, struct elf_image *image)
{
	int fd = open_file(path), status;
	off_t size = lseek(fd, 0, SEEK_END);
	void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;

	if (bytes == MAP_FAILED)
		err(1, "%s", path);
	*image = image_of(bytes, size);
	status = lbrcs_elf_read(&image->source, &parsed);
	if (status)
		memset(&parsed, 0, sizeof(parsed));
	munmap(bytes, size);
	close(fd);
	printf("{\"status\": \"%s\", \"reads\": %u, \"read\": %llu, \"allocated\": %llu",
	       status ? strerrorname_np(-status) : "OK", image->reads, image->bytes_read,
	       image->bytes_allocated);
	printf(", \"kept\": %u", image_pieces(image));
	printf(", \"yields\": %u, \"eh_frame\": %u, \"debug_frame\": %u", image->yields,
	       parsed.cfi.eh_frame.nr, parsed.cfi.debug_frame.nr);
}

static void print_rows(char **addresses)
{
	static const char *const kinds[] = { "none", "reg", "deref", "root" };
	struct lbrcs_rule row;
	u64 function;

	printf(", \"rows\": [");
	for (; *addresses; addresses++) {
		unsigned int work = lbrcs_cfi_find(&parsed.cfi, strtoull(*addresses, NULL, 0),
						   &row, &function);

		printf("{\"kind\": \"%s\", \"function\": %llu, \"work\": %u, \"bp\": %u}%s",
		       kinds[row.kind], function, work, row.saved[0], addresses[1] ? ", " : "");
	}
	printf("]}\n");
}

int main(int argc, char **argv)
{
	struct elf_image image;

	if (argc >= 3 && !strcmp(argv[1], "load")) {
		load(argv[2], &image);
		print_rows(argv + 3);
		return 0;
	}
	if (argc < 4 || argc % 2 || strcmp(argv[1], "compare"))
		errx(2, "usage: cfi_oracle compare FILE REFERENCE... | load FILE [ADDRESS...]");

	elf_version(EV_CURRENT);
	for (argv += 2; *argv; argv += 2) {
		int fd = open_file(argv[1]);

		load(argv[0], &image);
		compare(fd);
		print_shapes();
		image_free(&image);
		close(fd);
	}
	return 0;
}
