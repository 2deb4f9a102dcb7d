/* SPDX-License-Identifier: GPL-2.0 */
/* Follows the executable mappings of address spaces as they come and go. */
#ifndef LBRCS_MM_HOOKS_H
#define LBRCS_MM_HOOKS_H

#include "address_space.h"

/* Process context; may sleep. The caller lets one run at a time. */
int lbrcs_mm_hooks_place(void);
void lbrcs_mm_hooks_remove(void);

int lbrcs_mm_hooks_init(void);
void lbrcs_mm_hooks_exit(void);

void lbrcs_load_before_user(struct task_struct *task, struct lbrcs_space *space,
			    unsigned long start, unsigned long end);

#endif /* LBRCS_MM_HOOKS_H */
