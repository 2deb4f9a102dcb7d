// SPDX-License-Identifier: GPL-2.0
/* Searches the stack for words that follow a call instruction. */

#include "walk.h"

/* Finds the next return address in [*@slot, @end) and in the range, and moves past it. */
bool lbrcs_next_return(struct lbrcs_walk *w, u64 *slot, u64 end, u64 low, u64 span,
		       struct call *call)
{
	u64 found;

	while ((found = lbrcs_walk_find(w, *slot, end, low, span))) {
		*slot = found + w->word;
		if (lbrcs_code_call_before(w, lbrcs_walk_word(w, found), call) == SITE_CALL)
			return true;
	}
	return false;
}

/* Whether a return address in the range lies between the current frame's start and @end. */
bool lbrcs_gap_has_return(struct lbrcs_walk *w, u64 end, u64 low, u64 span)
{
	u64 slot = w->at.sp;
	struct call call;

	return lbrcs_next_return(w, &slot, end, low, span, &call);
}
