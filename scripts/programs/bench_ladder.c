// SPDX-License-Identifier: GPL-2.0
/*
 * Takes samples or context switches at the foot of a ladder of calls, and prints
 * their cost as one line of JSON.
 *
 *	bench_ladder METER SHAPE DEPTH sample PERIOD SAMPLES [PROCESSES MAPPINGS]
 *	bench_ladder METER SHAPE DEPTH switch SWITCHES
 *	bench_ladder METER SHAPE DEPTH call CALLS
 *
 * bench_meter.h lists the meters. DEPTH is the number of the foot's callers. The
 * last form makes system calls, for a tracepoint to sample. A SHAPE that ends in
 * ",fiber" or ",signal" is sampled on a fiber's stack, or in a signal handler.
 * Sampling first adds idle processes and mappings of code; with no SAMPLES it does
 * only that. While samples count, the process has the name "measured".
 *
 * -DPADDING=N adds N functions to the file.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "bench_meter.h"
#include "bench_tables.h"
#include "ladder.h"
#include "work.h"

#define RUNGS		100
/* One rung, main() and the three functions that lead to it. */
#define MIN_DEPTH	5
#define SLICE		10000
#define SLICES_A_VISIT	7
#define WARM_UP		200
#define PAGE		4096
/* bench/workloads.py names the generated rungs by these. */
#define GENERATED	((unsigned char *)0x10000000)
#define SPACING		32

#ifdef PADDING
#define TEXT_OF(number)	#number
#define TEXT(number)	TEXT_OF(number)
asm(".text; .rept " TEXT(PADDING) "; .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16;"
	"pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .endr");
#endif

/* The two processes that switch share this. They have one CPU. */
static struct {
	struct meter meter;
	long done, alike;
	pid_t last;
	int64_t readings[];
} *shared;

static bool calling;	/* the foot makes a system call, and does no work */
static long first, total;	/* the slices or switches before the measured ones, and all */
static pid_t self;		/* 0 unless two processes take turns */

/* Unlike the C library's, this adds no frame. */
static __always_inline void system_call(long number, long first_argument, long second_argument)
{
#ifdef __x86_64__
	asm volatile("syscall" : "+a"(number) : "D"(first_argument), "S"(second_argument)
		     : "rcx", "r11", "memory");
#else
	asm volatile("int $0x80" : "+a"(number) : "b"(first_argument), "c"(second_argument)
		     : "memory");
#endif
}

/* With one CPU and one real-time priority, each yield is one switch. */
static __always_inline void take_turn(void)
{
	if (shared->done == first)
		meter_start(&shared->meter);
	if (shared->done == total)
		meter_stop(&shared->meter);
	shared->alike += shared->done > first && shared->last == self;
	shared->readings[shared->done] = counting ? cost(KERNEL) : cycles();
	/* The other process may still be waiting for a page, so only switches warm up. */
	shared->done += !self || shared->done >= first || shared->last != self;
	shared->last = self;
	system_call(SYS_sched_yield, 0, 0);
}

static __always_inline void run_slices(void)
{
	bool measured = shared->done >= first;

	if (measured)
		meter_start(&shared->meter);
	for (int n = 0; n < SLICES_A_VISIT; n++) {
		int64_t start = cycles();

		burn(SLICE / 2);
		shared->readings[shared->done++] = cycles() - start;
	}
	if (measured)
		meter_stop(&shared->meter);
}

typedef void rung_t(long below);

static FRAME void foot(long below)
{
	(void)below;
	if (calling)
		take_turn();
	else
		run_slices();
}

/* Frames take 64 to 208 bytes, and save two registers: %rbp too, where that is free. */
#define RUNG(name, call)						\
	static FRAME void name(long below)				\
	{								\
		void *volatile frame[4 + __COUNTER__ * 7 % 19];		\
		long kept;						\
									\
		frame[0] = NULL;					\
		asm volatile("" : "=r"(kept));				\
		call;							\
		asm volatile("" : : "r"(kept), "r"(below), "m"(frame[0]));	\
	}

static void *volatile dead_address;

#define DIRECT_CALL_RUNG(name, next)	RUNG(name, next(below - 1))
#define INDIRECT_CALL_RUNG(name, next)					\
	static rung_t *volatile name##_next = next;			\
	RUNG(name, name##_next(below - 1))
/* Below its return address lie a copy of it, and that of its caller. */
#define DEAD_CALL_RUNG(name, next)					\
	RUNG(name, frame[1] = dead_address;				\
	     dead_address = __builtin_return_address(0);		\
	     frame[3] = dead_address; next(below - 1))

#define NAMES(p, n)									\
	[10 * (n)] = p##n##0, p##n##1, p##n##2, p##n##3, p##n##4, p##n##5, p##n##6,	\
	p##n##7, p##n##8, p##n##9
#define LADDER(K, p)									\
	LADDER_100(K##_CALL_RUNG, p, foot)						\
	static rung_t *const p##_rungs[RUNGS] = {					\
		NAMES(p##_, 0), NAMES(p##_, 1), NAMES(p##_, 2), NAMES(p##_, 3),		\
		NAMES(p##_, 4), NAMES(p##_, 5), NAMES(p##_, 6), NAMES(p##_, 7),		\
		NAMES(p##_, 8), NAMES(p##_, 9)						\
	}
#define RECURSION(p)							\
	RUNG(p##all, below ? p##all(below - 1) : foot(below))		\
	static rung_t *const p##rungs[RUNGS] = { [0 ... RUNGS - 1] = p##all }

/* Each shape has two ladders with no call site in common, so that stacks keep changing. */
LADDER(DIRECT, direct_left);
LADDER(DIRECT, direct_right);
LADDER(INDIRECT, indirect_left);
LADDER(INDIRECT, indirect_right);
LADDER(DEAD, dead_left);
LADDER(DEAD, dead_right);
RECURSION(recursion_left_);
RECURSION(recursion_right_);

static rung_t *generated_rungs[2][RUNGS];

/* As a JIT would, with frame pointers and calls through a register. */
static void generate(void)
{
	unsigned char *at = mmap(GENERATED, 2 * RUNGS * SPACING, PROT_READ | PROT_WRITE | PROT_EXEC,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	if (at != GENERATED)
		err(1, "cannot map the generated ladder");
	memset(at, 0xcc, 2 * RUNGS * SPACING);
	for (int n = 0; n < 2 * RUNGS; n++, at += SPACING) {
		const uint64_t next = n % RUNGS ? (uintptr_t)at - SPACING : (uintptr_t)foot;

		/* push %rbp; mov %rsp, %rbp; sub $size, %rsp; mov $next, %rax */
		memcpy(at, "\x55\x48\x89\xe5\x48\x83\xec\x00\x48\xb8", 10);
		at[7] = 48 + n * 7 % 5 * 16;
		memcpy(at + 10, &next, sizeof(next));
		/* call *%rax; leave; ret */
		memcpy(at + 18, "\xff\xd0\xc9\xc3", 4);
		generated_rungs[n / RUNGS][n % RUNGS] = (rung_t *)at;
	}
}

static const struct shape {
	const char *name;
	rung_t *const *sides[2];
} shapes[] = {
	{ "direct", { direct_left_rungs, direct_right_rungs } },
	{ "indirect", { indirect_left_rungs, indirect_right_rungs } },
	{ "dead", { dead_left_rungs, dead_right_rungs } },
	{ "recursion", { recursion_left_rungs, recursion_right_rungs } },
	{ "generated", { generated_rungs[0], generated_rungs[1] } },
};

static const struct shape *find_shape(const char *name)
{
	if (!strcmp(name, "generated"))
		generate();
	for (size_t n = 0; n < sizeof(shapes) / sizeof(*shapes); n++) {
		if (!strcmp(name, shapes[n].name))
			return &shapes[n];
	}
	errx(2, "unknown shape: %s", name);
}

static void share(long readings, enum profile_command profile)
{
	shared = mmap(NULL, sizeof(*shared) + readings * sizeof(*shared->readings),
		      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (shared == MAP_FAILED)
		err(1, "mmap");
	shared->meter.profile = profile;
}

static pid_t fork_or_fail(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	return pid;
}

/* Returns the descriptor whose closing ends the processes. */
static int add_crowd(long processes, long mappings)
{
	int file = open("/proc/self/exe", O_RDONLY), ends[2];
	/* Not being inherited, it keeps perf from trading this task's events for a child's. */
	struct perf_event_attr own = { .type = PERF_TYPE_SOFTWARE, .size = sizeof(own),
				       .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1 };
	char byte;

	if (file < 0 || pipe(ends) || syscall(SYS_perf_event_open, &own, 0, -1, -1, 0) < 0)
		err(1, "cannot set up the crowd");
	while (processes--) {
		if (!fork_or_fail())
			_exit(close(ends[1]) || read(ends[0], &byte, 1));
	}
	/* The code begins on the file's second page. */
	while (mappings--) {
		if (mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, PAGE) == MAP_FAILED)
			err(1, "mmap");
	}
	return ends[1];
}

static int ascending(const void *a, const void *b)
{
	const int64_t *left = a, *right = b;

	return (*left > *right) - (*left < *right);
}

static void wait_for_children(void)
{
	while (wait(NULL) > 0)
		;
}

/* The median leaves out the timer's interrupts. It is over pairs, as two tasks may differ. */
static void report_calls(long calls)
{
	int64_t *readings = shared->readings;

	for (long n = 0; n < calls / 2; n++)
		readings[n] = readings[first + 2 * n + 2] - readings[first + 2 * n];
	qsort(readings, calls / 2, sizeof(*readings), ascending);
	printf("{\"median\": %.1f, ", readings[calls / 4] / 2.0);
	meter_print(&shared->meter);
}

/* The slowest slices are those that a sample interrupted. */
static void report_samples(long samples)
{
	int64_t *readings = shared->readings + first;
	const long slices = total - first;

	qsort(readings, slices, sizeof(*readings), ascending);
	printf("{\"median\": %" PRId64 ", \"tables_bytes\": %ld, ",
	       readings[slices - 1 - samples / 2] - readings[slices / 2], tables_bytes());
	meter_print(&shared->meter);
}

static __always_inline void measure_switches(const struct shape *shape, long rung, long switches)
{
	const struct sched_param lowest = { .sched_priority = 1 };
	bool child;

	first = WARM_UP;
	total = first + switches;
	share(total + 1, PROFILE_OUTSIDE);
	if (sched_setscheduler(0, SCHED_FIFO, &lowest))
		err(1, "SCHED_FIFO");
	child = !fork_or_fail();
	self = getpid();
	while (shared->done <= total)
		shape->sides[child][rung](rung);
	if (child)
		_exit(0);
	wait_for_children();
	if (shared->alike > switches / 100)
		errx(1, "%ld of %ld yields were no switch", shared->alike, switches);
	report_calls(switches);
}

static __always_inline void measure_calls(const struct shape *shape, long rung, long calls)
{
	first = WARM_UP;
	total = first + calls;
	share(total + 1, PROFILE_OUTSIDE);
	wait_for_tables(open_pending());
	while (shared->done <= total)
		shape->sides[shared->done % 2][rung](rung);
	report_calls(calls);
}

static const struct shape *chosen_shape;
static long chosen_rung;

static __always_inline void climb(void)
{
	long visit = 0;

	while (shared->done < first)
		chosen_shape->sides[visit++ % 2][chosen_rung](chosen_rung);
	prctl(PR_SET_NAME, "measured");
	while (shared->done < total)
		chosen_shape->sides[visit++ % 2][chosen_rung](chosen_rung);
	prctl(PR_SET_NAME, "reporting");
}

static FRAME void elsewhere(int unused)
{
	(void)unused;
	climb();
	burn(1);
}

static void climb_on_fiber(void)
{
	static char stack[256 * 1024];
	ucontext_t fiber, back;

	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	fiber.uc_link = &back;
	makecontext(&fiber, (void (*)(void))elsewhere, 1, 0);
	swapcontext(&back, &fiber);
}

static __always_inline void measure_samples(const char *place, long period, long samples)
{
	first = WARM_UP * period / SLICE;
	total = first + samples * period / SLICE;
	share(total + 2 * SLICES_A_VISIT, PROFILE_NMIS);
	/* The table of a large file is read in the background. */
	wait_for_tables(open_pending());
	if (!place) {
		climb();
	} else if (!strcmp(place, "fiber")) {
		climb_on_fiber();
	} else if (!strcmp(place, "signal")) {
		signal(SIGUSR1, elsewhere);
		system_call(SYS_kill, getpid(), SIGUSR1);
	} else {
		errx(2, "unknown place: %s", place);
	}
	report_samples(samples);
}

int main(int argc, char **argv)
{
	int crowd;

	calling = argc == 6 && (!strcmp(argv[4], "switch") || !strcmp(argv[4], "call"));
	if (!calling && ((argc != 7 && argc != 9) || strcmp(argv[4], "sample")))
		errx(2, "usage: bench_ladder METER SHAPE DEPTH sample|switch|call NUMBER...");
	set_up_meter(argv[1]);
	chosen_shape = find_shape(strsep(&argv[2], ","));
	chosen_rung = atol(argv[3]) - MIN_DEPTH;
	if (chosen_rung < 0 || chosen_rung >= RUNGS)
		errx(2, "the depth must be from %d to %d", MIN_DEPTH, MIN_DEPTH + RUNGS - 1);
	if (calling) {
		if (!strcmp(argv[4], "switch"))
			measure_switches(chosen_shape, chosen_rung, atol(argv[5]));
		else
			measure_calls(chosen_shape, chosen_rung, atol(argv[5]));
		return 0;
	}
	crowd = argc == 9 ? add_crowd(atol(argv[7]), atol(argv[8])) : add_crowd(0, 0);
	if (atol(argv[6]))
		measure_samples(argv[2], atol(argv[5]), atol(argv[6]));
	close(crowd);
	wait_for_children();
	return 0;
}
