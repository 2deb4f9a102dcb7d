// SPDX-License-Identifier: GPL-2.0
/*
 * The common case of frame_rule.c, made quick: a run of simple rules that no
 * record disputes. It keeps a deep stack within the budget.
 */

#include "walk.h"

#define COST_SIMPLE_FRAME	160

/* Notes where the registers other than %rbp are saved. Returns false if it is not the usual way. */
static bool note_saved(struct lbrcs_walk *w, const struct lbrcs_rule *row, u64 cfa)
{
	struct position *at = &w->at;
	unsigned int n;

	if (at->saved_for != at->nr)
		memset(at->saved, 0, sizeof(at->saved));
	for (n = 1; n < LBRCS_SAVED_REGS; n++) {
		if (row->saved[n] == LBRCS_SAVED_UNCHANGED)
			continue;
		if ((row->saved[n] & ~LBRCS_SAVED_MASK) != LBRCS_SAVED_BELOW_CFA)
			return false;
		at->saved[n] = cfa - (row->saved[n] & LBRCS_SAVED_MASK) * w->word;
	}
	return true;
}

static bool is_simple(const struct lbrcs_frame_rule *rule)
{
	return has_cfa(&rule->row) && rule->flags & LBRCS_RULE_SIMPLE;
}

/*
 * Adds the caller that a simple @rule gives. A record that names it sets the flags
 * @if_named in the rule. Returns the caller's rule, or NULL if nothing was added.
 */
static __always_inline struct lbrcs_frame_rule *
take_simple_frame(struct lbrcs_walk *w, struct lbrcs_frame_rule *rule, unsigned int if_named)
{
	struct position *at = &w->at;
	/* A copy, as the next look-up may take its place in the cache. */
	const struct lbrcs_rule row = rule->row;
	const u64 cfa = (row.base == LBRCS_SP ? at->sp : at->bp) + row.offset;
	bool named;
	u64 ret;

	charge(w, COST_SIMPLE_FRAME);
	if (cfa - at->sp - 1 >= LBRCS_MAX_FRAME || cfa & (w->word - 1))
		return NULL;
	/* A large frame is not worth a window. */
	if (cfa - at->sp < WINDOW / 4)
		lbrcs_walk_focus(w, cfa - w->word);
	ret = lbrcs_walk_word(w, cfa - w->word);
	named = next_record_is_short_call(w, ret);
	if (named)
		rule->flags |= if_named;
	else if (at->next < w->nr_calls && may_search(w))
		return NULL;
	rule = rule_at(w, ret - 1);
	if (!named && !(rule->flags & LBRCS_RULE_ENDS_CALL))
		return NULL;

	at->saved_for = note_saved(w, &row, cfa) ? at->nr + 1 : 0;
	if (row.saved[0] != LBRCS_SAVED_UNCHANGED)
		at->bp = lbrcs_walk_word(w, cfa - w->word * (row.saved[0] & LBRCS_SAVED_MASK));
	at->sp = cfa;
	at->fp_run = row.base == LBRCS_BP ? at->fp_run + 1 : 0;
	if (named)
		append(w, ret, w->sample->records->from[at->next++], LBRCS_FROM_LBR);
	else
		append(w, ret, ret - 1, LBRCS_FROM_RULES);
	return rule;
}

/* Adds as many frames as are simple. Returns false if the first is not. */
bool lbrcs_take_simple_frames(struct lbrcs_walk *w)
{
	const unsigned int checked = w->sample->settled ? LBRCS_RULE_CHECKED : 0;
	const struct position *at = &w->at;
	const unsigned int first = at->nr;
	struct lbrcs_frame_rule *rule;

	if (at->interrupted || !at->exact)
		return false;
	rule = rule_at(w, inside(w));
	while (rule && at->nr < w->chain->max && w->sample->budget > 0 && is_simple(rule))
		rule = take_simple_frame(w, rule, checked);
	return at->nr != first;
}

/* Adds one frame if it is simple, from a guessed position, which proves nothing about @rule. */
bool lbrcs_try_simple_frame(struct lbrcs_walk *w, struct lbrcs_frame_rule *rule)
{
	return !w->at.interrupted && is_simple(rule) && take_simple_frame(w, rule, 0);
}
