/* SPDX-License-Identifier: GPL-2.0 */
/* The common chain, made quick. */
#ifndef LBRCS_FAST_WALK_H
#define LBRCS_FAST_WALK_H

#include <linux/ptrace.h>

#include "user_memory.h"

bool lbrcs_fast_walk(struct lbrcs_view *view, const struct pt_regs *regs,
		     struct lbrcs_chain *chain);

#endif /* LBRCS_FAST_WALK_H */
