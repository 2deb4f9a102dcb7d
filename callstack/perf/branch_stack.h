/* SPDX-License-Identifier: GPL-2.0 */
/* The branch stacks that the module supplies in the driver's stead. */
#ifndef LBRCS_BRANCH_STACK_H
#define LBRCS_BRANCH_STACK_H

#include <linux/perf_event.h>

#include "hook.h"

extern struct lbrcs_hook lbrcs_branch_stack_hooks[];

void lbrcs_branch_stack_init(struct perf_event *forward, struct perf_event *backward);
unsigned int lbrcs_branch_stack_marks(struct perf_event *event, bool hardware);
void lbrcs_branch_stack_take(struct perf_event *event);
void lbrcs_branch_stack_attach(struct perf_event *event);

#endif /* LBRCS_BRANCH_STACK_H */
