// SPDX-License-Identifier: GPL-2.0
/*
 * Follows rules from a guessed position to see how far they lead, and goes back.
 *
 * A rule needs the frame's true stack pointer. After a frame that was found by
 * searching for its return address, that is in doubt: the copy found may be a
 * dead one. So each copy is tried in turn. In a recursion the rules lead to the
 * root from a dead copy too, so a copy that the records bear out comes first.
 */

#include "walk.h"

#define MAX_COPIES	4
/* Accept a guessed SP once this many frames unwind from it. */
#define MIN_CONSISTENT_FRAMES	16
/* How many registers a function may push below its return address. */
#define MAX_PUSHED	6
#define COST_TRIAL_STEP	60

/* One step of a trial that started at @start_pc. */
static bool try_rule(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule,
		     struct trial *trial, u64 start_pc)
{
	struct caller caller;

	if (!lbrcs_row_locate(w, &rule->row, &caller) || !lbrcs_caller_plausible(w, &caller))
		return false;
	if (!trial->steps && w->at.next == w->nr_calls && rule->into_function != LBRCS_NO_FUNCTION)
		trial->suspect = lbrcs_calls_elsewhere(w, caller.ret,
						       inside(w) - rule->into_function);
	/* In a recursion, the next copy is an outer frame's and no better. */
	trial->suspect &= caller.ret != start_pc;
	return lbrcs_row_follow(w, &rule->row, &caller);
}

/* Starts from @trial's @sp and @bp. Its other fields are zero. */
void lbrcs_trial_run(struct lbrcs_walk *w, struct trial *trial)
{
	const bool irregular = w->chain->irregular;
	const struct position start = w->at;
	struct position *at = &w->at;
	struct lbrcs_frame_rule rule;
	unsigned int next;

	at->sp = trial->sp;
	at->bp = trial->bp;
	while (may_search(w)) {
		charge(w, COST_TRIAL_STEP);
		rule = *rule_at(w, inside(w));
		trial->ran_out = at->root || !has_cfa(&rule.row);
		trial->ended = trial->ran_out || trial->steps >= MIN_CONSISTENT_FRAMES ||
			       (rule.flags & LBRCS_RULE_DISPUTED && lbrcs_size_is_contradicted(w));
		if (trial->ended)
			break;
		next = at->next;
		trial->needs_bp |= rule.row.base != LBRCS_SP;
		if (!(trial->steps && !trial->suspect && lbrcs_try_simple_frame(w, &rule)) &&
		    !try_rule(w, &rule, trial, start.pc))
			break;
		trial->steps++;
		if (next < w->nr_calls && !at->root) {
			trial->disputed |= at->next == next || at->stale != start.stale;
			trial->confirmed += !trial->disputed;
		} else if (trial->steps == 1 && at->pc == start.pc) {
			/* Likelier a second copy than one call that leads to two functions. */
			trial->disputed = true;
		}
	}
	trial->last_sp = at->sp;
	*at = start;
	w->chain->irregular = irregular;
}

static bool is_certain(const struct trial *trial)
{
	return trial->ended && trial->steps && !trial->disputed;
}

/* The higher, the likelier; 0 if the guess is not to be used. */
static unsigned int score(const struct trial *trial)
{
	const bool far = trial->steps >= (trial->ended ? 2 : MIN_CONSISTENT_FRAMES);

	if (is_certain(trial))
		return ~0U - trial->suspect;
	return trial->confirmed * 2 + far;
}

/* The callee whose CFA is @cfa had no rule to say whether it saved the frame pointer, or where. */
static void try_copy(struct lbrcs_walk *w, u64 sp, u64 cfa, struct trial *best)
{
	struct trial trial = { .sp = sp, .bp = w->at.bp };
	unsigned int n = 1;
	u64 bp;

	for (;;) {
		lbrcs_trial_run(w, &trial);
		if (score(&trial) > score(best))
			*best = trial;
		if (is_certain(&trial) || !trial.needs_bp)
			return;
		do {
			if (++n > 1 + MAX_PUSHED)
				return;
			bp = lbrcs_walk_word(w, cfa - n * w->word);
		} while (bp == w->at.bp || !bp_is_above(w, bp));
		trial = (struct trial){ .sp = sp, .bp = bp };
	}
}

/* Tries the copies of the current frame's address, from the one it was found by. */
static void try_copies(struct lbrcs_walk *w, struct trial *best)
{
	u64 slot = w->at.sp - w->word, end;
	unsigned int n;

	for (n = 0; n < MAX_COPIES && slot && !w->at.interrupted; n++) {
		try_copy(w, slot + w->word, slot + w->word, best);
		/* Rules that fail only further out are no reason to take an outer frame's copy. */
		if (!best->suspect && !best->disputed &&
		    (is_certain(best) || best->steps >= MIN_CONSISTENT_FRAMES / 4))
			break;
		end = reach(w, is_certain(best) ? NEAR_FRAME : LBRCS_MAX_FRAME / 4);
		slot = lbrcs_walk_find(w, slot + w->word, end, w->at.pc, 1);
	}
}

/* Makes the stack pointer of a frame that has a rule exact, if the rules bear out a guess. */
bool lbrcs_find_exact_sp(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	struct trial best = {};

	try_copies(w, &best);
	if (!score(&best))
		return false;

	if (at->next && at->crossed & 1U << (at->next - 1) &&
	    w->crossed[at->next - 1].cfa == at->sp)
		w->crossed[at->next - 1].cfa = best.sp;
	at->sp = best.sp;
	at->bp = best.bp;
	at->exact = true;
	at->guessed_cfa = best.needs_bp ? 0 : best.sp;
	at->guessed_bp = best.bp;
	return true;
}

/* The current frame's rule needs %rbp, which no trial may have come far enough to test. */
void lbrcs_find_bp(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	struct trial best = {};

	if (!at->guessed_cfa || at->bp != at->guessed_bp)
		return;
	try_copy(w, at->sp, at->guessed_cfa, &best);
	at->guessed_cfa = 0;
	if (score(&best))
		at->bp = best.bp;
}
