/* SPDX-License-Identifier: GPL-2.0 */
/* Follows tasks through the scheduler, fork, exec and exit, while anybody wants chains. */
#ifndef LBRCS_TASK_LIFECYCLE_H
#define LBRCS_TASK_LIFECYCLE_H

#include <linux/sched.h>

/* What is wanted of a task. Each includes the one before. */
enum lbrcs_want {
	LBRCS_WANT_NOTHING,
	LBRCS_WANT_RULES,	/* its mappings and their tables */
	LBRCS_WANT_CALLS,	/* its calls in the LBR: it is to be armed */
};

/* Process context; may sleep. The caller lets one run at a time. */
int lbrcs_tracking_init(enum lbrcs_want (*by_events)(struct task_struct *task));
bool lbrcs_tracking_set(enum lbrcs_want all, enum lbrcs_want most);
void lbrcs_tracking_release(void);
void lbrcs_tracking_arm(struct task_struct *task);
void lbrcs_tracking_review(void);

#endif /* LBRCS_TASK_LIFECYCLE_H */
