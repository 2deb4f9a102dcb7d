/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Adds up costs over the spans between meter_start() and meter_stop(). Neither
 * makes a call, which would push the outermost record out of a full LBR.
 *
 * The meters are "cycles", which reads only the time stamp counter, "count",
 * which reads the PMU model's counters too, and "profile", which also has the
 * model count by address.
 */
#ifndef BENCH_METER_H
#define BENCH_METER_H

#include <cpuid.h>
#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* See Documentation/pmu-model.rst. */
#define COST_LEAF	0x4c425200
#define COST_SIGNATURE	0x4c42524d
#define PROFILE_LEAF	0x4c425201

enum cost_scope { THIS_CPU, ALL_CPUS = 0x100 };
enum profile_command { PROFILE_STOP, PROFILE_NMIS, PROFILE_OUTSIDE, PROFILE_TAKE };

/* All but CYCLES are the model's subleaves. */
enum cost {
	READS, WRITES, KERNEL, USER, PMIS, WORST_NMI, WORST_NMI_ACCESSES, NMI, NMI_ACCESSES,
	NMI_BYTES, NMI_STACS, TIMER, OTHER_BYTES, DATA_LINES, CODE_LINES, CYCLES, COSTS
};

struct meter {
	enum cost_scope scope;
	enum profile_command profile;
	int64_t start[COSTS], end[COSTS], total[COSTS];
};

static bool counting, profiling;

/* Also moves to CPU 1. The recording tool has CPU 0. */
static void set_up_meter(const char *name)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(1, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot run on CPU 1");
	profiling = !strcmp(name, "profile");
	counting = profiling || !strcmp(name, "count");
	if (!counting && strcmp(name, "cycles"))
		errx(2, "the meter must be cycles, count or profile, not %s", name);
}

static __always_inline int64_t cycles(void)
{
	asm volatile("lfence");
	return __builtin_ia32_rdtsc();
}

static __always_inline int64_t cost(unsigned int subleaf)
{
	unsigned int low, signature, unused, high;

	__cpuid_count(COST_LEAF, subleaf, low, signature, unused, high);
	if (signature != COST_SIGNATURE)
		errx(1, "this CPU is not the PMU model");
	return (int64_t)high << 32 | low;
}

/* For PROFILE_TAKE, returns a block's count and gives its @address. */
static __always_inline unsigned int command_profile(enum profile_command command,
						    uint64_t *address)
{
	unsigned int low, count, unused, high;

	__cpuid_count(PROFILE_LEAF, command, low, count, unused, high);
	if (address)
		*address = (uint64_t)high << 32 | low;
	return count;
}

/* Starts over if a sample strikes, so that each is in all of the counts or in none. */
static __always_inline void read_costs(int64_t *costs, enum cost_scope scope)
{
	while (counting) {
		int64_t samples = cost(PMIS | scope);

		for (int item = 0; item < CYCLES; item++)
			costs[item] = cost(item | scope);
		if (cost(PMIS | scope) == samples)
			break;
	}
	costs[CYCLES] = cycles();
}

static __always_inline void meter_start(struct meter *meter)
{
	read_costs(meter->start, meter->scope);
	if (profiling)
		command_profile(meter->profile, NULL);
}

static __always_inline void meter_stop(struct meter *meter)
{
	if (profiling)
		command_profile(PROFILE_STOP, NULL);
	read_costs(meter->end, meter->scope);
	for (int item = 0; item < COSTS; item++) {
		if (item != WORST_NMI && item != WORST_NMI_ACCESSES)
			meter->total[item] += meter->end[item] - meter->start[item];
		else if (meter->end[item] > meter->total[item])
			meter->total[item] = meter->end[item];
	}
}

/* Ends a line of JSON, to which the caller may have added members of its own. */
static void meter_print(const struct meter *meter)
{
	static const char *const names[COSTS] = {
		"reads", "writes", "kernel", "user", "pmis", "worst_nmi", "worst_nmi_accesses",
		"nmi", "nmi_accesses", "nmi_bytes", "nmi_stacs", "timer", "other_bytes",
		"data_lines", "code_lines", "cycles",
	};
	uint64_t address;
	unsigned int count;

	for (int item = 0; item < COSTS; item++)
		printf("\"%s\": %" PRId64 ", ", names[item], meter->total[item]);
	printf("\"profile\": [");
	for (int n = 0; profiling && (count = command_profile(PROFILE_TAKE, &address)); n++)
		printf("%s[%" PRIu64 ", %u]", n ? ", " : "", address, count);
	printf("]}\n");
}

#endif
