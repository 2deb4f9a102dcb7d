// SPDX-License-Identifier: GPL-2.0
/*
 * A library for rules_script.c. It recurses 100 deep before it works, so that
 * the LBR has lost every caller of library_run().
 *
 * -DFRAME_BYTES=N	changes that function's frame and nothing else
 * -DSLEEPS		sleeps in each round
 * -DREADS_CLOCK	spends each round in the vDSO
 * -DENDLESS_CFI	has unwind information that takes minutes to decode
 */
#include <sys/syscall.h>
#include <time.h>

#include "work.h"

#ifndef FRAME_BYTES
#define FRAME_BYTES 256
#endif

static inline __attribute__((always_inline)) void each_round(void)
{
#if defined(SLEEPS)
	struct timespec moment = { .tv_nsec = 200000 };
	long result = SYS_nanosleep;

	asm volatile("syscall" : "+a"(result) : "D"(&moment), "S"(0L) : "rcx", "r11", "memory");
#elif defined(READS_CLOCK)
	struct timespec now;

	for (int i = 0; i < 20; i++)
		clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#endif
}

DEFINE_PATH_WITH(work, each_round())

static FRAME void excursion(int depth)
{
	if (depth)
		excursion(depth - 1);
	burn(1);
}

FRAME void library_run(long rounds)
{
	char frame[FRAME_BYTES];

	asm volatile("" : : "r"(frame) : "memory");
	excursion(100);
	work_outer(rounds);
	burn(1);
#ifdef ENDLESS_CFI
	/* Each of 2,000 rows is found by decoding all the no-ops before it. */
	asm volatile(".rept 1000000; .cfi_escape 0, 0, 0, 0, 0, 0, 0, 0; .endr;"
		     ".rept 2000; nop; .cfi_escape 0; .endr");
#endif
}
