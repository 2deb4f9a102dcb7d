// SPDX-License-Identifier: GPL-2.0
/* Walks from the sampled frame outwards, asking each source of frames in turn. */

#include "walk.h"

/* A program's entry point pushes no more than this before it makes its one call. */
#define ENTRY_FRAME(w)	((w)->word == 8 ? 24 : 48)
/* Most threads have less than this of their own data above their first frame. */
#define THREAD_DATA	(16 * 1024)
/*
 * A step that starts just above the reserve spends some of it, and more where code
 * is costly to read. This much extra keeps enough to follow the remaining links.
 */
#define OVERDRAFT	2000

static void start(struct lbrcs_walk *w)
{
	const struct lbrcs_sample *sample = w->sample;
	struct position *at = &w->at;
	u64 ret = sample->ret_in_register;
	struct call call;

	*at = (struct position){ .pc = sample->ip, .bp = sample->bp, .nr = 1, .interrupted = true };
	lbrcs_walk_move(w, sample->sp);
	lbrcs_walk_focus(w, at->sp);
	if (!w->far_links)
		w->far_links = lbrcs_far_links_cost(w);

	if (unlikely(sample->at_entry) &&
	    lbrcs_code_call_before(w, lbrcs_walk_word(w, at->sp), &call) == SITE_CALL) {
		ret = call.ret;
		at->sp += w->word;
	}
	if (unlikely(is_user(ret)))
		lbrcs_walk_return(w, ret, LBRCS_FROM_FP);
}

static bool at_root(struct lbrcs_walk *w)
{
	const struct position *at = &w->at;

	if (at->root || at->next < w->nr_calls || at->interrupted || !at->stack_end)
		return at->root;
	if (at->stack_end == w->sample->main_stack[1])
		return at->stack_end - at->sp <= ENTRY_FRAME(w);
	return at->stack_end - at->sp < THREAD_DATA && lbrcs_code_ends_thread(w, at->pc);
}

/* The only return address left on the main stack, at its very top, is the entry point's. */
static bool step_to_entry_point(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	struct call call;
	u64 sp = at->sp;

	if (at->stack_end != w->sample->main_stack[1] || at->stack_end - sp > NEAR_FRAME ||
	    !lbrcs_next_return(w, &sp, at->stack_end, LBRCS_PAGE_SIZE, 1ULL << 56, &call) ||
	    at->stack_end - sp > ENTRY_FRAME(w) || at->interrupted)
		return false;
	lbrcs_walk_past(w, sp - w->word);
	lbrcs_walk_return(w, call.ret, LBRCS_FROM_FP);
	return true;
}

/*
 * What a frame with no rule must leave for following links, from here or, after
 * a doubt, from the start. With no link in sight, trusted records may have more.
 */
static int reserve_for_links(const struct lbrcs_walk *w)
{
	if (w->far_links || w->at.fp_run || bp_is_above(w, w->at.bp))
		return RESERVE + (w->far_links ?: OVERDRAFT);
	return w->careful ? RESERVE : RESERVE / 2;
}

/* Asks the sources in the order of their strength. */
static bool step_out(struct lbrcs_walk *w)
{
	charge(w, COST_STEP);
	w->reserve = RESERVE;
	if (w->at.interrupted && lbrcs_signal_at_edge(w))
		return true;
	if (w->sample->has_rules && (lbrcs_take_simple_frames(w) || lbrcs_step_by_rule(w)))
		return true;
	w->chain->beyond_rules = true;
	w->reserve = reserve_for_links(w);
	if (!w->sample->has_rules && lbrcs_take_plain_frames(w))
		return true;
	if (may_search(w) && (lbrcs_step_by_prologue(w) || lbrcs_step_by_record(w)))
		return true;
	if (!may_search(w))
		return lbrcs_take_bare_links(w);
	if (w->doubt)
		return false;
	return lbrcs_step_by_size(w) || lbrcs_step_by_link(w) || lbrcs_step_by_direct_call(w) ||
	       lbrcs_step_by_any_link(w) || step_to_entry_point(w);
}

static enum lbrcs_end walk(struct lbrcs_walk *w)
{
	const struct position *at = &w->at;

	start(w);
	/* Each step adds a frame or finds the root. */
	do {
		if (at_root(w))
			return at->nr > w->chain->max ? LBRCS_END_DEPTH : LBRCS_END_ROOT;
		if (at->nr >= w->chain->max)
			return LBRCS_END_DEPTH;
	} while (w->sample->budget > 0 && step_out(w));

	if (!may_search(w))
		return LBRCS_END_BUDGET;
	if (!lbrcs_walk_focus(w, at->sp) || (w->holes && at->next < w->nr_calls))
		return LBRCS_END_UNREADABLE;
	return at->next < w->nr_calls ? LBRCS_END_STALE : LBRCS_END_EXHAUSTED;
}

/**
 * lbrcs_chain_build() - find the callers of a sample
 * @w: scratch space, in any state
 * @sample: the registers, the records and how to read memory
 * @chain: its @ips, @sites and @max say where the result goes; the rest is set
 *
 * Whatever the input, the work is bounded by @sample->budget.
 *
 * Context: Any in which @sample's functions may be called.
 */
void lbrcs_chain_build(struct lbrcs_walk *w, struct lbrcs_sample *sample,
		       struct lbrcs_chain *chain)
{
	w->sample = sample;
	w->chain = chain;
	w->reserve = RESERVE;
	w->far_links = 0;
	w->word = sample->is32 ? 4 : 8;
	w->careful = sample->careful || sample->outdated;
	w->doubt = false;
	w->holes = false;
	w->nr_entries = -1;
	w->window_base = 1;
	w->link.bp = 0;
	w->link.call.ret = 0;
	chain->ips[0] = sample->ip;
	chain->irregular = false;
	chain->beyond_rules = false;
	chain->contradicted = 0;
	w->nr_calls = min_t(unsigned int, sample->records->nr, LBRCS_MAX_RECORDS);
	w->first_decoded = w->nr_calls;

	chain->end = walk(w);
	if (unlikely(w->doubt)) {
		w->doubt = false;
		w->careful = true;
		chain->end = walk(w);
	}

	lbrcs_sizes_learn(w);
	chain->nr = min(w->at.nr, chain->max);
	chain->nr_confirmed = w->at.nr_confirmed;
	memcpy(chain->frames, w->at.frames, sizeof(chain->frames));
	/* A record may seem stale only because its slot is on a page that is out. */
	chain->stale = w->holes && !w->at.root ? 0 : w->at.stale;
}
