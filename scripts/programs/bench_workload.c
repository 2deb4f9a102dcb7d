// SPDX-License-Identifier: GPL-2.0
/*
 * What scripts/bench/ measures. Prints one line of JSON.
 *
 *	bench_workload METER switch DEPTH THREADS SWITCHES
 *	bench_workload METER sample DEPTH PERIOD SAMPLES
 *
 * METER is "count", for the PMU model's counters, or "time", for nanoseconds.
 * DEPTH is the number of pending calls.
 */
#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "work.h"

#define COST_LEAF	0x4c425200
#define COST_SIGNATURE	0x4c42524d

enum cost {
	READS, WRITES, KERNEL, USER, INTERRUPTS, WORST_INSTRUCTIONS, WORST_ACCESSES, IN_NMI, COSTS
};

#define RUNGS		100
/* The calls in clone(), in start_thread(), in the thread's function and in the lowest rung. */
#define MIN_DEPTH	4
#define SLICE		10000
#define SLICES_A_VISIT	7

static bool timed, switching;
static long rung, total, warm_up, done, alike;
static const void *last_caller;
static long *readings, before[COSTS], after[COSTS];

static inline __attribute__((always_inline)) long cost(enum cost item)
{
	unsigned int low, signature, unused, high;

	__cpuid_count(COST_LEAF, item, low, signature, unused, high);
	if (signature != COST_SIGNATURE)
		errx(1, "this CPU is not the PMU model");
	return (long)high << 32 | low;
}

static inline __attribute__((always_inline)) void read_costs(long *costs)
{
	for (int item = 0; item < COSTS && !timed; item++)
		costs[item] = cost(item);
}

/* Counting makes no call, which would cost the outermost record of a full LBR. */
static inline __attribute__((always_inline)) long meter(void)
{
	struct timespec now;

	if (!timed)
		return cost(KERNEL);
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The threads have one CPU and one real-time priority, so each yield is one switch. */
static inline __attribute__((always_inline)) void take_turns(void)
{
	while (done <= total) {
		long number = SYS_sched_yield;

		if (done == warm_up)
			read_costs(before);
		if (done == total)
			read_costs(after);
		alike += done > warm_up && last_caller == __builtin_return_address(0);
		last_caller = __builtin_return_address(0);
		readings[done++] = meter();
		asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
	}
}

static inline __attribute__((always_inline)) void run_slices(void)
{
	for (int n = 0; n < SLICES_A_VISIT && done < total; n++) {
		long start = meter();

		burn(SLICE / 2);
		readings[done++] = meter() - start;
	}
}

/* Two ladders of functions with no call site in common, and frames of a typical size. */
#define RUNG(name, next)						\
	static FRAME void name(void)					\
	{								\
		volatile char frame[96];				\
									\
		frame[0] = 0;						\
		next();							\
		burn(1 + frame[0]);					\
	}
#define TEN(p, next)							\
	RUNG(p##0, next) RUNG(p##1, p##0) RUNG(p##2, p##1) RUNG(p##3, p##2) RUNG(p##4, p##3)	\
	RUNG(p##5, p##4) RUNG(p##6, p##5) RUNG(p##7, p##6) RUNG(p##8, p##7) RUNG(p##9, p##8)	\
	static void (*const p##_rungs[10])(void) = {			\
		p##0, p##1, p##2, p##3, p##4, p##5, p##6, p##7, p##8, p##9	\
	}
#define DEFINE_LADDER(p)						\
	static FRAME void p##_foot(void)				\
	{								\
		if (switching)						\
			take_turns();					\
		else							\
			run_slices();					\
	}								\
	TEN(p##0, p##_foot); TEN(p##1, p##09); TEN(p##2, p##19); TEN(p##3, p##29);	\
	TEN(p##4, p##39); TEN(p##5, p##49); TEN(p##6, p##59); TEN(p##7, p##69);		\
	TEN(p##8, p##79); TEN(p##9, p##89);				\
	static void (*const *const p##_ladder[])(void) = {		\
		p##0_rungs, p##1_rungs, p##2_rungs, p##3_rungs, p##4_rungs,	\
		p##5_rungs, p##6_rungs, p##7_rungs, p##8_rungs, p##9_rungs	\
	};								\
	static FRAME void *p##_thread(void *unused)			\
	{								\
		p##_ladder[rung / 10][rung % 10]();			\
		return unused;						\
	}

DEFINE_LADDER(left)
DEFINE_LADDER(right)

/* Consecutive samples mostly have different stacks. */
static FRAME void *sampled_thread(void *unused)
{
	read_costs(before);
	while (done < total) {
		left_ladder[rung / 10][rung % 10]();
		right_ladder[rung / 10][rung % 10]();
	}
	read_costs(after);
	return unused;
}

static void run_threads(long count)
{
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 128 * 1024);
	for (long n = 0; n < count; n++) {
		if (pthread_create(&threads[n], &attributes, !switching ? sampled_thread :
				   n % 2 ? left_thread : right_thread, NULL))
			errx(1, "cannot start thread %ld", n);
	}
	for (long n = 0; n < count; n++)
		pthread_join(threads[n], NULL);
}

static int ascending(const void *a, const void *b)
{
	return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

static double spent(enum cost item)
{
	return after[item] - before[item];
}

/* The median over pairs of switches leaves out the timer's interrupts. */
static void measure_switches(long threads, long switches)
{
	const struct sched_param lowest = { .sched_priority = 1 };
	struct rusage usage;

	if (sched_setscheduler(0, SCHED_FIFO, &lowest))
		err(1, "SCHED_FIFO");
	/* Threads that waited for the same page of code would line up next to each other. */
	if (mlockall(MCL_CURRENT))
		err(1, "mlockall");
	warm_up = 2 * threads;
	total = warm_up + switches;
	readings = calloc(total + 1, sizeof(*readings));
	run_threads(threads);
	if (getrusage(RUSAGE_SELF, &usage) || usage.ru_nivcsw < total)
		errx(1, "the threads did not take turns");
	if (alike > switches / 100)
		errx(1, "%ld of %ld switches were between equal stacks", alike, switches);

	for (long n = 0; n < switches / 2; n++)
		readings[n] = readings[warm_up + 2 * n + 2] - readings[warm_up + 2 * n];
	qsort(readings, switches / 2, sizeof(*readings), ascending);
	printf("{\"cost\": %f, \"accesses\": %f}\n", readings[switches / 4] / 2.0,
	       (spent(READS) + spent(WRITES)) / switches);
}

static void measure_samples(long period, long samples)
{
	total = samples * period / SLICE;
	readings = calloc(total, sizeof(*readings));
	run_threads(1);
	if (timed) {
		/* The slowest slices are those that a sample interrupted. */
		qsort(readings, total, sizeof(*readings), ascending);
		printf("{\"cost\": %ld}\n",
		       readings[total - 1 - samples / 2] - readings[total / 2]);
		return;
	}
	if (spent(INTERRUPTS) < samples * 0.9)
		errx(1, "only %.0f interrupts for %ld samples", spent(INTERRUPTS), samples);
	printf("{\"cost\": %f, \"accesses\": %f, \"worst_cost\": %ld, \"worst_accesses\": %ld}\n",
	       spent(IN_NMI) / spent(INTERRUPTS),
	       (spent(READS) + spent(WRITES)) / spent(INTERRUPTS),
	       after[WORST_INSTRUCTIONS], after[WORST_ACCESSES]);
}

int main(int argc, char **argv)
{
	if (argc != 6)
		errx(2, "usage: bench_workload METER switch|sample DEPTH SIZE COUNT");
	timed = !strcmp(argv[1], "time");
	switching = !strcmp(argv[2], "switch");
	rung = atol(argv[3]) - MIN_DEPTH;
	if (rung < 0 || rung >= RUNGS)
		errx(2, "the depth must be from %d to %d", MIN_DEPTH, MIN_DEPTH + RUNGS - 1);
	(switching ? measure_switches : measure_samples)(atol(argv[4]), atol(argv[5]));
	return 0;
}
