/* SPDX-License-Identifier: GPL-2.0 */
/* Lets a hook, which must not sleep, have something done before its task returns to user mode. */
#ifndef LBRCS_TASK_WORK_H
#define LBRCS_TASK_WORK_H

#include <linux/types.h>

bool lbrcs_after_call(void (*func)(void *data), void *data);
bool lbrcs_before_user(void (*func)(void *data), void *data);
void lbrcs_task_work_drain(void);

#endif /* LBRCS_TASK_WORK_H */
