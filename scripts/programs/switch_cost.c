// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the emulated PMU's cost counters, and prints one number.
 *
 *	switch_cost accesses		LBR accesses since boot, on all CPUs
 *	switch_cost instructions [N]	the fewest kernel instructions for a switch to
 *					another process and back, beside N idle threads
 */
#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COST_LEAF	0x4c425200
#define ALL_CPUS	0x100
#define TRIPS		2000

enum { READS, WRITES, KERNEL };

static uint64_t cost(uint32_t subleaf)
{
	uint32_t low, high, unused;

	__cpuid_count(COST_LEAF, subleaf, low, unused, unused, high);
	return (uint64_t)high << 32 | low;
}

/* The thread only ever waits, and needs no stack. */
static void add_idle_thread(void)
{
	long result = SYS_clone;

	asm volatile("syscall; test %%eax, %%eax; jnz 2f; 1: mov %2, %%eax; syscall; jmp 1b; 2:"
		     : "+a"(result)
		     : "D"(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD),
		       "i"(SYS_pause), "S"(0)
		     : "rcx", "r11", "memory");
	if (result < 0)
		errx(1, "cannot start a thread: %s", strerror(-result));
}

/* Real-time tasks are free of the fair scheduler's work, which varies with the time. */
static uint64_t cheapest_trip(long threads)
{
	struct sched_param priority = { .sched_priority = 1 };
	uint64_t fewest = UINT64_MAX;
	cpu_set_t cpus;
	pid_t other;

	CPU_ZERO(&cpus);
	CPU_SET(0, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus) ||
	    sched_setscheduler(0, SCHED_FIFO, &priority))
		err(1, "cannot have CPU 0");
	while (threads--) {
		add_idle_thread();
		sched_yield();
	}
	other = fork();
	if (other < 0)
		err(1, "fork");
	while (!other)
		sched_yield();
	for (int i = 0; i < TRIPS; i++) {
		uint64_t start = cost(KERNEL), used;

		sched_yield();
		used = cost(KERNEL) - start;
		if (used < fewest)
			fewest = used;
	}
	kill(other, SIGKILL);
	return fewest;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "accesses"))
		printf("%lu\n", cost(READS | ALL_CPUS) + cost(WRITES | ALL_CPUS));
	else if (argc >= 2 && !strcmp(argv[1], "instructions"))
		printf("%lu\n", cheapest_trip(argc > 2 ? atol(argv[2]) : 0));
	else
		errx(2, "usage: switch_cost accesses | instructions [THREADS]");
	return 0;
}
