// SPDX-License-Identifier: GPL-2.0
/* Two ways in which runtimes start a fiber. No table calls a frame of these the root. */
#include "flow.h"

#define STACK	(64 << 10)

DEFINE_PATH(work)

FRAME void first(long rounds)
{
	work_outer(rounds);
	exit(0);
}

/* It has no table, and the frame pointer is 0 when it makes its call. */
asm(".text; .type starter, @function; starter: xor %ebp, %ebp; mov %rsp, %rbx; call first; ud2;"
	".size starter, . - starter");

/* Jumps to @entry on a new stack, whose words are all @fill. */
static void start(const char *entry, long rounds, int fill, int words)
{
	long *stack = memset(malloc(STACK), fill, STACK);

	asm volatile("mov %0, %%rsp; jmp *%1"
		     : : "r"(stack + STACK / sizeof(long) - words), "r"(entry), "D"(rounds)
		     : "memory");
}

static FRAME void null_return(long rounds)
{
	start((const char *)first, rounds, 0, 17);
}

static FRAME void null_link(long rounds)
{
	const char *entry;

	asm("lea starter(%%rip), %0" : "=r"(entry));
	start(entry, rounds, 0x55, 16);
}

DEFINE_MAIN(SCENARIO(null_return), SCENARIO(null_link))
