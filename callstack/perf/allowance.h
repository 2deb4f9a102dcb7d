/* SPDX-License-Identifier: GPL-2.0 */
/* Bounds the work of all the chains that one CPU builds. */
#ifndef LBRCS_ALLOWANCE_H
#define LBRCS_ALLOWANCE_H

#include <linux/percpu.h>

#include "sample.h"

/* How many instructions a CPU may be ahead of its allowance. */
#define LBRCS_MAX_DEBT		500000
/* The most that one of a chain's steps takes, in instructions. */
#define LBRCS_STEP_COST		128
/* The kernel's own walk of 127 frames costs as much as these steps, so they are free. */
#define LBRCS_CHEAP_CHAIN	48

DECLARE_PER_CPU(unsigned long, lbrcs_debt);

bool lbrcs_debt_repay(const struct lbrcs_request *request);
void lbrcs_debt_add(unsigned int cost);

/* As lbrcs_sample_chain(), but false also if this CPU has used up its allowance. */
static __always_inline bool lbrcs_allowed_chain(struct lbrcs_request *request,
						struct pt_regs *regs, struct lbrcs_chain *chain)
{
	bool built;

	if (unlikely(this_cpu_read(lbrcs_debt)) && !lbrcs_debt_repay(request))
		return false;
	built = lbrcs_sample_chain(request, regs, chain);
	if (unlikely(request->steps > LBRCS_CHEAP_CHAIN))
		lbrcs_debt_add(request->steps * LBRCS_STEP_COST);
	return built;
}

#endif /* LBRCS_ALLOWANCE_H */
