// SPDX-License-Identifier: GPL-2.0

#include "stats.h"

DEFINE_PER_CPU(unsigned long, lbrcs_stats[LBRCS_STATS]);

/* Context: Any. */
void lbrcs_count_chain(const struct lbrcs_chain *chain)
{
	unsigned int kind = LBRCS_STAT_IP_ONLY;
	int source;

	/* The first source that gave a frame names the chain. */
	for (source = LBRCS_SOURCES - 1; source >= 0; source--) {
		if (!chain->frames[source])
			continue;
		lbrcs_count(LBRCS_STAT_FRAMES + source, chain->frames[source]);
		kind = LBRCS_STAT_CHAINS + min_t(int, source, LBRCS_FROM_FP);
	}
	lbrcs_count(kind, 1);
	lbrcs_count(LBRCS_STAT_END + chain->end, 1);
}

/* Context: Any. */
unsigned long lbrcs_stat_read(unsigned int stat)
{
	unsigned long sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(&lbrcs_stats[stat], cpu));
	return sum;
}
