// SPDX-License-Identifier: GPL-2.0
/* Frames that are half built, of changing size, all alike, or large. */
#include <alloca.h>

#include "flow.h"

DEFINE_PATH(work)

/* Nothing but a prologue, a call and an epilogue. */
#define DEFINE_SHELL(name, next)							\
	static FRAME void name(void)							\
	{										\
		char unused[40];							\
											\
		asm volatile("" : "=m"(unused) : : "rbx", "r12", "r13", "r14", "r15");	\
		next;									\
		asm volatile("");							\
	}

DEFINE_SHELL(shell_leaf, (void)0)
DEFINE_SHELL(shell_inner, shell_leaf())
DEFINE_SHELL(shell_outer, (shell_inner(), shell_leaf()))

static FRAME void prologues(long rounds)
{
	for (long n = 0; n < 16 * rounds; n++)
		shell_outer();
}

/* Earlier rounds have left copies of the same return addresses in what is allocated. */
#define DEFINE_GROWING(name, next)			\
	static FRAME void name(void)			\
	{						\
		keep(alloca(16 + 16 * below(200)));	\
		burn(100);				\
		next;					\
		burn(50);				\
	}

DEFINE_GROWING(grow_inner, work_outer(1))
DEFINE_GROWING(grow_middle, grow_inner())
DEFINE_GROWING(grow_outer, grow_middle())

static FRAME void alloca_frames(long rounds)
{
	for (; rounds > 0; rounds -= 2)
		grow_outer();
}

static void odd(int depth);

/* Direct and mutual recursion from several sites, with dead copies of each in every frame. */
static FRAME void even(int depth)
{
	char unused[200];

	keep(unused);
	burn(20);
	if (depth > 0 && below(2))
		even(depth - 1);
	else if (depth > 0)
		odd(depth - 1);
	if (depth > 0 && !below(8))
		even(depth / 2);
	burn(10);
}

static FRAME void odd(int depth)
{
	even(depth);
	burn(20);
}

static FRAME void recursion(long rounds)
{
	for (; rounds > 0; rounds -= 2)
		even(below(2) ? 12 : 10);
}

/* Most pages of these frames are never touched, and so are not mapped. */
#define DEFINE_LARGE(number, next)		\
	static FRAME void large_##number(void)	\
	{					\
		char unused[16 * 1024];		\
						\
		keep(unused);			\
		next;				\
		burn(50);			\
	}

DEFINE_LARGE(0, work_outer(1))
DEFINE_LARGE(1, large_0())
DEFINE_LARGE(2, large_1())
DEFINE_LARGE(3, large_2())
DEFINE_LARGE(4, large_3())
DEFINE_LARGE(5, large_4())
DEFINE_LARGE(6, large_5())
DEFINE_LARGE(7, large_6())
DEFINE_LARGE(8, large_7())
DEFINE_LARGE(9, large_8())

static FRAME void large_frames(long rounds)
{
	for (; rounds > 0; rounds -= 2)
		large_9();
}

/* Now every page is mapped, and has to be searched. */
static FRAME void dirty_stack(void)
{
	char below_here[192 * 1024];

	for (size_t n = 0; n < sizeof(below_here); n += 1024)
		*(volatile char *)&below_here[n] = 1;
}

static FRAME void large_used_frames(long rounds)
{
	dirty_stack();
	for (; rounds > 0; rounds -= 2)
		large_9();
}

static FRAME void deep_frames(long rounds)
{
	for (; rounds > 0; rounds -= 10)
		descend(50, work_outer, 10);
}

DEFINE_MAIN(SCENARIO(prologues), SCENARIO(alloca_frames), SCENARIO(recursion),
	    SCENARIO(large_frames), SCENARIO(large_used_frames), SCENARIO(deep_frames))
