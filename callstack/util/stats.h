/* SPDX-License-Identifier: GPL-2.0 */
/* Counts since loading. Each CPU writes its own, from any context. */
#ifndef LBRCS_STATS_H
#define LBRCS_STATS_H

#include <linux/percpu.h>

#include "unwind/chain.h"

enum lbrcs_stat {
	/* One for each &enum lbrcs_source, twice, and one for each &enum lbrcs_end. */
	LBRCS_STAT_CHAINS,
	LBRCS_STAT_FRAMES = LBRCS_STAT_CHAINS + LBRCS_SOURCES,
	LBRCS_STAT_END = LBRCS_STAT_FRAMES + LBRCS_SOURCES,
	LBRCS_STAT_IP_ONLY = LBRCS_STAT_END + LBRCS_ENDS,
	LBRCS_STAT_HELD,
	LBRCS_STAT_UNARMED,
	LBRCS_STAT_TASK_LIMIT,
	LBRCS_STAT_NO_MEMORY,
	LBRCS_STAT_REPAIRS,
	LBRCS_STAT_RULES_MISSES,
	LBRCS_STAT_RULES_PAGES,
	LBRCS_STAT_RULES_REFUSED,
	LBRCS_STATS
};

DECLARE_PER_CPU(unsigned long, lbrcs_stats[LBRCS_STATS]);

static __always_inline void lbrcs_count(unsigned int stat, unsigned long amount)
{
	this_cpu_add(lbrcs_stats[stat], amount);
}

void lbrcs_count_chain(const struct lbrcs_chain *chain);
unsigned long lbrcs_stat_read(unsigned int stat);

#endif /* LBRCS_STATS_H */
