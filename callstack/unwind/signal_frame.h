/* SPDX-License-Identifier: GPL-2.0 */
/* The rule of the frame that the kernel builds for a signal handler. */
#ifndef LBRCS_SIGNAL_FRAME_H
#define LBRCS_SIGNAL_FRAME_H

#include "frame.h"

u64 lbrcs_signal_rule(struct lbrcs_sample *sample, const struct lbrcs_frame *frame,
		      struct lbrcs_rule *rule);

#endif /* LBRCS_SIGNAL_FRAME_H */
