// SPDX-License-Identifier: GPL-2.0
/*
 * Makes system calls from two places in turn, with frames of one size. Taking
 * the registers of the call before gives a stack that cannot exist.
 *
 *	entries ROUNDS
 */
#include <err.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "work.h"

#define SIDE(name)									\
	static FRAME void name##_leaf(void)						\
	{										\
		long number = SYS_getppid;						\
											\
		asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");	\
	}										\
	static FRAME void name(void)							\
	{										\
		name##_leaf();								\
		burn(1);								\
	}

SIDE(east)
SIDE(west)

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: entries ROUNDS");
	for (long left = atol(argv[1]); left > 0; left--) {
		east();
		west();
	}
	return 0;
}
