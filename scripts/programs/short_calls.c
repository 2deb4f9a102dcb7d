// SPDX-License-Identifier: GPL-2.0
/*
 * Functions of a few instructions, so that the stack changes between a PEBS
 * record and its interrupt. Each has one caller: mixing the two moments gives
 * a stack that cannot exist.
 *
 *	short_calls plain|syscall|signal|jump ROUNDS
 */
#include <err.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "work.h"

#define SIDE(name)				\
	static FRAME void name##_leaf(void)	\
	{					\
		burn(1);			\
	}					\
	static FRAME void name(void)		\
	{					\
		name##_leaf();			\
		burn(1);			\
	}

SIDE(east)
SIDE(west)

static long rounds;
static jmp_buf back;

static FRAME void enter_kernel(void)
{
	long number = SYS_getppid;

	asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
}

static FRAME void alternate(long turns, int with_syscall)
{
	while (turns--) {
		east();
		west();
		if (with_syscall && turns % 8 == 0)
			enter_kernel();
	}
}

static FRAME void handler(int signal __attribute__((unused)))
{
	alternate(rounds, 0);
	exit(0);
}

static FRAME void trap(void)
{
	asm volatile("int3; nop");
}

/* Leaves its own record and that of longjmp() in the LBR. */
static FRAME void abandoned(void)
{
	_longjmp(back, 1);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: short_calls plain|syscall|signal|jump ROUNDS");
	rounds = atol(argv[2]);

	if (!strcmp(argv[1], "signal")) {
		signal(SIGTRAP, handler);
		trap();
	} else if (!strcmp(argv[1], "jump")) {
		for (; rounds > 0; rounds -= 1000) {
			if (!_setjmp(back))
				abandoned();
			alternate(1000, 0);
		}
	} else {
		alternate(rounds, !strcmp(argv[1], "syscall"));
	}
	return 0;
}
