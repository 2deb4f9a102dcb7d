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

/**
 * struct trial - how far rules have led from one guess
 * @sp: the guess
 * @bp: likewise
 * @steps: the frames found
 * @confirmed: how many of the first the records named, in turn
 * @disputed: a step has gone against the records
 * @ended: no rule failed. They led to the root, to code without one, or far enough.
 * @needs_bp: a rule has used a register other than the stack pointer
 */
struct trial {
	u64 sp, bp;
	unsigned int steps, confirmed;
	bool disputed, ended, needs_bp;
};

/* Goes on while the stack pointer is below @end, and returns the last stack pointer. */
static u64 run(struct lbrcs_walk *w, struct trial *trial, u64 end)
{
	const bool irregular = w->chain->irregular;
	const struct position start = w->at;
	struct position *at = &w->at;
	struct lbrcs_row row;
	struct caller caller;
	unsigned int next;
	u64 sp;

	at->sp = trial->sp;
	at->bp = trial->bp;
	while (at->sp < end && may_search(w)) {
		row = rule_at(w, inside(w))->row;
		trial->ended = at->root || !has_cfa(&row) ||
			       (at->nr >= w->chain->max && trial->steps >= MIN_CONSISTENT_FRAMES);
		if (trial->ended)
			break;
		next = at->next;
		trial->needs_bp |= row.base != LBRCS_SP;
		if (!lbrcs_row_locate(w, &row, &caller) || !lbrcs_caller_plausible(w, &caller) ||
		    !lbrcs_row_follow(w, &row, &caller))
			break;
		trial->steps++;
		if (next < w->nr_calls && !at->root) {
			trial->disputed |= at->next == next || at->stale != start.stale;
			trial->confirmed += !trial->disputed;
		}
	}
	sp = at->sp;
	*at = start;
	w->chain->irregular = irregular;
	return sp;
}

/* Whether the rules from the current frame on find a return address at @slot. */
bool lbrcs_rules_pass_through(struct lbrcs_walk *w, u64 slot)
{
	struct trial trial = { .sp = w->at.sp, .bp = w->at.bp };

	return run(w, &trial, slot + w->word) == slot + w->word;
}

static bool is_certain(const struct trial *trial)
{
	return trial->ended && trial->steps && !trial->disputed;
}

/* The higher, the likelier; 0 if the guess is not to be used. */
static unsigned int score(const struct trial *trial)
{
	const bool far = trial->steps >= (trial->ended ? 2 : MIN_CONSISTENT_FRAMES);

	return (is_certain(trial) * 4 + (far && trial->ended) * 2 + far) * (LBRCS_MAX_RECORDS + 1) +
	       trial->confirmed;
}

/* The callee had no rule to say whether it saved the frame pointer, or where. */
static void try_copy(struct lbrcs_walk *w, u64 sp, struct trial *best)
{
	struct trial trial = { .sp = sp, .bp = w->at.bp };
	unsigned int n = 1;
	u64 bp;

	for (;;) {
		run(w, &trial, ~0ULL);
		if (score(&trial) > score(best))
			*best = trial;
		if (is_certain(best) || !trial.needs_bp)
			return;
		do {
			if (++n > 1 + MAX_PUSHED)
				return;
			bp = lbrcs_walk_word(w, sp - n * w->word);
		} while (bp == w->at.bp || !bp_is_above(w, bp));
		trial = (struct trial){ .sp = sp, .bp = bp };
	}
}

/* Makes the stack pointer of a frame that has a rule exact, if the rules bear out a guess. */
bool lbrcs_find_exact_sp(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	u64 slot = at->sp - w->word;
	struct trial best = {};
	unsigned int n;

	for (n = 0; n < MAX_COPIES && slot && !at->interrupted; n++) {
		try_copy(w, slot + w->word, &best);
		if (is_certain(&best))
			break;
		slot = lbrcs_walk_find(w, slot + w->word, reach(w, LBRCS_MAX_FRAME / 4), at->pc, 1);
	}
	if (!score(&best))
		return false;

	if (at->next && at->crossed & 1U << (at->next - 1) &&
	    w->crossed[at->next - 1].cfa == at->sp)
		w->crossed[at->next - 1].cfa = best.sp;
	at->sp = best.sp;
	at->bp = best.bp;
	at->exact = true;
	return true;
}
