// SPDX-License-Identifier: GPL-2.0
/* Applies a row of an unwind table to the current frame. */

#include "walk.h"

/* In &position.saved, the place of a value that is still in a register of the interrupted code. */
#define IN_REGISTER(reg)	(1 + (reg))

#define COST_ROW		500

/* Where the current frame's value of @reg is: a stack slot, IN_REGISTER(), or 0 if unknown. */
static u64 place_of(const struct lbrcs_walk *w, enum lbrcs_reg reg)
{
	const int index = lbrcs_saved_index(reg, w->word == 4);

	/*
	 * A row that needs a scratch register across a call says that the callee leaves it
	 * alone, as the leaf helpers of cryptographic assembly do.
	 */
	if (w->at.interrupted || (index < 0 && w->at.nr == 2))
		return IN_REGISTER(reg);
	return index > 0 && w->at.saved_for == w->at.nr ? w->at.saved[index] : 0;
}

/* The current frame's value of @reg, or 0 if it is unknown. */
static u64 value_of(struct lbrcs_walk *w, enum lbrcs_reg reg)
{
	u64 place;

	if (likely(reg == LBRCS_SP))
		return w->at.sp;
	if (reg == LBRCS_BP)
		return w->at.bp;
	place = place_of(w, reg);
	if (!place || place > IN_REGISTER(LBRCS_R15))
		return lbrcs_walk_word(w, place);
	return lbrcs_interrupted_reg(w, place - IN_REGISTER(0));
}

/**
 * lbrcs_row_locate() - find the caller that a row gives
 * @w: the walk
 * @row: a row with a CFA
 * @caller: its @cfa and @ret are set
 *
 * Return: false if a register is unknown, or the result cannot be a frame.
 */
bool lbrcs_row_locate(struct lbrcs_walk *w, const struct lbrcs_rule *row, struct caller *caller)
{
	u64 cfa = value_of(w, row->base);

	if (!cfa)
		return false;
	cfa += row->offset;
	if (unlikely(row->kind == LBRCS_RULE_DEREF)) {
		if (row->index != LBRCS_NO_REG)
			cfa += value_of(w, row->index) * w->word;
		cfa = lbrcs_walk_word(w, cfa) + row->addend;
	}
	if (!is_user(cfa) || cfa & (w->word - 1))
		return false;

	caller->cfa = cfa;
	if (unlikely(row->ret != LBRCS_NO_REG)) {
		caller->ret = value_of(w, row->ret);
		return w->at.interrupted;
	}
	/* Only a CFA from another register can lie below, and then on another stack. */
	if (cfa <= w->at.sp && (row->base == LBRCS_SP || w->at.sp - cfa < NEAR_FRAME))
		return false;
	lbrcs_walk_focus(w, cfa - w->word);
	caller->ret = lbrcs_walk_word(w, cfa - w->word);
	return caller->ret;
}

/* Sets @caller->site, and returns whether it can be a return address. */
bool lbrcs_caller_plausible(struct lbrcs_walk *w, struct caller *caller)
{
	struct lbrcs_frame_rule *rule;
	struct call call;

	caller->site = SITE_CALL;
	if (!is_user(caller->ret))
		return false;
	rule = rule_at(w, caller->ret - 1);
	if (likely(rule->flags & LBRCS_RULE_ENDS_CALL))
		return true;
	caller->site = lbrcs_code_call_before(w, caller->ret, &call);
	caller->marker = call.marker;
	if (caller->site == SITE_CALL)
		rule->flags |= LBRCS_RULE_ENDS_CALL;
	/* Generated code may push a return address by hand. */
	if (is_generated(w, caller->ret - 1))
		return true;
	/* A fiber returns to the start of a function, whose page may never have been touched. */
	if (caller->site == SITE_UNREADABLE && rule->into_function == LBRCS_NO_FUNCTION &&
	    !rule_at(w, caller->ret)->into_function)
		caller->site = SITE_EXIT;
	return may_be_return(w, caller->site, caller->ret);
}

/* Where a row's @saved says that the caller's value of @reg is, in the terms of place_of(). */
static u64 saved_place(struct lbrcs_walk *w, u16 saved, enum lbrcs_reg reg, u64 cfa)
{
	const unsigned int n = saved & LBRCS_SAVED_MASK;
	const struct position *at = &w->at;

	switch (saved & ~LBRCS_SAVED_MASK) {
	case LBRCS_SAVED_UNCHANGED:
		return place_of(w, reg);
	case LBRCS_SAVED_BELOW_CFA:
		return cfa - n * w->word;
	case LBRCS_SAVED_ABOVE_SP:
		return at->sp + n * w->word;
	case LBRCS_SAVED_IN_REG:
		return n < LBRCS_REGS ? place_of(w, n) : 0;
	case LBRCS_SAVED_BELOW_BP:
		return at->bp ? at->bp - n * w->word : 0;
	}
	return 0;
}

/* Moves on to a plausible @caller, which lbrcs_row_locate() has found by @row. */
bool lbrcs_row_follow(struct lbrcs_walk *w, const struct lbrcs_rule *row,
		      const struct caller *caller)
{
	static const u8 saved_regs[2][LBRCS_SAVED_REGS] = {
		{ LBRCS_BP, LBRCS_BX, LBRCS_R12, LBRCS_R13, LBRCS_R14, LBRCS_R15 },
		{ LBRCS_BP, LBRCS_BX, LBRCS_SI, LBRCS_DI, LBRCS_R14, LBRCS_R15 },
	};
	struct position *at = &w->at;
	u64 places[LBRCS_SAVED_REGS];
	unsigned int n;

	if (unlikely(caller->site == SITE_SIGNAL))
		return lbrcs_signal_leave(w, caller->cfa - w->word, caller->marker);

	charge(w, COST_ROW);
	for (n = 0; n < LBRCS_SAVED_REGS; n++)
		places[n] = saved_place(w, row->saved[n], saved_regs[w->word == 4][n], caller->cfa);
	if (places[0] > IN_REGISTER(LBRCS_R15))
		at->bp = lbrcs_walk_word(w, places[0]);
	else if (row->saved[0] == LBRCS_SAVED_UNKNOWN || (row->saved[0] & LBRCS_SAVED_IN_REG))
		at->bp = places[0] ? lbrcs_interrupted_reg(w, places[0] - IN_REGISTER(0)) : 0;

	if (unlikely(row->base != LBRCS_SP || row->kind != LBRCS_RULE_REG))
		lbrcs_walk_move(w, caller->cfa);
	at->sp = caller->cfa;
	at->fp_run = row->base == LBRCS_BP ? at->fp_run + 1 : 0;
	at->root = caller->site == SITE_EXIT;
	lbrcs_walk_return(w, caller->ret, LBRCS_FROM_RULES);
	memcpy(at->saved, places, sizeof(places));
	at->saved_for = at->nr;
	return true;
}
