// SPDX-License-Identifier: GPL-2.0
/*
 * Recurses 100 deep before it works, so that the LBR has lost every caller of
 * run(). Only unwind tables complete its stacks.
 */
#include "work.h"

DEFINE_PATH(work)

static FRAME void excursion(int depth)
{
	if (depth)
		excursion(depth - 1);
	burn(1);
}

static FRAME void run(void)
{
	char frame[256];

	asm volatile("" : : "r"(frame) : "memory");
	excursion(100);
	work_outer(ROUNDS);
	burn(1);
}

int main(void)
{
	/* A direct call could be found on the stack without a table. */
	void (*volatile indirect)(void) = run;

	indirect();
	return 0;
}
