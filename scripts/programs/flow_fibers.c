// SPDX-License-Identifier: GPL-2.0
/*
 * Three fibers on adjacent stacks, which share their inner functions. The LBR
 * keeps the records of the one that ran before, whose return addresses are
 * alive a few kilobytes away. The task's name tells which one is running.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "flow.h"

#define FIBERS		3
#define STACK_SIZE	8192
#define TURN		8

DEFINE_PATH(after)

static const char * const names[FIBERS] = { "red", "green", "blue" };
static ucontext_t contexts[FIBERS], home;
static int running;
static long left;
static bool hide_exit;

/* Whether the code that fibers return to is mapped depends on where the C library lands. */
static inline __attribute__((always_inline)) void unmap_exit(void)
{
	static unsigned long page;

	if (!page)
		page = *(unsigned long *)contexts[FIBERS - 1].uc_mcontext.gregs[REG_RSP] & -4096UL;
	check(!madvise((void *)page, 4096, MADV_DONTNEED), "madvise");
}

static FRAME void hand_over(void)
{
	int from = running;

	running = (from + 1 + below(FIBERS - 1)) % FIBERS;
	left -= TURN;
	if (hide_exit)
		unmap_exit();
	prctl(PR_SET_NAME, names[running]);
	check(!swapcontext(&contexts[from], left > 0 ? &contexts[running] : &home), "swapcontext");
}

static FRAME void shared_wait(void)
{
	hand_over();
	burn(500);
	after_outer(TURN / 2);
	burn(250);
}

static FRAME void shared_step(void)
{
	shared_wait();
	burn(500);
}

/* The fibers wait at different depths, so a switch leaves too many records or too few. */
#define DEFINE_FIBER(name, wait)		\
	static FRAME void name##_task(void)	\
	{					\
		wait();				\
		burn(500);			\
	}					\
	static FRAME void name##_fiber(void)	\
	{					\
		for (;;) {			\
			name##_task();		\
			burn(250);		\
		}				\
	}

DEFINE_FIBER(red, shared_step)
DEFINE_FIBER(green, shared_step)
DEFINE_FIBER(blue, shared_wait)

static FRAME void run(char *stacks, long rounds)
{
	static void (*const entries[FIBERS])(void) = { red_fiber, green_fiber, blue_fiber };
	static int n;

	for (n = 0; n < FIBERS; n++) {
		check(!getcontext(&contexts[n]), "getcontext");
		contexts[n].uc_stack.ss_sp = stacks + n * STACK_SIZE;
		contexts[n].uc_stack.ss_size = STACK_SIZE;
		makecontext(&contexts[n], entries[n], 0);
	}
	left = rounds;
	prctl(PR_SET_NAME, names[running]);
	check(!swapcontext(&home, &contexts[running]), "swapcontext");
}

static FRAME void fibers_on_heap(long rounds)
{
	run(malloc(FIBERS * STACK_SIZE), rounds);
	burn(1);
}

/* The frames of main() and its callers lie just above, and are not the fibers' own. */
static FRAME void fibers_on_stack(long rounds)
{
	char stacks[FIBERS * STACK_SIZE];

	hide_exit = true;
	run(stacks, rounds);
	burn(1);
}

DEFINE_MAIN(SCENARIO(fibers_on_heap), SCENARIO(fibers_on_stack))
