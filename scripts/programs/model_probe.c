// SPDX-License-Identifier: GPL-2.0
/*
 * Pokes the emulated PMU's registers on one CPU, for the PMU model's tests.
 * Usage: model_probe CPU STEP...
 *
 * Each step prints one line: a number, or "fault".
 *   read MSR, write MSR VALUE	access a register through /dev/cpu/CPU/msr
 *   cost SUBLEAF		read a cost counter
 *   spin TURNS			run a loop of two instructions a turn, and give its cost
 *   repeat BYTES		fill and scan so many bytes with REP, and give the cost
 *   rdpmc INDEX		read a counter
 *   sleep			let the CPU go idle
 *   step			take one single-step trap
 *   zero-call MSR VALUE, faulting-call MSR VALUE
 *				make one such call while MSR holds VALUE, and give its address
 */
#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define COST_LEAF	0x4c425200
#define COST_SIGNATURE	0x4c42524d
#define COST_USER	3
#define TRAP_FLAG	0x100
#define PAGE		4096

static int msr_file;
static char **next_word;

static uint64_t number(void)
{
	if (!*next_word)
		errx(2, "an argument is missing");
	return strtoull(*next_word++, NULL, 0);
}

/* Makes no call, which the LBR would record. */
static inline __attribute__((always_inline)) bool write_msr(uint64_t msr, uint64_t value)
{
	register uint64_t offset asm("r10") = msr;
	long result = SYS_pwrite64;

	asm volatile("syscall" : "+a"(result)
		     : "D"(msr_file), "S"(&value), "d"(sizeof(value)), "r"(offset)
		     : "rcx", "r11", "memory");
	return result == sizeof(value);
}

static __attribute__((noipa)) uint64_t cost(uint32_t subleaf)
{
	uint32_t low, signature, unused, high;

	__cpuid_count(COST_LEAF, subleaf, low, signature, unused, high);
	if (signature != COST_SIGNATURE)
		errx(1, "no cost counter %#x", subleaf);
	return (uint64_t)high << 32 | low;
}

static uint64_t spin(uint64_t turns)
{
	uint64_t start = cost(COST_USER);

	asm volatile("1: dec %0; jnz 1b" : "+r"(turns));
	return cost(COST_USER) - start;
}

static char *untouched(size_t size)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static uint64_t repeat(uint64_t bytes)
{
	char *memory = untouched(bytes);
	uint64_t start = cost(COST_USER);

	/* The fill takes a page fault on each page. */
	asm volatile("mov %0, %%rdi; mov %1, %%rcx; rep stosb\n"
		     "mov %0, %%rdi; mov %1, %%rcx; repe scasb"
		     : : "r"(memory), "r"(bytes), "a"(1) : "rdi", "rcx", "cc", "memory");
	return cost(COST_USER) - start;
}

static void stop_stepping(int signal, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static void single_step(void)
{
	struct sigaction action = { .sa_sigaction = stop_stepping, .sa_flags = SA_SIGINFO };

	sigaction(SIGTRAP, &action, NULL);
	asm volatile("pushfq; orq %0, (%%rsp); popfq; nop" : : "i"(TRAP_FLAG) : "memory");
}

/* The call pushes to a page that has never been touched, so it faults and runs again. */
static uint64_t one_call(bool zero_length)
{
	char *stack = untouched(PAGE);
	uint64_t msr = number();
	uint64_t value = number();
	uint64_t address;

	if (!write_msr(msr, value))
		errx(1, "cannot prepare the call");
	stack += PAGE;
	if (zero_length)
		asm volatile("xchg %1, %%rsp; 1: call 2f; 2: xchg %1, %%rsp; lea 1b(%%rip), %0"
			     : "=r"(address), "+r"(stack));
	else
		asm volatile("xchg %1, %%rsp; 1: call 2f; nop; 2: xchg %1, %%rsp; lea 1b(%%rip), %0"
			     : "=r"(address), "+r"(stack));
	write_msr(msr, 0);
	return address;
}

static bool run(const char *step, uint64_t *result)
{
	if (!strcmp(step, "read"))
		return pread(msr_file, result, sizeof(*result), number()) == sizeof(*result);

	if (!strcmp(step, "write")) {
		uint64_t msr = number();

		*result = number();
		return write_msr(msr, *result);
	}

	if (!strcmp(step, "cost"))
		*result = cost(number());
	else if (!strcmp(step, "spin"))
		*result = spin(number());
	else if (!strcmp(step, "repeat"))
		*result = repeat(number());
	else if (!strcmp(step, "rdpmc"))
		*result = __builtin_ia32_rdpmc(number());
	else if (!strcmp(step, "sleep"))
		usleep(200000);
	else if (!strcmp(step, "step"))
		single_step();
	else if (!strcmp(step, "zero-call") || !strcmp(step, "faulting-call"))
		*result = one_call(!strcmp(step, "zero-call"));
	else
		errx(2, "unknown step %s", step);
	return true;
}

int main(int argc, char **argv)
{
	static char output[1 << 16];
	cpu_set_t cpus;
	char path[32];
	int cpu;

	next_word = argv + 1;
	cpu = number();
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	snprintf(path, sizeof(path), "/dev/cpu/%d/msr", cpu);
	msr_file = open(path, O_RDWR);
	/* Waiting for a page or for output would let the CPU go idle between two steps. */
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	if (msr_file < 0 || sched_setaffinity(0, sizeof(cpus), &cpus) || mlockall(MCL_CURRENT))
		err(1, "cannot prepare CPU %d", cpu);

	while (*next_word) {
		uint64_t result = 0;

		if (run(*next_word++, &result))
			printf("%#lx\n", result);
		else
			puts("fault");
	}
	return 0;
}
