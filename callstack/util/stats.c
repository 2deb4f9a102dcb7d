// SPDX-License-Identifier: GPL-2.0

#include "stats.h"

DEFINE_PER_CPU(unsigned long, lbrcs_stats[LBRCS_STATS]);

/* Context: Any. */
unsigned long lbrcs_stat_read(unsigned int stat)
{
	unsigned long sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(&lbrcs_stats[stat], cpu));
	return sum;
}
