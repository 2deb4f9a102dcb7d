// SPDX-License-Identifier: GPL-2.0
/*
 * Finds a frame's caller from the LBR: the records propose, the stack confirms.
 *
 * A non-local exit leaves records of calls that will never return, but takes
 * none away. So the live records are in order among the stale ones, and the
 * first whose return address is above the frame is the likeliest.
 */

#include "walk.h"

void lbrcs_records_decode(struct lbrcs_walk *w)
{
	const struct lbrcs_records *records = w->sample->records;
	unsigned int n;

	w->nr_calls = min_t(unsigned int, records->nr, LBRCS_MAX_RECORDS);
	for (n = 0; n < w->nr_calls; n++) {
		u64 from = records->from[n];
		struct call *call = &w->calls[n];

		if (n && from == records->from[n - 1])
			*call = call[-1];
		else if (likely(is_user(from)))
			lbrcs_code_call_at(w, from, call);
		else if ((from & LBRCS_MARKER) == LBRCS_MARKER)
			*call = (struct call){ .ret = from & ~(LBRCS_MARKER | LBRCS_MARKER_KIND),
					       .marker = from & LBRCS_MARKER_KIND };
		else
			*call = (struct call){ .marker = LBRCS_PADDING };
	}
}

static bool is_padding(const struct call *call)
{
	return !call->span && call->marker == LBRCS_PADDING;
}

/* Gives up the records before @index as stale. */
void lbrcs_records_pass(struct lbrcs_walk *w, unsigned int index)
{
	struct position *at = &w->at;

	for (; at->next < index; at->next++) {
		if (is_padding(&w->calls[at->next]))
			continue;
		at->stale |= 1U << at->next;
		w->chain->irregular = true;
	}
}

static void use_record(struct lbrcs_walk *w, unsigned int index, u64 ret)
{
	if (unlikely(index != w->at.next))
		lbrcs_records_pass(w, index);
	w->at.next = index + 1;
	append(w, ret, w->sample->records->from[index], LBRCS_FROM_LBR);
}

/* The newest padding may be about to be used; any other has had its turn. */
static void skip_padding(struct lbrcs_walk *w)
{
	struct position *at = &w->at;

	for (; at->next < w->nr_calls && unlikely(is_padding(&w->calls[at->next])); at->next++) {
		if (at->next && !at->interrupted)
			at->stale |= 1U << at->next;
	}
}

/* Adds a return address that was found otherwise, to the credit of a record that names it. */
void lbrcs_walk_return(struct lbrcs_walk *w, u64 ret, enum lbrcs_source source)
{
	unsigned int n;

	skip_padding(w);
	for (n = w->at.next; n < w->nr_calls; n++) {
		if (returns_to(&w->calls[n], ret)) {
			use_record(w, n, ret);
			return;
		}
	}
	w->budget -= n - w->at.next;
	append(w, ret, ret - 1, source);
}

static bool take(struct lbrcs_walk *w, unsigned int index, u64 slot)
{
	const struct call *call = &w->calls[index];
	struct position *at = &w->at;
	u64 ret = call->span == 1 ? call->ret : lbrcs_walk_word(w, slot);
	bool linked = slot == at->bp + w->word;

	/* Another thread may have changed the slot since it was found. */
	if (!returns_to(call, ret))
		return false;
	at->slots[at->nr % RECENT_SLOTS] = slot;
	at->exact = linked;
	at->fp_run = linked ? at->fp_run + 1 : 0;
	/* A callee that had other uses for the frame pointer may have saved it there too. */
	if (linked || (slot > at->sp && (at->bp < slot || !bp_is_above(w, at->bp))))
		at->bp = lbrcs_walk_word(w, slot - w->word);
	at->sp = slot + w->word;
	use_record(w, index, ret);
	return true;
}

static u64 find(struct lbrcs_walk *w, unsigned int index, u64 from, u64 to)
{
	return lbrcs_walk_find(w, from, to, w->calls[index].ret, w->calls[index].span);
}

/*
 * Chooses between the first copy of a return address, at @slot, and a later
 * one in the link. If this function has a link, the first is a dead one.
 */
static u64 choose_copy(struct lbrcs_walk *w, u64 slot, const struct link *link)
{
	const struct call *call = &w->calls[w->at.next];
	const bool last = w->at.next + 1 == w->nr_calls;
	u64 linked = link->bp + w->word;

	/*
	 * In a recursion the link may be the caller's, if this function has made
	 * none. The caller's frame then lies between, as large as the next one.
	 */
	if ((last || call[1].ret == call->ret) &&
	    (linked - slot == link->next - link->bp ||
	     (w->at.interrupted && slot == w->at.sp &&
	      (inside(w) - call->entry < 8 || lbrcs_code_is_return(w, w->at.pc)))))
		return slot;

	if (w->at.fp_run || (!last && link->next > link->bp &&
			     returns_to(call + 1, lbrcs_walk_word(w, link->next + w->word))))
		return linked;
	return may_hold(call->entry, inside(w)) && lbrcs_code_link_prologue(w, call->entry) ?
	       linked : slot;
}

/* The first record that is not on the stack in its turn, if all before it are taken on trust. */
unsigned int lbrcs_first_missing(struct lbrcs_walk *w)
{
	u64 slot = w->at.sp - w->word;
	unsigned int n;

	for (n = w->at.next; n < w->nr_calls; n++) {
		if (is_padding(&w->calls[n]))
			continue;
		if (!w->calls[n].span)
			return w->calls[n].ret > slot ? w->nr_calls : n;
		slot = find(w, n, slot + w->word, reach(w, slot - w->at.sp + LBRCS_MAX_FRAME));
		if (!slot)
			break;
	}
	return n;
}

static bool is_repeated(const struct lbrcs_walk *w, unsigned int first, unsigned int index)
{
	while (first < index && w->calls[first].ret != w->calls[index].ret)
		first++;
	return first < index;
}

/* A dead copy is rarely below the return address of the record after its own. */
static bool is_followed(struct lbrcs_walk *w, unsigned int index, u64 slot)
{
	return index + 1 == w->nr_calls || !w->calls[index + 1].span ||
	       find(w, index + 1, slot + w->word, reach(w, LBRCS_MAX_FRAME));
}

/*
 * The next record is not the frame's: looks for one further out that is. Only a
 * record that is missing from the stack proves that there are stale ones to pass.
 */
static bool take_later(struct lbrcs_walk *w, u64 refused)
{
	struct position *at = &w->at;
	const unsigned int missing = refused ? lbrcs_first_missing(w) : at->next;
	u64 floor = lbrcs_closest_entry(w), slot;
	/* Its return address may be in a register for a moment. */
	bool next_fits = w->calls[at->next].span && lbrcs_record_vouched(w, at->next, floor);
	unsigned int n;

	for (n = missing + 1; n < w->nr_calls && may_search(w); n++) {
		bool fits;

		if (is_repeated(w, missing + 1, n))
			continue;
		if (!w->calls[n].span) {
			if (!refused && !next_fits && lbrcs_step_by_marker(w, n))
				return true;
			continue;
		}

		fits = lbrcs_record_vouched(w, n, floor);
		if (!fits && (next_fits || refused))
			continue;
		slot = find(w, n, at->sp, reach(w, fits ? LBRCS_MAX_FRAME : NEAR_FRAME));
		if (!slot)
			continue;
		/* Were the record before it there too, this could be an outer frame's. */
		if (slot > refused && lbrcs_record_trusted(w, n, slot) &&
		    !find(w, n - 1, at->sp, slot) && is_followed(w, n, slot) && may_search(w))
			return take(w, n, slot);
		refused = max(refused, slot);
	}

	/* Nothing is left of them on the whole stack. */
	if (!refused && !next_fits && !w->holes && may_search(w) && at->stack_end &&
	    at->stack_end - at->sp <= LBRCS_MAX_FRAME)
		at->stale |= ~0U << at->next;
	return false;
}

/* The next record is not the frame's. Its return address is at @refused, or nowhere. */
static bool distrust(struct lbrcs_walk *w, u64 refused)
{
	struct link *link = lbrcs_link_load(w);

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
	return !w->sample->outdated && take_later(w, refused);
}

/* Whether the frame's function has made a link. Whatever that holds is then its caller. */
static bool link_decides(struct lbrcs_walk *w, struct link *link)
{
	const struct position *at = &w->at;
	u64 entry;

	if (!at->exact || !lbrcs_link_plausible(w, link))
		return false;
	if (at->fp_run > 1 && !find(w, at->next, at->sp, link->bp))
		return lbrcs_link_sound(w, link);

	entry = lbrcs_closest_entry(w);
	entry = max(entry, lbrcs_record_vouched(w, at->next, entry));
	if (link->call.entry)
		entry = lbrcs_entry_leads_here(w, lbrcs_code_through_stub(w, link->call.entry), entry);
	return entry && lbrcs_code_link_is_made(w, entry);
}

/* Returns false if no record gives the caller; &lbrcs_walk.doubt may then be set. */
bool lbrcs_step_by_record(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	const struct call *call;
	struct link *link;
	u64 slot, end;

	skip_padding(w);
	if (at->next == w->nr_calls)
		return false;
	call = &w->calls[at->next];
	if (unlikely(!call->span))
		return lbrcs_step_by_marker(w, at->next) || distrust(w, 0);

	end = reach(w, LBRCS_MAX_FRAME);
	link = bp_is_above(w, at->bp) ? lbrcs_link_load(w) : NULL;
	if (link && returns_to(call, link->call.ret) && !w->first_copies) {
		slot = find(w, at->next, at->sp, min(link->bp, at->sp + NEAR_FRAME));
		slot = slot ? choose_copy(w, slot, link) : link->bp + w->word;
		w->chose_link |= slot > link->bp;
		return take(w, at->next, slot);
	}
	if (link && w->careful && link_decides(w, link)) {
		w->chain->irregular = true;
		return lbrcs_link_follow(w, link);
	}

	slot = find(w, at->next, at->sp, end);
	/* The frame has lost its record, as when a runtime has made up a call. */
	if (link && slot > link->bp && lbrcs_link_leads_to(w, link, call))
		return lbrcs_link_follow(w, link);

	if (likely(slot) && (w->careful ? lbrcs_record_trusted(w, at->next, slot) :
					  !lbrcs_record_suspect(w, at->next, slot)))
		return take(w, at->next, slot);
	return distrust(w, slot);
}
