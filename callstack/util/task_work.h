/* SPDX-License-Identifier: GPL-2.0 */
/* Lets a hook, which must not sleep, have something done when its system call is over. */
#ifndef LBRCS_TASK_WORK_H
#define LBRCS_TASK_WORK_H

#include <linux/sched.h>

bool lbrcs_after_call(void (*func)(struct task_struct *task), struct task_struct *task);
void lbrcs_after_call_drain(void);

#endif /* LBRCS_TASK_WORK_H */
