/* SPDX-License-Identifier: GPL-2.0 */
/* Hides what uprobes do to a task's stack and calls. */
#ifndef LBRCS_UPROBES_H
#define LBRCS_UPROBES_H

#include <linux/sched.h>

#include "unwind/chain.h"

#ifdef CONFIG_UPROBES
static inline bool lbrcs_has_hit_uprobe(void)
{
	return current->utask;
}

bool lbrcs_allow_for_uprobes(struct lbrcs_sample *sample, struct lbrcs_records *records);
#else
static inline bool lbrcs_has_hit_uprobe(void)
{
	return false;
}

static inline bool lbrcs_allow_for_uprobes(struct lbrcs_sample *sample,
					   struct lbrcs_records *records)
{
	return true;
}
#endif

#endif /* LBRCS_UPROBES_H */
