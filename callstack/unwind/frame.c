// SPDX-License-Identifier: GPL-2.0
/* Applies a rule to a frame. Nothing here changes the frame, or judges the result. */

#include <linux/kernel.h>

#include "frame.h"

/* Another stack does not begin this close below a frame. */
#define STACK_DISTANCE		1024

/* In a sigcontext, in words from %rbp: each register, and the IP. For 64 and for 32 bits. */
#define CONTEXT_IP		LBRCS_REGS
static const s8 context_places[2][LBRCS_REGS + 1] = {
	{ 3, 2, 4, 1, -1, -2, 0, 5, -10, -9, -8, -7, -6, -5, -4, -3, [CONTEXT_IP] = 6 },
	{ 5, 3, 4, 2, -1, -2, 0, 1, [CONTEXT_IP] = 8 },
};

static __always_inline bool read_word(struct lbrcs_sample *sample, u64 address, u64 *word)
{
	const unsigned int size = lbrcs_word_size(&sample->text);
	u64 value = 0;

	sample->text.steps--;
	if (!lbrcs_is_user(address) || sample->read_stack(sample, &value, address, size) != size)
		return false;
	*word = value;
	return true;
}

/* The word at @address, or 0 if it cannot be read. */
u64 lbrcs_stack_word(struct lbrcs_sample *sample, u64 address)
{
	u64 word;

	return read_word(sample, address, &word) ? word : 0;
}

bool lbrcs_stack_is_readable(struct lbrcs_sample *sample, u64 address)
{
	u64 word;

	sample->text.steps--;
	return lbrcs_is_user(address) &&
	       sample->read_stack(sample, &word, round_down(address, 8), sizeof(word));
}

/* What the checksum of one of the address space's own entries would be now. */
u32 lbrcs_checksum(struct lbrcs_sample *sample, const struct lbrcs_cached *entry)
{
	struct lbrcs_text *text = &sample->text;
	u64 at_address = 0, at_witness = 0;

	text->steps -= 3;
	text->read(text, &at_address, entry->address, sizeof(at_address));
	text->read(text, &at_witness, entry->address + entry->witness, sizeof(at_witness));
	return lbrcs_code_sum(at_address, at_witness);
}

/* What is at @ret, which may be any value. *@callee is as in &struct lbrcs_frame. */
enum lbrcs_site lbrcs_site_of(struct lbrcs_sample *sample, u64 ret, u64 *callee)
{
	const enum lbrcs_code code = lbrcs_is_user(ret) ? sample->code_at(sample, ret - 1) : 0;
	enum lbrcs_site site;

	*callee = 0;
	if (code == LBRCS_CODE_NONE)
		return LBRCS_SITE_NONE;
	site = lbrcs_site_at(&sample->text, ret, callee);
	/* Interpreters push return addresses by hand. */
	return code == LBRCS_CODE_GENERATED && site < LBRCS_SITE_CALL ? LBRCS_SITE_CALL : site;
}

/* Where a call of @entry ends up, if that is a stub of the PLT; else @entry. */
u64 lbrcs_past_stub(struct lbrcs_sample *sample, u64 entry)
{
	const u64 slot = lbrcs_is_user(entry) ? lbrcs_stub_slot(&sample->text, entry) : 0;

	return slot ? lbrcs_stack_word(sample, slot) : entry;
}

static u64 context_word(struct lbrcs_sample *sample, u64 context, unsigned int reg)
{
	const int word = lbrcs_word_size(&sample->text);

	return lbrcs_stack_word(sample, context + context_places[sample->text.is32][reg] * word);
}

/* The rule that has led out of the frame at @address, if the cache still has it. */
static const struct lbrcs_rule *rule_used_at(struct lbrcs_sample *sample, u64 address)
{
	struct lbrcs_region region;
	struct lbrcs_cached *entry;

	sample->text.steps--;
	if (!sample->cache)
		return NULL;
	entry = lbrcs_cache_find(sample->cache, sample->own_key, address);
	if (!entry || !entry->rule.kind) {
		sample->region_at(sample, address, &region);
		entry = region.key ? lbrcs_cache_find(sample->cache, region.key,
						      address - region.start + region.offset) :
				    NULL;
	}
	return entry && entry->rule.kind ? &entry->rule : NULL;
}

/*
 * The frame's value of @reg, or 0 if it is not known. Few rules need a register other
 * than %rsp and %rbp, so the walk does not keep track of them. This looks back instead,
 * for the closest callee that has saved the register.
 */
static u64 value_of(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		    enum lbrcs_reg reg)
{
	const int index = lbrcs_saved_index(reg, sample->text.is32);
	u64 cfa = frame->sp;
	unsigned int n;

	if (likely(reg == LBRCS_SP || reg == LBRCS_BP))
		return reg == LBRCS_SP ? frame->sp : frame->bp;
	/*
	 * A rule that needs a scratch register across a call says that the callee leaves it
	 * alone, as the leaf helpers of cryptographic assembly do.
	 */
	if (reg >= LBRCS_REGS || (index < 0 && frame->callees > 1))
		return 0;
	for (n = 1; n <= frame->callees && index >= 0; n++) {
		const struct lbrcs_rule *rule;
		unsigned int saved;

		rule = rule_used_at(sample, *(frame->ip - n) - (n < frame->callees));
		saved = rule && sample->text.steps > 0 ? rule->saved[index] : LBRCS_SAVED_UNKNOWN;
		if (cfa && (saved & ~LBRCS_SAVED_MASK) == LBRCS_SAVED_BELOW_CFA)
			return lbrcs_stack_word(sample, cfa - (saved & LBRCS_SAVED_MASK) *
							      lbrcs_word_size(&sample->text));
		if (saved != LBRCS_SAVED_UNCHANGED)
			return 0;
		cfa = cfa && rule->kind == LBRCS_RULE_REG && rule->base == LBRCS_SP ?
		      cfa - rule->offset : 0;
	}
	return frame->context ? context_word(sample, frame->context, reg) :
				sample->reg(sample, reg);
}

static u64 caller_bp(struct lbrcs_sample *sample, const struct lbrcs_frame *frame, u16 saved,
		     u64 cfa)
{
	const u64 bytes = (saved & LBRCS_SAVED_MASK) * lbrcs_word_size(&sample->text);

	switch (saved & ~LBRCS_SAVED_MASK) {
	case LBRCS_SAVED_UNCHANGED:
		return frame->bp;
	case LBRCS_SAVED_BELOW_CFA:
		return lbrcs_stack_word(sample, cfa - bytes);
	case LBRCS_SAVED_ABOVE_SP:
		return lbrcs_stack_word(sample, frame->sp + bytes);
	case LBRCS_SAVED_BELOW_BP:
		return lbrcs_stack_word(sample, frame->bp - bytes);
	case LBRCS_SAVED_IN_REG:
		return value_of(sample, frame, saved & LBRCS_SAVED_MASK);
	}
	return 0;
}

/*
 * Go's tables do not say where a function has saved %rbp. So if that still points into the frames
 * that were just left, it is a link of theirs, and is followed out of them. They begin at the stack
 * pointer @sp, or in the red zone below it.
 */
void lbrcs_pass_links(struct lbrcs_sample *sample, struct lbrcs_frame *frame, u64 sp)
{
	u64 from = sp - LBRCS_RED_ZONE;

	while (frame->bp >= from && frame->bp < frame->sp && sample->text.steps > 0) {
		from = frame->bp + 2 * lbrcs_word_size(&sample->text);
		frame->linked = from == frame->sp;
		frame->bp = lbrcs_stack_word(sample, frame->bp);
	}
}

/* The IP may be anything: the commonest crash is a call through a null pointer. */
static bool leave_signal(struct lbrcs_sample *sample, u64 context, struct lbrcs_frame *caller)
{
	caller->pc = context_word(sample, context, CONTEXT_IP);
	caller->sp = context_word(sample, context, LBRCS_SP);
	caller->bp = context_word(sample, context, LBRCS_BP);
	caller->callees = 0;
	caller->context = context;
	return lbrcs_is_user(caller->sp);
}

/**
 * lbrcs_rule_apply() - find the caller that a rule gives
 * @sample: the task
 * @frame: the frame
 * @rule: any rule
 * @caller: the result. Its @site is left to lbrcs_site_of().
 *
 * Return: false if the rule has no caller, a register is unknown, or the result
 * cannot be a frame.
 */
bool lbrcs_rule_apply(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		      const struct lbrcs_rule *rule, struct lbrcs_frame *caller)
{
	const unsigned int word = lbrcs_word_size(&sample->text);
	u64 cfa;

	*caller = (struct lbrcs_frame){
		.ip = frame->ip + 1, .callees = frame->callees + 1, .context = frame->context,
	};
	if (unlikely(rule->kind != LBRCS_RULE_REG && rule->kind != LBRCS_RULE_DEREF))
		return rule->kind == LBRCS_RULE_SIGNAL &&
		       leave_signal(sample, frame->sp + rule->offset, caller);

	cfa = value_of(sample, frame, rule->base);
	if (!cfa)
		return false;
	cfa += rule->offset;
	if (unlikely(rule->kind == LBRCS_RULE_DEREF)) {
		if (rule->index != LBRCS_NO_REG)
			cfa += value_of(sample, frame, rule->index) * word;
		cfa = lbrcs_stack_word(sample, cfa) + rule->addend;
	}
	if (!lbrcs_is_user(cfa) || cfa & (word - 1))
		return false;

	if (unlikely(rule->ret != LBRCS_NO_REG)) {
		caller->pc = frame->callees ? 0 : value_of(sample, frame, rule->ret);
	} else if (cfa > frame->sp || (frame->sp - cfa >= STACK_DISTANCE &&
				       (rule->base != LBRCS_SP ||
					rule->kind == LBRCS_RULE_DEREF))) {
		caller->in_hole = !read_word(sample, cfa - word, &caller->pc);
	}
	caller->sp = cfa;
	if (!lbrcs_is_user(caller->pc))
		return false;
	caller->bp = caller_bp(sample, frame, rule->saved[0], cfa);
	if (rule->saved[0] == LBRCS_SAVED_UNCHANGED && rule->kind == LBRCS_RULE_REG &&
	    rule->base == LBRCS_SP)
		lbrcs_pass_links(sample, caller, frame->sp);
	return true;
}
