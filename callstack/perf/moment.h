/* SPDX-License-Identifier: GPL-2.0 */
/* What an event has interrupted, which says how good the saved user registers are. */
#ifndef LBRCS_MOMENT_H
#define LBRCS_MOMENT_H

#include <linux/preempt.h>
#include <linux/ptrace.h>

enum lbrcs_phase {
	LBRCS_IN_KERNEL,	/* or unknown. A system call may be changing them. */
	LBRCS_IN_ENTRY_CODE,	/* they may still be those of the last entry to the kernel */
	LBRCS_IN_SAVING,	/* they are being saved or restored; three are known */
	LBRCS_IN_USER,
};

/**
 * struct lbrcs_moment - when an event came
 * @phase: what it interrupted
 * @ip: in %LBRCS_IN_SAVING, the user's IP
 * @sp: likewise
 * @bp: likewise
 */
struct lbrcs_moment {
	enum lbrcs_phase phase;
	u64 ip, sp, bp;
};

void lbrcs_moment_in_nmi(struct lbrcs_moment *moment, const struct pt_regs *regs);

/* @regs are the event's. Context: Any. */
static inline void lbrcs_moment_set(struct lbrcs_moment *moment, struct pt_regs *regs)
{
	moment->phase = user_mode(regs) ? LBRCS_IN_USER : LBRCS_IN_KERNEL;
	if (moment->phase == LBRCS_IN_KERNEL && in_nmi())
		lbrcs_moment_in_nmi(moment, regs);
}

#endif /* LBRCS_MOMENT_H */
