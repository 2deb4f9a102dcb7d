// SPDX-License-Identifier: GPL-2.0
/* A libFuzzer target for the decoder and the reader. The input is a few choices, and then code. */

#include <assert.h>
#include <linux/kernel.h>
#include <string.h>

#include "code/call_site.h"
#include "code/reader.h"

/* What a reading may take beyond its steps, to finish an instruction or a path. */
#define OVERDRAFT	24

struct input {
	u16 pc, entry, steps;
	/* Reads stop at multiples of this, as at the ends of pages, unless it is 0. */
	u8 page;
	u8 is32:1, after_call:1, place:2, repeats:1, changes:1;
};

static struct input input;
static const u8 *code;
static u64 start, code_size;
static unsigned int reads;

static unsigned int read_code(struct lbrcs_text *text, void *to, u64 from, unsigned int size)
{
	u64 offset = from - start;

	reads++;
	/* All of the room must be there, however little is copied. */
	memset(to, 0xf4, size);
	if (input.repeats)
		offset %= code_size;
	if (offset >= code_size)
		return 0;
	size = min_t(u64, size, code_size - offset);
	if (input.page)
		size = min_t(u64, size, input.page - offset % input.page);
	memcpy(to, code + offset, size);
	if (input.changes)
		((u8 *)to)[reads % size] ^= reads;
	return size;
}

static void check_decoder(const u8 *bytes, size_t size)
{
	u8 buffer[LBRCS_INSN_BUFFER] = {};
	struct lbrcs_insn insn, again;

	memcpy(buffer, bytes, min(size, sizeof(buffer)));
	if (!lbrcs_insn_decode(buffer, input.is32, &insn))
		return;
	assert(insn.length >= 1 && insn.length <= LBRCS_MAX_INSN && insn.kind <= INSN_STOP);

	/* What follows an instruction has no say in it. */
	for (size_t n = insn.length; n < sizeof(buffer); n++)
		buffer[n] = ~buffer[n];
	assert(lbrcs_insn_decode(buffer, input.is32, &again));
	assert(again.length == insn.length && again.kind == insn.kind);
	assert(again.writes == insn.writes);
}

static void check_rule(const struct lbrcs_rule *rule)
{
	if (rule->kind == LBRCS_RULE_NONE)
		return;
	assert(rule->kind == LBRCS_RULE_REG || rule->kind == LBRCS_RULE_DEREF);
	assert(rule->base < LBRCS_REGS && rule->index == LBRCS_NO_REG && rule->ret <= LBRCS_NO_REG);
	for (int n = 0; n < LBRCS_SAVED_REGS; n++)
		assert((rule->saved[n] & ~LBRCS_SAVED_MASK) != LBRCS_SAVED_IN_REG ||
		       (rule->saved[n] & LBRCS_SAVED_MASK) < LBRCS_REGS);
}

/* The reader is scratch space, and may be in any state. */
static void prepare(struct lbrcs_reader *reader, struct lbrcs_text *text)
{
	memset(reader, input.page, sizeof(*reader));
	reader->text = text;
	text->steps = 0;
	reads = 0;
}

static void check_steps(const struct lbrcs_text *text, int steps)
{
	assert(-text->steps <= max(steps, 0) + OVERDRAFT && (int)reads <= -text->steps);
}

static void check_reader(struct lbrcs_text *text, u64 pc)
{
	struct lbrcs_question question = {
		.entry = start + input.entry % code_size, .pc = pc, .after_call = input.after_call,
		.steps = LBRCS_READING_STEPS - input.steps % (LBRCS_READING_STEPS + 100),
	};
	struct lbrcs_reading reading;
	struct lbrcs_reader reader;
	u64 entry;

	for (; question.goal <= LBRCS_TO_DISPATCH; question.goal++) {
		prepare(&reader, text);
		if (lbrcs_read(&reader, &question, &reading))
			check_rule(&reading.rule);
		check_steps(text, question.steps);
	}
	prepare(&reader, text);
	entry = lbrcs_find_prologue(&reader, pc, 8 * 1024, question.steps);
	assert(!(entry % LBRCS_FUNCTION_ALIGN));
	check_steps(text, question.steps);
}

static void check_call_site(struct lbrcs_text *text, u64 pc)
{
	struct lbrcs_call call;
	u64 target;

	text->steps = 0;
	lbrcs_site_at(text, pc, &target);
	if (lbrcs_call_at(text, pc, &call))
		assert(!call.ret || call.ret - pc <= LBRCS_MAX_INSN);
	lbrcs_stub_slot(text, pc);
	lbrcs_code_halts(text, pc);
	assert(-text->steps <= 2 * OVERDRAFT);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	/* Addresses wrap round at the last three. */
	static const u64 places[] = { 0x400000, 0, 0xffffffc0, -64 };
	struct lbrcs_text text = { .read = read_code };

	if (size <= sizeof(input))
		return -1;
	memcpy(&input, data, sizeof(input));
	code = data + sizeof(input);
	code_size = size - sizeof(input);
	start = places[input.place];
	text.is32 = input.is32;

	for (size_t n = 0; n < min(code_size, 32U); n++)
		check_decoder(code + n, code_size - n);
	check_reader(&text, start + input.pc % code_size);
	check_call_site(&text, start + input.pc % code_size);
	return 0;
}
