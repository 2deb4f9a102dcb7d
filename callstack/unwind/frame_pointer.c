// SPDX-License-Identifier: GPL-2.0
/*
 * In a program built with frame pointers every link must be followed. In one built
 * without, %rbp holds junk, or the link of some outer frame, which would leave a gap.
 * One link does not tell the two apart, but a run of them does.
 */

#include "frame_pointer.h"

/* Further links in a row that make a program one with frame pointers. */
#define RUN		2
/* No frame on a fiber's stack is taken to be larger. */
#define FIBER_FRAME	(1024 * 1024)

/* Whether @above lies further out on the stack that @sp is on, as far as can be told. */
bool lbrcs_on_same_stack(const struct lbrcs_sample *sample, u64 sp, u64 above)
{
	const u64 top = lbrcs_stack_top(sample, sp);

	return above - sp <= (top ? top - sp : FIBER_FRAME);
}

/* Reads the link at @bp in one go, and checks nothing of it. */
bool lbrcs_link_words(struct lbrcs_sample *sample, u64 bp, u64 *next, u64 *ret)
{
	const unsigned int size = 2 * lbrcs_word_size(&sample->text);
	u64 link[2];

	if (sample->read_stack(sample, link, bp, size) != size)
		return false;
	*next = sample->text.is32 ? (u32)link[0] : link[0];
	*ret = sample->text.is32 ? link[0] >> 32 : link[1];
	return true;
}

/* Finds the @caller that @frame's link gives. Returns false unless that is in code. */
bool lbrcs_link_read(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		     struct lbrcs_frame *caller)
{
	const struct lbrcs_rule rule = lbrcs_link_rule(sample);

	sample->text.steps--;
	if (!lbrcs_rule_apply(sample, frame, &rule, caller))
		return false;
	caller->site = lbrcs_site_of(sample, caller->pc, &caller->callee);
	return caller->site != LBRCS_SITE_NONE;
}

/* How many links lead on from @frame, up to %RUN. A null one ends a whole run. */
static unsigned int run_from(struct lbrcs_sample *sample, struct lbrcs_frame frame)
{
	struct lbrcs_frame caller;
	unsigned int n;

	for (n = 0; n < RUN && lbrcs_link_read(sample, &frame, &caller); n++)
		frame = caller;
	return frame.bp ? n : RUN;
}

static bool run_goes_on(const struct lbrcs_sample *sample, const struct lbrcs_frame *frame)
{
	return lbrcs_on_same_stack(sample, frame->sp, frame->bp);
}

/* Whether @caller, from lbrcs_link_read(), is likely to be @frame's own. */
bool lbrcs_link_is_sound(struct lbrcs_scanner *scanner, const struct lbrcs_frame *frame,
			 const struct lbrcs_frame *caller)
{
	struct lbrcs_sample *sample = scanner->sample;

	/* Runtimes link one stack to another. Below the frame on its own, a link is a dead one. */
	if (!lbrcs_on_same_stack(sample, frame->sp, caller->sp))
		return frame->site != LBRCS_SITE_UNREADABLE &&
		       !(caller->sp < frame->sp && lbrcs_stack_top(sample, frame->sp) &&
			 lbrcs_on_same_stack(sample, caller->sp, frame->sp)) &&
		       caller->bp && run_from(sample, *caller) >= (frame->linked ? 1 : RUN);
	if (frame->linked && caller->site >= LBRCS_SITE_UNREADABLE)
		return true;
	/* A search only guesses where %rbp was saved, so one link is no evidence. */
	if (frame->inexact && !run_goes_on(sample, caller))
		return false;
	/* No call precedes the first frame of a fiber, or one that a runtime has made up. */
	if (caller->site < LBRCS_SITE_UNREADABLE)
		return frame->linked || run_from(sample, *caller);
	if (sample->code_at(sample, caller->pc - 1) == LBRCS_CODE_GENERATED ||
	    ((caller->bp || lbrcs_spare_steps(sample) > 0) && run_from(sample, *caller) == RUN))
		return true;
	return lbrcs_no_return_below(scanner, frame, frame->bp);
}

/* Whether there is no doubt of that: it is one of a run, and no return address lies below it. */
bool lbrcs_link_is_own(struct lbrcs_scanner *scanner, const struct lbrcs_frame *frame,
		       const struct lbrcs_frame *caller)
{
	return caller->site == LBRCS_SITE_CALL && frame->bp - frame->sp <= LBRCS_STACK_WINDOW &&
	       (frame->linked || (caller->bp && run_from(scanner->sample, *caller) == RUN)) &&
	       lbrcs_no_return_below(scanner, frame, frame->bp);
}

/* Whether there is cause to think that it is an outer function's, from what @caller has called. */
bool lbrcs_link_seems_outer(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
			    const struct lbrcs_frame *caller)
{
	if (frame->linked && lbrcs_on_same_stack(sample, frame->sp, caller->sp) &&
	    run_goes_on(sample, caller))
		return false;
	if (caller->callee)
		return frame->pc - lbrcs_past_stub(sample, caller->callee) >= LBRCS_LARGE_FUNCTION;
	return sample->code_at(sample, frame->pc) == LBRCS_CODE_GENERATED &&
	       sample->code_at(sample, caller->pc - 1) == LBRCS_CODE_FILE;
}

/*
 * Whether the link at @frame's %rbp may be its own, by where the call in that link has led. That
 * tells the live return address below a link from dead ones of other functions.
 */
bool lbrcs_may_own_link(struct lbrcs_sample *sample, const struct lbrcs_frame *frame)
{
	struct lbrcs_frame caller;

	return !lbrcs_link_read(sample, frame, &caller) || !caller.callee ||
	       frame->pc - lbrcs_past_stub(sample, caller.callee) < LBRCS_SMALL_FUNCTION;
}
