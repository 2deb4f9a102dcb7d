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
 * The link holds the record's return address. In a recursion it may be the
 * caller's link, if this function has not set the frame pointer. The caller's
 * frame is then as large as the one above it, which tells where to look.
 */
static u64 slot_by_link(struct lbrcs_walk *w, const struct call *call, const struct link *link)
{
	u64 slot = link->bp + w->word, size = link->next - link->bp;

	if (size && size <= slot - w->at.sp && returns_to(call, lbrcs_walk_word(w, slot - size)))
		return slot - size;
	return slot;
}

/* The next record is not the frame's: looks for one further out that is. */
static bool take_later(struct lbrcs_walk *w, u64 refused)
{
	struct position *at = &w->at;
	u64 floor = lbrcs_closest_entry(w), slot;
	/* Its return address may be in a register for a moment. */
	bool next_fits = w->calls[at->next].span && lbrcs_record_vouched(w, at->next, floor);
	unsigned int n, earlier;

	for (n = at->next + 1; n < w->nr_calls && w->budget > 0; n++) {
		const struct call *call = &w->calls[n];
		bool fits;

		for (earlier = at->next; earlier < n; earlier++) {
			if (w->calls[earlier].ret == call->ret)
				break;
		}
		if (earlier < n)
			continue;
		if (!call->span) {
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
		    (w->calls[n - 1].ret == call->ret || !find(w, n - 1, at->sp, slot)))
			return take(w, n, slot);
		refused = max(refused, slot);
	}

	/* Nothing is left of them on the whole stack. */
	if (!refused && !next_fits && !w->holes && w->budget > 0 && at->stack_end &&
	    at->stack_end - at->sp <= LBRCS_MAX_FRAME)
		at->stale |= ~0U << at->next;
	return false;
}

/* The link comes before the record's return address, if that is there at all. */
static bool link_outranks(struct lbrcs_walk *w, struct link *link, unsigned int index)
{
	u64 pc = inside(w);

	if (!lbrcs_link_sound(w, link))
		return false;
	return may_hold(link->call.entry, pc) || !may_hold(w->calls[index].entry, pc) ||
	       !find(w, index, link->bp, reach(w, NEAR_FRAME));
}

static bool distrust(struct lbrcs_walk *w, u64 refused)
{
	if (!refused)
		w->chain->irregular = true;
	if (w->careful)
		return take_later(w, refused);
	w->doubt = true;
	return false;
}

/* Returns false if no record gives the caller; &lbrcs_walk.doubt may then be set. */
bool lbrcs_step_by_record(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	u64 from = at->sp, end, slot = 0;
	const struct call *call;
	struct link *link;

	skip_padding(w);
	if (at->next == w->nr_calls)
		return false;
	call = &w->calls[at->next];
	if (unlikely(!call->span))
		return lbrcs_step_by_marker(w, at->next) || distrust(w, 0);

	end = reach(w, LBRCS_MAX_FRAME);
	link = bp_is_above(w, at->bp) ? lbrcs_link_load(w) : NULL;
	if (link) {
		if (returns_to(call, link->call.ret))
			return take(w, at->next, slot_by_link(w, call, link));
		from = min(link->bp + w->word, end);
		slot = find(w, at->next, at->sp, from);
		if (!slot && link_outranks(w, link, at->next)) {
			w->chain->irregular = true;
			w->doubt = !w->careful;
			return w->careful && lbrcs_link_follow(w, link);
		}
	}
	if (!slot)
		slot = find(w, at->next, from, end);

	if (likely(slot) && (w->careful ? lbrcs_record_trusted(w, at->next, slot) :
					  !lbrcs_record_suspect(w, at->next, slot)))
		return take(w, at->next, slot);
	if (w->budget <= 0)
		return false;
	/* A stale record's dead copy lies inside the frame that a sound link closes. */
	if (slot && w->careful && link && link->bp > slot && lbrcs_link_sound(w, link))
		return lbrcs_link_follow(w, link);
	return distrust(w, slot);
}
