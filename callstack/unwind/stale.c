// SPDX-License-Identifier: GPL-2.0
/*
 * Gets past stale records. A non-local exit leaves records of calls that will
 * never return, but takes none away, so the live ones are in order among them.
 */

#include "walk.h"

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
	       find_record(w, index + 1, slot + w->word, reach(w, LBRCS_MAX_FRAME));
}

/*
 * The next record is not the frame's: looks for one further out that is. Only a
 * record that is missing from the stack proves that there are stale ones to pass.
 */
bool lbrcs_take_later_record(struct lbrcs_walk *w, u64 refused)
{
	struct position *at = &w->at;
	const unsigned int missing = refused ? lbrcs_first_missing(w) : at->next;
	u64 floor = lbrcs_closest_entry(w), slot;
	/* Its return address may be in a register for a moment. */
	bool next_fits = w->calls[at->next].span && lbrcs_record_vouched(w, at->next, floor);
	unsigned int n;

	for (n = missing + 1; n < w->nr_calls && may_search(w); n++) {
		bool fits;

		charge(w, (n - missing) * COST_RECORD / 2);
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
		slot = find_record(w, n, at->sp, reach(w, fits ? LBRCS_MAX_FRAME : NEAR_FRAME));
		if (!slot)
			continue;
		/* Were the record before it there too, this could be an outer frame's. */
		if (slot > refused && lbrcs_record_trusted(w, n, slot) &&
		    !find_record(w, n - 1, at->sp, slot) && is_followed(w, n, slot) &&
		    may_search(w))
			return lbrcs_record_take(w, n, slot);
		refused = max(refused, slot);
	}

	/* Nothing is left of them on the whole stack. */
	if (!refused && !next_fits && !w->holes && may_search(w) &&
	    reach(w, LBRCS_MAX_FRAME) == at->stack_end)
		at->stale |= ~0U << at->next;
	return false;
}
