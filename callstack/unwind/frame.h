/* SPDX-License-Identifier: GPL-2.0 */
/* A frame, and how a rule leads from it to its caller. */
#ifndef LBRCS_FRAME_H
#define LBRCS_FRAME_H

#include "code/call_site.h"
#include "sample.h"

/* Most functions are smaller than the first, and all are smaller than the second. */
#define LBRCS_SMALL_FUNCTION	4096
#define LBRCS_LARGE_FUNCTION	(256 * 1024)

/**
 * struct lbrcs_frame - one function's place on the stack
 * @pc: where it will go on
 * @sp: its stack pointer
 * @bp: its %rbp, or 0 if that is not known
 * @ip: its place in the chain. The callees' addresses come before it.
 * @callees: how many frames ago the code was interrupted, by the sample or by a signal
 * @context: where that signal has saved %rbp, or 0 for the sample
 * @callee: where the call before @pc goes, if that is direct; else 0
 * @site: what precedes @pc, if @callees is not 0
 * @linked: a frame pointer has led here
 * @inexact: a search has led here, and may have found a dead copy of @pc
 * @in_hole: @pc is 0 because its slot could not be read
 */
struct lbrcs_frame {
	u64 pc, sp, bp;
	u64 *ip;
	unsigned int callees;
	u64 context;
	u64 callee;
	enum lbrcs_site site;
	bool linked, inexact, in_hole;
};

static inline bool lbrcs_after_call(const struct lbrcs_frame *frame)
{
	return frame->callees && frame->site >= LBRCS_SITE_UNREADABLE;
}

/* An address in the frame's function. A call may be that function's last instruction. */
static inline u64 lbrcs_lookup_pc(const struct lbrcs_frame *frame)
{
	return frame->pc - lbrcs_after_call(frame);
}

/* The slot that @frame's @pc was read from. */
static inline u64 lbrcs_slot_of(const struct lbrcs_sample *sample, const struct lbrcs_frame *frame)
{
	return frame->sp - lbrcs_word_size(&sample->text);
}

/* The rule for a frame of @size bytes, of whose registers nothing is known but %rbp. */
static inline struct lbrcs_rule lbrcs_make_rule(enum lbrcs_reg base, s32 size, u16 bp)
{
	return (struct lbrcs_rule){
		.offset = size, .kind = LBRCS_RULE_REG, .base = base,
		.index = LBRCS_NO_REG, .ret = LBRCS_NO_REG,
		.saved = { bp, [1 ... LBRCS_SAVED_REGS - 1] = LBRCS_SAVED_UNKNOWN },
	};
}

/* The rule at a function's first instruction. */
static inline struct lbrcs_rule lbrcs_entry_rule(const struct lbrcs_sample *sample)
{
	return lbrcs_make_rule(LBRCS_SP, lbrcs_word_size(&sample->text), LBRCS_SAVED_UNCHANGED);
}

/* All: any context in which @sample's functions may be called. */
u64 lbrcs_stack_word(struct lbrcs_sample *sample, u64 address);
bool lbrcs_stack_is_readable(struct lbrcs_sample *sample, u64 address);
u32 lbrcs_checksum(struct lbrcs_sample *sample, const struct lbrcs_cached *entry);
enum lbrcs_site lbrcs_site_of(struct lbrcs_sample *sample, u64 ret, u64 *callee);
u64 lbrcs_past_stub(struct lbrcs_sample *sample, u64 entry);
void lbrcs_pass_links(struct lbrcs_sample *sample, struct lbrcs_frame *frame, u64 sp);
bool lbrcs_rule_apply(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		      const struct lbrcs_rule *rule, struct lbrcs_frame *caller);

#endif /* LBRCS_FRAME_H */
