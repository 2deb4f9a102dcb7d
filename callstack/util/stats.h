/* SPDX-License-Identifier: GPL-2.0 */
/* Counts since loading. Each CPU writes its own, from any context. */
#ifndef LBRCS_STATS_H
#define LBRCS_STATS_H

#include <linux/percpu.h>

enum lbrcs_stat {
	/* These three runs are in the order of &enum lbrcs_source and &enum lbrcs_end. */
	LBRCS_STAT_CHAINS_LBR,
	LBRCS_STAT_CHAINS_RULES,
	LBRCS_STAT_CHAINS_FP,

	LBRCS_STAT_FRAMES_LBR,
	LBRCS_STAT_FRAMES_RULES,
	LBRCS_STAT_FRAMES_FP,
	LBRCS_STAT_FRAMES_SIGNAL,

	LBRCS_STAT_END_ROOT,
	LBRCS_STAT_END_DEPTH,
	LBRCS_STAT_END_EXHAUSTED,
	LBRCS_STAT_END_STALE,
	LBRCS_STAT_END_UNREADABLE,
	LBRCS_STAT_END_BUDGET,
	LBRCS_STAT_END_SWAPPED,
	LBRCS_STAT_END_LOADING,

	LBRCS_STAT_IP_ONLY,
	LBRCS_STAT_HELD,
	LBRCS_STAT_UNARMED,
	LBRCS_STAT_TASK_LIMIT,
	LBRCS_STAT_NO_MEMORY,
	LBRCS_STAT_OVERLOAD,
	LBRCS_STAT_REPAIRS,
	LBRCS_STAT_TABLES_LOADED,
	LBRCS_STAT_TABLES_DAMAGED,
	LBRCS_STAT_TABLES_UNREADABLE,
	LBRCS_STAT_TABLES_REFUSED,
	LBRCS_STAT_TABLES_EVICTED,
	LBRCS_STAT_CACHE_MISSES,
	LBRCS_STAT_RULES_CONTRADICTED,
	LBRCS_STATS
};

DECLARE_PER_CPU(unsigned long, lbrcs_stats[LBRCS_STATS]);

static __always_inline void lbrcs_count(unsigned int stat, unsigned long amount)
{
	this_cpu_add(lbrcs_stats[stat], amount);
}

unsigned long lbrcs_stat_read(unsigned int stat);

#endif /* LBRCS_STATS_H */
