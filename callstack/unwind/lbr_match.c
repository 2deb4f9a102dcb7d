// SPDX-License-Identifier: GPL-2.0
/* Finds a frame's caller from the next record: the LBR proposes, the stack confirms. */

#include "walk.h"

/*
 * Chooses between the first copy of a return address, at @slot, and a later
 * one in the link. In a run of links, the first is a dead one.
 */
static u64 choose_copy(struct lbrcs_walk *w, u64 slot, const struct fp_frame *link)
{
	const struct call *call = &w->calls[w->at.next];
	const bool last = w->at.next + 1 == w->nr_calls;
	u64 linked = link->bp + w->word;

	if (!last)
		lbrcs_record_decode(w, w->at.next + 1);
	/*
	 * In a recursion the link may be the caller's, if this function has made
	 * none. The caller's frame then lies between, as large as the next one.
	 */
	if ((last || call[1].ret == call->ret) &&
	    (linked - slot == link->next - link->bp ||
	     (w->at.interrupted && slot == w->at.sp &&
	      (inside(w) - call->entry < 8 || lbrcs_code_is_return(w, w->at.pc)))))
		return slot;
	return w->at.fp_run ? linked : slot;
}

/* The next record is not the frame's. Its return address is at @refused, or nowhere. */
static bool distrust(struct lbrcs_walk *w, u64 refused)
{
	struct fp_frame *link = lbrcs_link_load(w);

	if (!may_search(w))
		return false;
	if (!refused)
		w->chain->irregular = true;
	if (!w->careful) {
		w->doubt = true;
		return false;
	}
	if (link && w->at.fp_run && lbrcs_link_sound(w, link))
		return lbrcs_link_follow(w, link);
	return !w->sample->outdated && lbrcs_take_later_record(w, refused);
}

/* Whether the frame's function has made a link. Whatever that holds is then its caller. */
static bool link_decides(struct lbrcs_walk *w, struct fp_frame *link)
{
	u64 entry;

	if (!w->at.exact || !lbrcs_link_plausible(w, link))
		return false;
	entry = lbrcs_closest_entry(w);
	entry = max(entry, lbrcs_record_vouched(w, w->at.next, entry));
	if (callee_of(w, &link->call))
		entry = lbrcs_entry_leads_here(w, callee_of(w, &link->call), entry);
	return entry && lbrcs_code_link_is_made(w, entry);
}

/*
 * The link lies below the next record's return address. If it is live, the frame has no
 * record: a runtime has made up its call, or a return without a call has removed it.
 */
static bool step_by_closer_link(struct lbrcs_walk *w, struct fp_frame *link)
{
	const bool generated = is_generated(w, inside(w));

	/* A guessed frame pointer must lead to a generated caller that has a link too. */
	if (!w->at.exact)
		return generated && is_generated(w, link->call.ret - 1) && link->next > link->bp &&
		       bp_is_above(w, link->next) && lbrcs_step_by_any_link(w);
	if (generated || !lbrcs_link_plausible(w, link))
		return lbrcs_step_by_any_link(w);
	/* Past a frame that had no link, the frame pointer may lead to a dead one. */
	return w->at.fp_run + 1 >= w->at.nr && link_decides(w, link) && lbrcs_link_follow(w, link);
}

/* Returns false if no record gives the caller; &lbrcs_walk.doubt may then be set. */
bool lbrcs_step_by_record(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	const struct call *call;
	struct fp_frame *link;
	u64 slot;

	charge(w, COST_SOURCE);
	if (w->careful || (at->next < w->nr_calls && !lbrcs_record_decode(w, at->next)->span))
		lbrcs_records_ready(w);
	if (at->next == w->nr_calls)
		return false;
	call = &w->calls[at->next];
	if (unlikely(!call->span))
		return lbrcs_step_by_marker(w, at->next) || distrust(w, 0);

	link = bp_is_above(w, at->bp) ? lbrcs_link_load(w) : NULL;
	/* The link is the caller's then, and so is the record if a jump led here. */
	if (link && is_at_edge(w) && lbrcs_step_without_frame(w))
		return true;
	if (link && returns_to(call, link->call.ret)) {
		slot = find_record(w, at->next, at->sp, min(link->bp, at->sp + NEAR_FRAME));
		slot = slot ? choose_copy(w, slot, link) : link->bp + w->word;
		return lbrcs_record_take(w, at->next, slot);
	}
	/* The main stack seldom holds fibers, so only a careful walk checks there. */
	if (link && !at->fiber_end && (w->careful || at->stack_end != w->sample->main_stack[1]))
		at->fiber_end = lbrcs_links_fiber_end(w);
	if (link && w->careful && link_decides(w, link)) {
		w->chain->irregular = true;
		return lbrcs_link_follow(w, link);
	}

	slot = find_record(w, at->next, at->sp, reach(w, LBRCS_MAX_FRAME));
	if (link && slot > link->bp && step_by_closer_link(w, link)) {
		/* Its return will remove a true record, as others may have done already. */
		w->chain->irregular = true;
		w->careful = true;
		return true;
	}

	if (likely(slot) && (!w->careful || lbrcs_record_trusted(w, at->next, slot)))
		return lbrcs_record_take(w, at->next, slot);
	return distrust(w, slot);
}
