// SPDX-License-Identifier: GPL-2.0
/*
 * Finds a frame's caller from the helper's rules.
 *
 * A rule needs the frame's true stack pointer. After a search that is in
 * doubt, as the copy found may be a dead one. Rules are then tried from each
 * copy in turn, and count only if they lead all the way out. In a recursion they
 * do so from a dead copy too, so a copy that the records bear out comes first.
 */

#include "walk.h"

#define MAX_COPIES	4
/* Accept a guessed SP once this many frames unwind from it. */
#define MIN_CONSISTENT_FRAMES	16
/* How many registers a function may push below its return address. */
#define MAX_PUSHED	6

/**
 * struct trial - of the copies of one return address
 * @strict: a step that goes against the records fails a try
 * @disputed: one has failed so
 * @open: one has come to code without a rule. Its copy may be the live one, and
 *	those above it an outer frame's.
 */
struct trial {
	bool strict, disputed, open;
};

static bool is_useful(const struct lbrcs_row *row)
{
	return row && row->base != LBRCS_BASE_NONE;
}

static const struct lbrcs_row *rule_here(struct lbrcs_walk *w)
{
	w->budget -= LBRCS_COST_READ;
	return w->sample->rule(w->sample, inside(w));
}

static void note_miss(struct lbrcs_walk *w)
{
	if (w->chain->miss)
		return;
	w->chain->miss = inside(w);
	w->chain->miss_sp = w->at.sp;
}

/* The stack pointer may be junk, and so may the rule. */
static bool is_return(struct lbrcs_walk *w, u64 ret)
{
	struct call call;

	lbrcs_records_ready(w);
	if (w->at.next < w->nr_calls && returns_to(&w->calls[w->at.next], ret))
		return true;
	return may_be_return(w, lbrcs_code_call_before(w, ret, &call), ret);
}

static bool apply(struct lbrcs_walk *w, const struct lbrcs_row *row)
{
	struct position *at = &w->at;
	u64 cfa, ret;

	if (row->base == LBRCS_BASE_ROOT) {
		at->root = true;
		lbrcs_records_ready(w);
		lbrcs_records_pass(w, w->nr_calls);
		return true;
	}
	if (row->base != LBRCS_BASE_SP && (row->base != LBRCS_BASE_BP || !bp_is_above(w, at->bp)))
		return false;

	cfa = (row->base == LBRCS_BASE_SP ? at->sp : at->bp) + row->cfa_offset;
	if (cfa < at->sp + w->word || cfa & (w->word - 1))
		return false;
	lbrcs_walk_focus(w, cfa - w->word);
	ret = lbrcs_walk_word(w, cfa - w->word);
	if (!is_return(w, ret))
		return false;

	at->fp_run = row->base == LBRCS_BASE_BP ? at->fp_run + 1 : 0;
	if (row->bp_slot == LBRCS_BP_UNKNOWN)
		at->bp = 0;
	else if (row->bp_slot != LBRCS_BP_UNCHANGED)
		at->bp = lbrcs_walk_word(w, cfa - row->bp_slot * w->word);
	at->sp = cfa;
	lbrcs_walk_return(w, ret, LBRCS_FROM_RULES);
	return true;
}

/* One step from a frame whose stack pointer is taken to be right. */
static bool step(struct lbrcs_walk *w, bool certain)
{
	const struct lbrcs_row *row = rule_here(w);
	enum site site = SITE_CALL;
	struct call call;

	if (likely(is_useful(row)))
		return apply(w, row);
	if (!w->at.interrupted)
		site = lbrcs_code_call_before(w, w->at.pc, &call);
	if (site == SITE_SIGNAL)
		return lbrcs_signal_leave(w, w->at.sp - w->word, call.marker);
	if (site == SITE_EXIT) {
		w->at.root = true;
		return true;
	}
	if (!row && (certain || site == SITE_CALL))
		note_miss(w);
	return false;
}

/* Whether the last step has gone against the records, of which @next was due. */
static bool is_disputed(const struct lbrcs_walk *w, unsigned int next, u32 stale)
{
	const struct position *at = &w->at;

	return next < w->nr_calls && !at->root && (at->next == next || at->stale != stale);
}

static bool try_from(struct lbrcs_walk *w, u64 sp, u64 bp, struct trial *trial)
{
	const bool irregular = w->chain->irregular;
	const struct position start = w->at;
	struct position *at = &w->at;
	unsigned int next;

	at->sp = sp;
	at->bp = bp;
	for (next = at->next; w->budget > 0 && step(w, false); next = at->next) {
		if (trial->strict && is_disputed(w, next, start.stale)) {
			trial->disputed = true;
			goto undo;
		}
		if (at->root ||
		    (at->nr >= w->chain->max && at->nr >= start.nr + MIN_CONSISTENT_FRAMES))
			return true;
	}
	trial->open |= !is_useful(rule_here(w));
	/* The frames that were passed have rules, and would only lead here again. */
	if (at->nr > start.nr + 1 && at->stack_end == start.stack_end)
		w->rule_barrier = max(w->rule_barrier, at->sp);
undo:
	*at = start;
	w->chain->irregular = irregular;
	return false;
}

/* The callee had no rule to say whether it saved the frame pointer, or where. */
static bool try_copy(struct lbrcs_walk *w, u64 sp, struct trial *trial)
{
	const u64 bp = w->at.bp;
	unsigned int n;

	if (try_from(w, sp, bp, trial))
		return true;
	for (n = 2; n < 2 + MAX_PUSHED; n++) {
		u64 saved = lbrcs_walk_word(w, sp - n * w->word);

		if (saved != bp && bp_is_above(w, saved) && try_from(w, sp, saved, trial))
			return true;
	}
	return false;
}

static bool try_copies(struct lbrcs_walk *w, struct trial *trial)
{
	u64 slot = w->at.sp - w->word;
	unsigned int n;

	for (n = 0; n < MAX_COPIES && slot; n++) {
		if (try_copy(w, slot + w->word, trial))
			return true;
		if (trial->open)
			break;
		slot = lbrcs_walk_find(w, slot + w->word, reach(w, LBRCS_MAX_FRAME / 4),
				       w->at.pc, 1);
	}
	return false;
}

/* Adds one frame or many, or finds that the current one is the root. */
bool lbrcs_step_by_rule(struct lbrcs_walk *w)
{
	struct trial trial = { .strict = true };
	struct position *at = &w->at;
	const struct lbrcs_row *row;

	if (at->exact)
		return step(w, true);

	row = rule_here(w);
	if (!row)
		note_miss(w);
	if (!is_useful(row) || (at->sp < w->rule_barrier && at->next < w->nr_calls))
		return false;
	if (try_copies(w, &trial))
		return true;
	trial.strict = false;
	return trial.disputed && !trial.open && try_copies(w, &trial);
}
