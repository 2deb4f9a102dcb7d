/* SPDX-License-Identifier: GPL-2.0 */
/* Bounds the work of all the chains that one CPU builds. */
#ifndef LBRCS_ALLOWANCE_H
#define LBRCS_ALLOWANCE_H

#include <linux/percpu.h>

#include "sample.h"

/* How many instructions a CPU may be ahead of its allowance. */
#define LBRCS_MAX_DEBT	500000

DECLARE_PER_CPU(unsigned long, lbrcs_debt);

bool lbrcs_debt_repay(const struct lbrcs_request *request);

/* As lbrcs_sample_chain(), but false also if this CPU has used up its allowance. */
static __always_inline bool lbrcs_allowed_chain(struct lbrcs_request *request,
						struct pt_regs *regs, struct lbrcs_chain *chain)
{
	if (unlikely(this_cpu_read(lbrcs_debt) > LBRCS_MAX_DEBT) && !lbrcs_debt_repay(request))
		return false;
	if (!lbrcs_sample_chain(request, regs, chain))
		return false;
	this_cpu_add(lbrcs_debt, request->cost);
	return true;
}

#endif /* LBRCS_ALLOWANCE_H */
