// SPDX-License-Identifier: GPL-2.0
/*
 * A signal frame starts with the handler's return address, which leads to a
 * sigreturn system call: the restorer. The interrupted registers follow.
 */

#include "signal_frame.h"

/* Where %rbp is in each kind of frame. The ABI fixes that. */
#define BP_IN_FRAME		128
#define BP_IN_FRAME32		188
#define BP_IN_OLD_FRAME32	32

#define RESTORER_LENGTH		10

/* What @frame, interrupted inside a restorer, has returned to from the slot at @start. */
static enum lbrcs_site restorer_from(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
				     u64 start)
{
	u64 restorer = lbrcs_stack_word(sample, start);

	return frame->pc - restorer < RESTORER_LENGTH ? lbrcs_site_of(sample, restorer, &restorer) :
							LBRCS_SITE_NONE;
}

/* If @frame is a restorer's, sets @rule and returns the address of the signal frame; else 0. */
u64 lbrcs_signal_rule(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		      struct lbrcs_rule *rule)
{
	const bool is32 = sample->text.is32;
	u64 start = lbrcs_slot_of(sample, frame);
	enum lbrcs_site site = frame->callees ? frame->site : restorer_from(sample, frame, start);

	/* The old 32-bit restorer begins by popping one more word. */
	if (is32 && !frame->callees && site < LBRCS_SITE_SIGRETURN) {
		start -= 4;
		site = restorer_from(sample, frame, start);
	}
	if (site < LBRCS_SITE_SIGRETURN)
		return 0;
	*rule = LBRCS_EMPTY_RULE;
	rule->kind = LBRCS_RULE_SIGNAL;
	rule->offset = start - frame->sp + (site == LBRCS_SITE_SIGRETURN_OLD ? BP_IN_OLD_FRAME32 :
					    is32 ? BP_IN_FRAME32 : BP_IN_FRAME);
	return start;
}
