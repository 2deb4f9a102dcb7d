/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Puts an unusual frame in the middle of a stack. MODE in the environment says where:
 *
 *	shallow	the whole stack fits in the LBR
 *	primed	the same, after one deep call has overwritten the LBR
 *	deep	40 calls below the frame push its record out of the LBR
 *	under	the frame has its record, but lies under 40 calls that have lost theirs
 *
 * The calls are run > [upper_39 .. upper_00] > repeat > the frame > inward >
 * [lower_39 .. lower_00] > work_outer. harness/odd_frames.py has the true stacks.
 *
 * With RECURSIVE defined, descend() stands for all but the top of each ladder. Even a first
 * sample then has the steps for its whole stack, so that only a missing table can cut it.
 */
#ifndef SELFTESTS_FLOW_DEPTH_H
#define SELFTESTS_FLOW_DEPTH_H

#include <alloca.h>

#include "flow.h"
#include "ladder.h"

#define ALIGNMENTS	4

/* It must call inward(), and may use @size, a small multiple of 16 that varies. */
typedef void odd_frame(long size);

static odd_frame *const *odd_frames;
static int nr_odd_frames, deep;

/* Frames take 16 to 96 bytes. */
#define RUNG(name, next)					\
	static FRAME void name(long rounds)			\
	{							\
		char unused[8 + __COUNTER__ * 5 % 6 * 16];	\
								\
		keep(unused);					\
		next(rounds);					\
		asm volatile("");				\
	}

#ifdef RECURSIVE
#define LADDER(name, foot)					\
	static FRAME void name##_39(long rounds)		\
	{							\
		descend(39, foot, rounds);			\
		asm volatile("");				\
	}
#else
#define LADDER(name, foot)	LADDER_40(RUNG, name, foot)
#endif

DEFINE_PATH(work)
LADDER(lower, work_outer)

/* It changes %rbx, so that its caller's value is only in a save slot. */
static FRAME __attribute__((used)) void inward(void)
{
	asm volatile("xor %%ebx, %%ebx" : : : "rbx");
	(deep ? lower_39 : work_outer)(2);
	burn(1);
}

/* These leave dead return addresses where the unusual frame is about to be. */
RUNG(litter_0, (void))
RUNG(litter_1, litter_0)
RUNG(litter_2, litter_1)
RUNG(litter_3, litter_2)
RUNG(litter_4, litter_3)

#ifdef LEAN_REPEAT
static odd_frame *next_frame;
static long next_size;

static FRAME void choose(void)
{
	next_frame = odd_frames[below(nr_odd_frames)];
	next_size = 16 + 16 * below(12);
}

/* It saves no register, so that run()'s %rbp is only where the unusual frame has put it. */
static FRAME void repeat(long rounds)
{
	static volatile long left;

	for (left = rounds; left > 0; left -= 2) {
		choose();
		litter_4(0);
		next_frame(next_size);
	}
}
#else
static FRAME void repeat(long rounds)
{
	for (; rounds > 0; rounds -= 2) {
		litter_4(0);
		odd_frames[below(nr_odd_frames)](16 + 16 * below(12));
	}
}
#endif

LADDER(upper, repeat)

/* With alloca() its own rule needs %rbp, which the unusual frame may have put anywhere. */
static FRAME void run(odd_frame *const *frames, int count, long rounds)
{
	const char *mode = getenv("MODE") ?: "shallow";
	int under = !strcmp(mode, "under");

	deep = !strcmp(mode, "deep");
	if (!strcmp(mode, "primed"))
		lower_39(0);
	else if (!deep && !under && strcmp(mode, "shallow"))
		errx(2, "MODE must be shallow, primed, deep or under");
	odd_frames = frames;
	nr_odd_frames = count;
	for (int n = 0; n < ALIGNMENTS; n++) {
		keep(alloca(1));
		(under ? upper_39 : repeat)(rounds / ALIGNMENTS);
	}
}

/* A scenario that calls the given functions at random. */
#define DEFINE_SCENARIO(name, ...)						\
	static FRAME void name(long rounds)					\
	{									\
		static odd_frame *const frames[] = { __VA_ARGS__ };		\
										\
		run(frames, sizeof(frames) / sizeof(frames[0]), rounds);	\
		burn(1);							\
	}

#endif
