// SPDX-License-Identifier: GPL-2.0
/*
 * Finds a frame's caller from its rule, and checks that against the LBR.
 *
 * When the two disagree, either the rule is wrong or the record is stale. The
 * record wins only if it is confirmed: its call leads to this very function,
 * its return address is on the stack, and the rule's caller has no such claim.
 */

#include "walk.h"

/* Whether a record after the next one names @ret, and which. */
static unsigned int later_record(const struct lbrcs_walk *w, u64 ret)
{
	unsigned int n;

	for (n = w->at.next + 1; n < w->nr_calls; n++) {
		if (returns_to(&w->calls[n], ret))
			return n;
	}
	return 0;
}

/* Whether a rule's plausible @caller stands against the next record, which is at @slot. */
static bool caller_stands(struct lbrcs_walk *w, const struct caller *caller, bool checked,
			  u64 function, u64 slot)
{
	const unsigned int later = later_record(w, caller->ret);
	const bool above = slot >= caller->cfa;
	struct call call;
	u64 callee;

	if (lbrcs_code_call_before(w, caller->ret, &call) != SITE_CALL)
		return true;
	callee = callee_of(w, &call);
	if (lbrcs_entry_leads_here(w, callee, function))
		return true;
	if (later)
		return above || lbrcs_record_vouched(w, later, function);
	if (!above)
		return checked && !callee;
	/* In a recursion, a stale record may name an outer frame that is live. */
	return (checked || !callee || slot - caller->cfa > NEAR_FRAME) &&
	       lbrcs_rules_pass_through(w, slot);
}

/* The slot of the next record, if that is confirmed against @rule's @caller; else 0. */
static u64 overruling_slot(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule,
			   const struct caller *caller, bool plausible)
{
	const unsigned int next = w->at.next;
	u64 function = inside(w) - rule->into_function, slot;

	if (!w->calls[next].span || !may_search(w))
		return 0;
	if (rule->into_function == LBRCS_NO_FUNCTION)
		function = lbrcs_closest_entry(w);
	if (!lbrcs_record_vouched(w, next, function))
		return 0;
	slot = find_record(w, next, w->at.sp, reach(w, LBRCS_MAX_FRAME));
	if (!slot || (plausible && caller_stands(w, caller, rule->checked, function, slot)))
		return 0;
	return may_search(w) ? slot : 0;
}

/* The next record does not name the rule's @caller. */
static noinline bool settle_dispute(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule,
				    struct caller *caller)
{
	const bool plausible = lbrcs_caller_plausible(w, caller);
	u64 slot;

	if (w->sample->outdated)
		return false;
	slot = overruling_slot(w, rule, caller, plausible);
	if (!slot)
		return plausible && lbrcs_row_follow(w, &rule->row, caller);
	/* A rule that a record has borne out was more likely given a wrong stack pointer. */
	if (!rule->checked)
		lbrcs_size_contradict(w);
	return lbrcs_record_take(w, w->at.next, slot);
}

static bool is_usable(struct lbrcs_walk *w, const struct lbrcs_frame_rule *rule)
{
	if (likely(rule->checked))
		return true;
	if (rule->requested && !w->chain->miss) {
		w->chain->miss = inside(w);
		w->chain->miss_sp = w->at.sp;
	}
	return rule->row.kind != LBRCS_ROW_NONE && !lbrcs_size_is_contradicted(w);
}

/* Adds a frame, or finds that the current one is the root. */
bool lbrcs_step_by_rule(struct lbrcs_walk *w)
{
	/* A copy, as the next look-up may take its place in the cache. */
	const struct lbrcs_frame_rule rule = *rule_at(w, inside(w));
	struct position *at = &w->at;
	struct caller caller;

	if (!is_usable(w, &rule))
		return false;
	if (unlikely(rule.row.kind == LBRCS_ROW_ROOT)) {
		at->root = true;
		lbrcs_records_ready(w);
		lbrcs_records_pass(w, w->nr_calls);
		return true;
	}
	if ((!at->exact && !lbrcs_find_exact_sp(w)) || !lbrcs_row_locate(w, &rule.row, &caller))
		return false;

	if (lbrcs_next_record_names(w, caller.ret)) {
		if (!rule.checked && w->sample->settled)
			rule_at(w, inside(w))->checked = true;
		caller.site = SITE_CALL;
	} else if (at->next < w->nr_calls) {
		return settle_dispute(w, &rule, &caller);
	} else if (!lbrcs_caller_plausible(w, &caller)) {
		return false;
	}
	return lbrcs_row_follow(w, &rule.row, &caller);
}
