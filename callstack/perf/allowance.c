// SPDX-License-Identifier: GPL-2.0
/*
 * One chain has a bound on its work, but any user can open a thousand events
 * that all sample the same moment, with IRQs off. perf's own throttle times
 * only NMIs. So each CPU runs up a debt with its costly chains, and while that is
 * too high the kernel's own walk is used. Only the time between such chains repays
 * it: otherwise a CPU that is slower than the allowance would have no bound.
 */

#include <linux/moduleparam.h>
#include <linux/sched/clock.h>
#include <linux/time64.h>

#include "allowance.h"
#include "util/stats.h"

static unsigned int max_unwind_mips = 1000;
module_param(max_unwind_mips, uint, 0644);
MODULE_PARM_DESC(max_unwind_mips,
		 "Millions of instructions a second that each CPU may spend on costly chains (default: 1000)");

/*
 * In instructions and in nanoseconds. Written by their own CPU, in any context.
 * An interrupt between a read and its write gets its chains for free.
 */
DEFINE_PER_CPU(unsigned long, lbrcs_debt);
static DEFINE_PER_CPU(u64, repaid_at);

/* Returns true if a chain may be built now. Context: Any, with preemption off. */
bool lbrcs_debt_repay(const struct lbrcs_request *request)
{
	const u64 now = local_clock();
	const u64 elapsed = min_t(u64, now - this_cpu_read(repaid_at), NSEC_PER_SEC);
	const u64 credit = elapsed * max(READ_ONCE(max_unwind_mips), 1U) / NSEC_PER_USEC;
	unsigned long debt = this_cpu_read(lbrcs_debt);

	if (credit) {
		debt -= min_t(u64, debt, credit);
		this_cpu_write(lbrcs_debt, debt);
		this_cpu_write(repaid_at, now);
	}
	if (debt > LBRCS_MAX_DEBT && !request->quiet)
		lbrcs_count(LBRCS_STAT_OVERLOAD, 1);
	return debt <= LBRCS_MAX_DEBT;
}

/* A costly chain has just been built. Context: Any, with preemption off. */
void lbrcs_debt_add(unsigned int cost)
{
	this_cpu_add(lbrcs_debt, cost);
	this_cpu_write(repaid_at, local_clock());
}
