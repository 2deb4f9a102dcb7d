/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Puts an unusual frame in the middle of a stack. MODE in the environment says where:
 *
 *	shallow	the whole stack fits in the LBR
 *	deep	40 calls below the frame push its record out of the LBR
 *	under	the frame has its record, but lies under 40 calls that have lost theirs
 *
 * The calls are run > [upper_39 .. upper_00] > repeat > the frame > inward >
 * [lower_39 .. lower_00] > work_outer. harness/odd_frames.py has the true stacks.
 */
#ifndef SELFTESTS_FLOW_DEPTH_H
#define SELFTESTS_FLOW_DEPTH_H

#include <alloca.h>

#include "flow.h"

#define ALIGNMENTS	4

/* It must call inward(), and may use @size, a small multiple of 16 that varies. */
typedef void odd_frame(long size);

static odd_frame *const *odd_frames;
static int nr_odd_frames, deep;

#define DEFINE_RUNG(name, next, size)		\
	static FRAME void name(long rounds)	\
	{					\
		char unused[size];		\
						\
		keep(unused);			\
		next(rounds);			\
		asm volatile("");		\
	}
#define DEFINE_5(p, a, b, c, d, e, next)					\
	static void p##e(long rounds);						\
	DEFINE_RUNG(p##a, next, 8) DEFINE_RUNG(p##b, p##a, 88)			\
	DEFINE_RUNG(p##c, p##b, 24) DEFINE_RUNG(p##d, p##c, 8) DEFINE_RUNG(p##e, p##d, 40)
#define DEFINE_10(p, n, next)							\
	static void p##n##9(long rounds);					\
	DEFINE_5(p##n, 0, 1, 2, 3, 4, next) DEFINE_5(p##n, 5, 6, 7, 8, 9, p##n##4)
#define DEFINE_40(p, next)							\
	static void p##_39(long rounds);					\
	DEFINE_10(p##_, 0, next) DEFINE_10(p##_, 1, p##_09)			\
	DEFINE_10(p##_, 2, p##_19) DEFINE_10(p##_, 3, p##_29)

DEFINE_PATH(work)
DEFINE_40(lower, work_outer)

/* It changes %rbx, so that its caller's value is only in a save slot. */
static FRAME __attribute__((used)) void inward(void)
{
	asm volatile("xor %%ebx, %%ebx" : : : "rbx");
	(deep ? lower_39 : work_outer)(2);
	burn(1);
}

/* These leave dead return addresses where the unusual frame is about to be. */
DEFINE_5(litter_, 0, 1, 2, 3, 4, (void))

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

DEFINE_40(upper, repeat)

/* With alloca() its own rule needs %rbp, which the unusual frame may have put anywhere. */
static FRAME void run(odd_frame *const *frames, int count, long rounds)
{
	const char *mode = getenv("MODE") ?: "shallow";
	int under = !strcmp(mode, "under");

	deep = !strcmp(mode, "deep");
	if (!deep && !under && strcmp(mode, "shallow"))
		errx(2, "MODE must be shallow, deep or under");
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
