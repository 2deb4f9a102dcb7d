// SPDX-License-Identifier: GPL-2.0
/*
 * Judges the module's reader of machine code. Each command prints one line of JSON,
 * and its first mistakes on the standard error.
 *
 * code_oracle decode 32|64
 *	The decoder against the output of objdump -d -M intel --insn-width=15, on the
 *	standard input: each instruction's length, and the register that it writes.
 * code_oracle rules FILE STRIDE
 *	The reader, which sees only the code, against the file's .eh_frame: at the call
 *	sites, and at every STRIDE-th other instruction. It names each address at which the
 *	table would be overruled.
 * code_oracle read FILE ADDRESS...
 *	The reader's rules, as text. A return address is written with a leading "+".
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kernel.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cfi/cfi.h"
#include "cfi/cfi_entry.h"
#include "code/reader.h"
#include "elf_image.h"

#define SHOWN		20

struct tally {
	unsigned long tried, right, wrong, bp_wrong, other_base, overruled, steps;
};

static struct lbrcs_elf elf;
static struct lbrcs_reader reader;
static const u8 *file;

/* The number of the general register that @text starts with, or -1. */
static int register_named(const char *text)
{
	static const char *const names[] = { "ax", "cx", "dx", "bx", "sp", "bp", "si", "di" };
	const size_t length = strcspn(text, ",\n ");

	if (text[0] == 'r' && text[1] >= '1' && text[1] <= '9')
		return atoi(text + 1);
	for (int n = 0; n < 8; n++) {
		if ((length == 3 && strchr("re", text[0]) && !strncmp(text + 1, names[n], 2)) ||
		    (length == 2 && !strncmp(text, names[n], 2)) ||
		    (length == 3 && text[2] == 'l' && !strncmp(text, names[n], 2)) ||
		    (length == 2 && n < 4 && text[0] == names[n][0] && strchr("lh", text[1])))
			return n;
	}
	return -1;
}

/* The register that the disassembled instruction at @text writes as its first operand, or -1. */
static int destination(const char *text)
{
	static const char *const readers[] = {
		"cmp ", "test ", "push ", "bt ", "call ", "jmp ", "mul ", "div ", "idiv ", "nop ",
		"out", "ud", "scas ", "wr", "incssp", "rdssp", "tpause", "xchg   ax,ax", "ptwrite",
	};
	const char *operand = text + strcspn(text, "\n ");

	for (size_t n = 0; n < ARRAY_SIZE(readers); n++) {
		if (!strncmp(text, readers[n], strlen(readers[n])))
			return -1;
	}
	if (!strncmp(text, "imul ", 5) && !strchr(text, ','))
		return -1;
	return register_named(operand + strspn(operand, " "));
}

static int judge_decoder(bool is32)
{
	unsigned long decoded = 0, refused = 0, wrong = 0;
	struct lbrcs_insn insn;
	char line[512];

	while (fgets(line, sizeof(line), stdin)) {
		char *at = strchr(line, '\t'), *text = at ? strchr(at + 1, '\t') : NULL;
		u8 code[LBRCS_INSN_BUFFER] = {};
		unsigned int length = 0;
		int reg;

		/* objdump joins FWAIT to the next instruction, and shows data as it can. */
		if (!text++ || strstr(text, "(bad)") || strstr(text, "{bad}") || *text == '.' ||
		    strstr(text, "rex") || !strncmp(at, "\t9b ", 4))
			continue;
		for (at++; *at != ' ' && *at != '\t'; at += 3)
			code[length++] = strtoul(at, NULL, 16);
		if (!lbrcs_insn_decode(code, is32, &insn)) {
			refused++;
			continue;
		}
		decoded++;
		reg = destination(text);
		if (insn.length != length || (reg >= 0 && !(insn.writes & BIT(reg))) ||
		    (insn.writes & BIT(GPR_SP) && !strstr(text, "sp") && !strstr(text, "cvt"))) {
			if (wrong++ < SHOWN)
				fprintf(stderr, "length %u, writes %x: %s", insn.length,
					insn.writes, line);
		}
	}
	printf("{\"decoded\": %lu, \"refused\": %lu, \"wrong\": %lu}\n", decoded, refused, wrong);
	return 0;
}

static unsigned int read_code(struct lbrcs_text *text, void *to, u64 from, unsigned int size)
{
	(void)text;
	for (unsigned int n = 0; n < elf.nr_segments; n++) {
		const struct lbrcs_segment *segment = &elf.segments[n];
		const u64 into = from - segment->address;

		if (segment->executable && into < segment->size) {
			size = min_t(u64, size, segment->size - into);
			memcpy(to, file + segment->offset + into, size);
			return size;
		}
	}
	return 0;
}

static bool contradicts(const struct lbrcs_rule *read, const struct lbrcs_rule *table)
{
	return read->kind == table->kind && read->base == table->base &&
	       (read->offset != table->offset || read->addend != table->addend);
}

/* A table may still name the slot of a register that is popped, or was not changed. */
static bool bp_differs(const struct lbrcs_rule *read, const struct lbrcs_rule *table)
{
	return read->saved[0] != table->saved[0] && read->saved[0] != LBRCS_SAVED_UNCHANGED &&
	       read->saved[0] != LBRCS_SAVED_UNKNOWN;
}

static bool finds(enum lbrcs_goal goal, u64 entry, u64 pc, bool after_call, struct lbrcs_rule *rule)
{
	const struct lbrcs_question question = { goal, entry, pc, after_call, LBRCS_READING_STEPS };
	struct lbrcs_reading reading;

	if (!lbrcs_read(&reader, &question, &reading))
		return false;
	*rule = reading.rule;
	return true;
}

/* The rule from a path to a return, or else from the closest prologue, if that leads to @pc. */
static struct lbrcs_rule read_rule(u64 pc, bool after_call)
{
	struct lbrcs_rule rule = LBRCS_EMPTY_RULE;
	u64 entry;

	if (finds(LBRCS_TO_RETURN, 0, pc, after_call, &rule))
		return rule;
	entry = lbrcs_find_prologue(&reader, pc - after_call, 8 * 1024, LBRCS_READING_STEPS);
	/* A label may look like a prologue, but then the stack is misaligned at a call. */
	if (!entry || !finds(LBRCS_FROM_ENTRY, entry, pc, after_call, &rule) ||
	    (after_call && rule.base == LBRCS_SP && rule.offset % 16))
		return LBRCS_EMPTY_RULE;
	return rule;
}

/* Checks a @table's rule as the walker does, but with all the steps of a reading. */
static bool is_overruled(const struct lbrcs_rule *table, u64 entry, u64 pc, bool after_call)
{
	struct lbrcs_rule first, to_return, from_entry;

	lbrcs_cfi_find(&elf.cfi, entry, &first, &entry);
	return lbrcs_rule_is_entry(&first, lbrcs_word_size(reader.text)) &&
	       finds(LBRCS_TO_ANY_RETURN, 0, pc, after_call, &to_return) &&
	       (contradicts(&to_return, table) || to_return.kind == LBRCS_RULE_NONE) &&
	       finds(LBRCS_FROM_ENTRY, entry, pc, after_call, &from_entry) &&
	       lbrcs_readings_overrule(table, &to_return, &from_entry);
}

static void judge_address(u64 pc, bool after_call, struct tally *tally)
{
	struct lbrcs_rule table, rule;
	u64 entry;

	lbrcs_cfi_find(&elf.cfi, pc - after_call, &table, &entry);
	if (table.kind != LBRCS_RULE_REG && table.kind != LBRCS_RULE_DEREF)
		return;
	tally->tried++;
	reader.text->steps = 0;
	rule = read_rule(pc, after_call);
	tally->steps -= reader.text->steps;

	if (is_overruled(&table, entry, pc, after_call)) {
		tally->overruled++;
		fprintf(stderr, "%llx: overruled in the function at %llx\n", pc, entry);
	} else if (contradicts(&rule, &table)) {
		if (tally->wrong++ < SHOWN)
			fprintf(stderr, "%llx: offset %d, not %d\n", pc, rule.offset, table.offset);
	} else if (rule.kind != table.kind || rule.base != table.base) {
		tally->other_base += rule.kind != LBRCS_RULE_NONE;
	} else if (bp_differs(&rule, &table)) {
		if (tally->bp_wrong++ < SHOWN)
			fprintf(stderr, "%llx: %%rbp is wrong\n", pc);
	} else {
		tally->right++;
	}
}

static void print_tally(const char *name, const struct tally *t)
{
	printf("\"%s\": {\"tried\": %lu, \"right\": %lu, \"wrong\": %lu, \"bp_wrong\": %lu, ", name,
	       t->tried, t->right, t->wrong, t->bp_wrong);
	printf("\"other_base\": %lu, \"overruled\": %lu, \"steps\": %lu}", t->other_base,
	       t->overruled, t->steps);
}

static void open_file(const char *path)
{
	static struct lbrcs_text text = { .read = read_code };
	const int fd = open(path, O_RDONLY);
	const off_t size = lseek(fd, 0, SEEK_END);
	static struct elf_image image;

	file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	image = image_of(file, size);
	if (file == MAP_FAILED || lbrcs_elf_read(&image.source, &elf))
		errx(1, "%s has no table", path);
	text.is32 = elf.cfi.is32;
	reader.text = &text;
}

static int judge_rules(unsigned int stride)
{
	const struct lbrcs_cfi_section *section = &elf.cfi.eh_frame;
	struct tally calls = {}, others = {};
	unsigned long count = 0;

	for (unsigned int n = 0; n < section->nr; n++) {
		u8 code[LBRCS_INSN_BUFFER];
		struct lbrcs_insn insn;
		struct lbrcs_fde fde;

		if (!lbrcs_cfi_fde(section, section->index[n] % LBRCS_MAX_CFI_BYTES, &fde))
			continue;
		for (u64 pc = fde.start; pc - fde.start < fde.size; pc += insn.length) {
			if (!read_code(reader.text, code, pc, sizeof(code)) ||
			    !lbrcs_insn_decode(code, elf.cfi.is32, &insn))
				break;
			/* Padding is never run. */
			if (insn.kind != INSN_NOP && insn.kind != INSN_STOP && !(++count % stride))
				judge_address(pc, false, &others);
			if ((insn.kind == INSN_CALL && insn.imm) || insn.kind == INSN_CALL_INDIRECT)
				judge_address(pc + insn.length, true, &calls);
		}
	}
	printf("{");
	print_tally("calls", &calls);
	printf(", ");
	print_tally("others", &others);
	printf("}\n");
	return 0;
}

/* Such as "sp+32 bp=[cfa-16]", or "[bp-8]+0". */
static void print_rule(const struct lbrcs_rule *rule)
{
	static const char *const names[] = { "ax", "dx", "cx", "bx", "si", "di", "bp", "sp",
					     "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15" };
	const unsigned int place = rule->saved[0] & ~LBRCS_SAVED_MASK;
	const int bytes = (rule->saved[0] & LBRCS_SAVED_MASK) * lbrcs_word_size(reader.text);

	if (rule->kind == LBRCS_RULE_NONE) {
		printf("none");
		return;
	}
	if (rule->kind == LBRCS_RULE_DEREF)
		printf("[%s%+d]%+d", names[rule->base], rule->offset, rule->addend);
	else
		printf("%s%+d", names[rule->base], rule->offset);
	if (rule->ret != LBRCS_NO_REG)
		printf(" ret=%s", names[rule->ret]);
	if (place == LBRCS_SAVED_BELOW_CFA || place == LBRCS_SAVED_BELOW_BP)
		printf(" bp=[%s-%d]", place == LBRCS_SAVED_BELOW_CFA ? "cfa" : "bp", bytes);
	else if (place == LBRCS_SAVED_ABOVE_SP)
		printf(" bp=[sp+%d]", bytes);
	else if (place != LBRCS_SAVED_UNCHANGED)
		printf(" bp=%s", place == LBRCS_SAVED_IN_REG ? names[rule->saved[0] % 16] : "?");
}

static int print_rules(char **addresses)
{
	for (char **address = addresses; *address; address++) {
		const u64 pc = strtoull(*address, NULL, 16);
		const struct lbrcs_rule rule = read_rule(pc, **address == '+');

		printf(address == addresses ? "[\"" : ", \"");
		print_rule(&rule);
		printf("\"");
	}
	printf("]\n");
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "decode"))
		return judge_decoder(!strcmp(argv[2], "32"));
	if (argc == 4 && !strcmp(argv[1], "rules") && atoi(argv[3]) > 0) {
		open_file(argv[2]);
		return judge_rules(atoi(argv[3]));
	}
	if (argc >= 4 && !strcmp(argv[1], "read")) {
		open_file(argv[2]);
		return print_rules(argv + 3);
	}
	errx(2, "usage: code_oracle decode 32|64 | rules FILE STRIDE | read FILE ADDRESS...");
}
