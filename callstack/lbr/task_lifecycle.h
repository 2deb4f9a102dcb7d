/* SPDX-License-Identifier: GPL-2.0 */
/* Follows tasks through the scheduler, fork, exec and exit, while anybody wants chains. */
#ifndef LBRCS_TASK_LIFECYCLE_H
#define LBRCS_TASK_LIFECYCLE_H

#include <linux/sched.h>

enum lbrcs_scope {
	LBRCS_SCOPE_NONE,
	LBRCS_SCOPE_WATCHED,	/* the tasks that have an event which wants chains */
	LBRCS_SCOPE_ALL,
};

/* Process context; may sleep. The caller lets one run at a time. */
int lbrcs_tracking_init(bool (*watched)(struct task_struct *task));
bool lbrcs_tracking_set(enum lbrcs_scope scope);
void lbrcs_tracking_release(void);
void lbrcs_tracking_arm(struct task_struct *task);
void lbrcs_tracking_review(void);

#endif /* LBRCS_TASK_LIFECYCLE_H */
