/* SPDX-License-Identifier: GPL-2.0 */
/* The current task's calls in the form of a branch stack. */
#ifndef LBRCS_CALL_STACK_H
#define LBRCS_CALL_STACK_H

#include <linux/perf_event.h>

static inline void lbrcs_add_branch(struct perf_branch_stack *stack, u64 from, u64 to)
{
	stack->entries[stack->nr++] = (struct perf_branch_entry){ .from = from, .to = to };
}

void lbrcs_fill_call_stack(struct perf_event *event, struct pt_regs *regs,
			   struct perf_branch_stack *stack);

#endif /* LBRCS_CALL_STACK_H */
