/* SPDX-License-Identifier: GPL-2.0 */
/* When address spaces are followed, and tables are kept. */
#ifndef LBRCS_LIFECYCLE_H
#define LBRCS_LIFECYCLE_H

#include <linux/sched.h>

/* Process context; may sleep. The caller lets one run at a time. */
int lbrcs_tables_init(void);
void lbrcs_tables_exit(void);
int lbrcs_tables_start(bool read_files);
void lbrcs_tables_stop(void);
void lbrcs_tables_release(void);

/* Process context, under RCU; these do not sleep. */
void lbrcs_tables_watch(struct task_struct *task);
void lbrcs_tables_fork(struct task_struct *child, bool wanted);
void lbrcs_tables_exec(void);

#endif /* LBRCS_LIFECYCLE_H */
