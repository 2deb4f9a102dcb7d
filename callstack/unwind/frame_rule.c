// SPDX-License-Identifier: GPL-2.0
/*
 * Finds a frame's caller from its rule, and checks that against the LBR.
 *
 * When the two disagree, the rule is wrong, the record is stale, or the frame has
 * no record. The record wins only if it is confirmed: it is on this stack, as are
 * all the records after it, and its call fits this function better than the call
 * that the rule has found.
 */

#include "walk.h"

/* Whether the next record, at @slot, is a better caller than the rule's, which returns to @ret. */
static bool record_is_better(struct lbrcs_walk *w, u64 function, u64 slot, u64 ret)
{
	const bool vouched = lbrcs_record_vouched(w, w->at.next, function);
	struct trial trial = { .sp = w->at.sp, .bp = w->at.bp };

	lbrcs_trial_run(w, &trial);
	/* It may be another fiber's, even if both lie within the thread's own stack. */
	if (trial.ended && trial.last_sp <= slot &&
	    (!w->at.stack_end || (trial.ran_out && !lbrcs_calls_elsewhere(w, ret, function))))
		return false;
	/* Where records go stale, one of a recursion may name an outer frame that is live. */
	if (w->careful || w->chain->irregular)
		return vouched && (!trial.ended || (slot - w->at.sp <= NEAR_FRAME &&
						    lbrcs_calls_elsewhere(w, ret, function)));
	return vouched || !trial.ended || lbrcs_calls_elsewhere(w, ret, function);
}

/* The slot of the next record, if that is confirmed against @rule, which gave @ret; else 0. */
static u64 overruling_slot(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule, u64 ret)
{
	u64 function = inside(w) - rule->into_function, slot;

	if (!may_search(w) || !w->calls[w->at.next].span || lbrcs_first_missing(w) != w->nr_calls)
		return 0;
	if (rule->into_function == LBRCS_NO_FUNCTION)
		function = lbrcs_closest_entry(w);
	slot = find_record(w, w->at.next, w->at.sp, reach(w, LBRCS_MAX_FRAME));
	return slot && record_is_better(w, function, slot, ret) && may_search(w) ? slot : 0;
}

/* The next record does not name the rule's @caller. */
static noinline bool settle_dispute(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule,
				    struct caller *caller)
{
	bool plausible;
	u64 slot = 0;
	int withheld;

	if (w->sample->outdated)
		return false;
	plausible = lbrcs_caller_plausible(w, caller);
	/* longjmp() describes the frame that it is about to land in. */
	if (rule->row.ret == LBRCS_NO_REG) {
		withheld = withhold(w, plausible && rule->flags & LBRCS_RULE_CHECKED ?
				       w->sample->budget / 4 : LBRCS_BUDGET);
		slot = overruling_slot(w, rule, caller->ret);
		w->sample->budget += withheld;
	}
	if (!slot)
		return plausible && lbrcs_row_follow(w, &rule->row, caller);
	w->chain->beyond_rules = true;
	/*
	 * This rule may have been given a wrong stack pointer. The callee's may have found
	 * a copy of its return address that an exception's unwinder has made, or a dead one.
	 * The live one then lies below @slot, by the size that this rule gives its frame.
	 */
	if (w->at.interrupted ||
	    (!w->at.stale && lbrcs_walk_word(w, slot - (caller->cfa - w->at.sp)) != w->at.pc))
		lbrcs_size_contradict(w);
	return lbrcs_record_take(w, w->at.next, slot);
}

static bool is_usable(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule)
{
	if (likely(rule->flags & LBRCS_RULE_CHECKED))
		return true;
	return rule->row.kind != LBRCS_RULE_NONE &&
	       !(rule->flags & LBRCS_RULE_DISPUTED && lbrcs_size_is_contradicted(w));
}

/* Adds a frame, or finds that the current one is the root. */
bool lbrcs_step_by_rule(struct lbrcs_walk *w)
{
	/* A copy, as the next look-up may take its place in the cache. */
	const struct lbrcs_frame_rule rule = *rule_at(w, inside(w));
	struct position *at = &w->at;
	struct caller caller;

	charge(w, COST_SOURCE);
	if (!is_usable(w, &rule))
		return false;
	if (unlikely(rule.row.kind == LBRCS_RULE_ROOT)) {
		at->root = true;
		lbrcs_records_ready(w);
		lbrcs_records_pass(w, w->nr_calls);
		return true;
	}
	if (!at->exact && !lbrcs_find_exact_sp(w))
		return false;
	if (rule.row.base == LBRCS_BP)
		lbrcs_find_bp(w);
	if (!lbrcs_row_locate(w, &rule.row, &caller))
		return false;

	if (lbrcs_next_record_names(w, caller.ret)) {
		if (!(rule.flags & (LBRCS_RULE_CHECKED | LBRCS_RULE_DISPUTED)) &&
		    w->sample->settled)
			rule_at(w, inside(w))->flags |= LBRCS_RULE_CHECKED;
		caller.site = SITE_CALL;
	} else if (at->next < w->nr_calls) {
		return settle_dispute(w, &rule, &caller);
	} else if (!lbrcs_caller_plausible(w, &caller)) {
		return false;
	}
	return lbrcs_row_follow(w, &rule.row, &caller);
}
