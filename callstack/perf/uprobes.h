/* SPDX-License-Identifier: GPL-2.0 */
/* Hides what uprobes do to a task's stack and calls. */
#ifndef LBRCS_UPROBES_H
#define LBRCS_UPROBES_H

#include <linux/sched.h>

#include "unwind/sample.h"

#ifdef CONFIG_UPROBES
static inline bool lbrcs_has_hit_uprobe(void)
{
	return current->utask;
}
#else
static inline bool lbrcs_has_hit_uprobe(void)
{
	return false;
}
#endif

/* Only if it has. */
bool lbrcs_allow_for_uprobes(struct lbrcs_sample *sample);
void lbrcs_hide_probe_call(struct lbrcs_sample *sample, struct lbrcs_records *records);

#endif /* LBRCS_UPROBES_H */
