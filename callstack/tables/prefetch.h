/* SPDX-License-Identifier: GPL-2.0 */
/* Lets a task fetch tables before their code runs, or before it is first sampled. */
#ifndef LBRCS_PREFETCH_H
#define LBRCS_PREFETCH_H

#include <linux/fs.h>
#include <linux/sched.h>

/* Process context; these do not sleep. The task does the work on its way to user mode. */
void lbrcs_prefetch_file(struct file *file);
bool lbrcs_prefetch_own(void);

/* Process context; may sleep. */
void lbrcs_prefetch_task(struct task_struct *task);

#endif /* LBRCS_PREFETCH_H */
