// SPDX-License-Identifier: GPL-2.0
/*
 * A library for rules_script.c. It recurses 100 deep before it works, so that
 * the LBR has lost every caller of library_run().
 *
 * -DFRAME_BYTES=N	changes that function's frame and nothing else
 */
#include "work.h"

#ifndef FRAME_BYTES
#define FRAME_BYTES 256
#endif

#ifdef __x86_64__
#define SP "rsp"
#else
#define SP "esp"
#endif

DEFINE_PATH(work)

/* Set by library_run(): the distance from its stack pointer to its caller's. */
long library_cfa_offset;

static FRAME void excursion(int depth)
{
	if (depth)
		excursion(depth - 1);
	burn(1);
}

FRAME void library_run(long rounds)
{
	char frame[FRAME_BYTES], *sp;

	asm volatile("mov %%" SP ", %0" : "=r"(sp) : "r"(frame) : "memory");
	library_cfa_offset = (char *)__builtin_dwarf_cfa() - sp;
	excursion(100);
	work_outer(rounds);
	burn(1);
}
