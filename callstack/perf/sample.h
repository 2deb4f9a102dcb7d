/* SPDX-License-Identifier: GPL-2.0 */
/* Builds the current task's chain. */
#ifndef LBRCS_SAMPLE_H
#define LBRCS_SAMPLE_H

#include <linux/hardirq.h>
#include <linux/pgtable.h>
#include <linux/ptrace.h>
#include <linux/sched/task_stack.h>

#include "demand.h"
#include "unwind/chain.h"

/* What an event has interrupted, which says how good the saved user registers are. */
enum lbrcs_phase {
	LBRCS_IN_KERNEL,	/* or unknown. A system call may be changing them. */
	LBRCS_IN_ENTRY_CODE,	/* they may still be those of the last entry to the kernel */
	LBRCS_IN_SYSCALL_ENTRY,	/* the stack pointer is new, but the IP is still the old one */
	LBRCS_IN_USER,
};

/**
 * struct lbrcs_moment - when an event came
 * @phase: what it interrupted
 * @ip: in %LBRCS_IN_SYSCALL_ENTRY, the user's IP, which is not saved yet
 * @bp: likewise
 */
struct lbrcs_moment {
	enum lbrcs_phase phase;
	u64 ip, bp;
};

/**
 * struct lbrcs_request - a request for the current task's chain
 * @asker: from whom
 * @moment: when
 * @quiet: the sample has been counted already, or will be
 * @top: set to &lbrcs_records.top
 */
struct lbrcs_request {
	enum lbrcs_asker asker;
	struct lbrcs_moment moment;
	bool quiet;
	unsigned int top;
};

static inline enum lbrcs_phase lbrcs_phase_of(struct pt_regs *regs)
{
	const struct pt_regs *saved = current_pt_regs();

	if (user_mode(regs))
		return LBRCS_IN_USER;
	if (!in_nmi())
		return LBRCS_IN_KERNEL;
	if (regs->sp > (unsigned long)&saved->ip && regs->sp <= (unsigned long)&saved->sp)
		return LBRCS_IN_SYSCALL_ENTRY;
	/* Still on the user's stack or the entry stack, or in the midst of saving registers. */
	if ((long)regs->sp >= 0 || regs->sp >= CPU_ENTRY_AREA_BASE ||
	    regs->sp - 1 - (unsigned long)saved < sizeof(*saved))
		return LBRCS_IN_ENTRY_CODE;
	return LBRCS_IN_KERNEL;
}

/* @regs are the event's. Context: Any. */
static inline void lbrcs_moment_set(struct lbrcs_moment *moment, struct pt_regs *regs)
{
	moment->phase = lbrcs_phase_of(regs);
	if (unlikely(moment->phase == LBRCS_IN_SYSCALL_ENTRY)) {
		/* SYSCALL leaves the IP in %rcx. */
		moment->ip = regs->cx;
		moment->bp = regs->bp;
	}
}

int lbrcs_sample_init(void);
void lbrcs_sample_exit(void);
bool lbrcs_sample_chain(struct lbrcs_request *request, struct pt_regs *regs,
			struct lbrcs_chain *chain);

#endif /* LBRCS_SAMPLE_H */
