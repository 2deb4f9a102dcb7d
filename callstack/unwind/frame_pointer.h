/* SPDX-License-Identifier: GPL-2.0 */
/* The frame pointer's rule, and when to go by it. */
#ifndef LBRCS_FRAME_POINTER_H
#define LBRCS_FRAME_POINTER_H

#include "stack_scan.h"

/* A link is the caller's %rbp and the return address, where %rbp points. */
static inline struct lbrcs_rule lbrcs_link_rule(const struct lbrcs_sample *sample)
{
	return lbrcs_make_rule(LBRCS_BP, 2 * lbrcs_word_size(&sample->text),
			       LBRCS_SAVED_BELOW_CFA | 2);
}

/* A null link ends a fiber's stack. The main stack is known to end at its top, and nowhere else. */
static inline bool lbrcs_link_ends_fiber(const struct lbrcs_sample *sample,
					 const struct lbrcs_frame *frame)
{
	return frame->linked && !frame->bp && sample->main_stack - frame->sp >= LBRCS_THREAD_STACK;
}

/* All: any context in which the sample's functions may be called. */
bool lbrcs_on_same_stack(const struct lbrcs_sample *sample, u64 sp, u64 above);
bool lbrcs_link_words(struct lbrcs_sample *sample, u64 bp, u64 *next, u64 *ret);
bool lbrcs_link_read(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		     struct lbrcs_frame *caller);
bool lbrcs_link_is_sound(struct lbrcs_scanner *scanner, const struct lbrcs_frame *frame,
			 const struct lbrcs_frame *caller);
bool lbrcs_link_is_own(struct lbrcs_scanner *scanner, const struct lbrcs_frame *frame,
		       const struct lbrcs_frame *caller);
bool lbrcs_link_seems_outer(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
			    const struct lbrcs_frame *caller);
bool lbrcs_may_own_link(struct lbrcs_sample *sample, const struct lbrcs_frame *frame);

#endif /* LBRCS_FRAME_POINTER_H */
