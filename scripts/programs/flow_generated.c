// SPDX-License-Identifier: GPL-2.0
/* Code that is made at run time, and made anew with other frames at the same addresses. */
#include <sys/mman.h>

#include "flow.h"

/* harness/cases.py names the functions by these. */
#define BASE		((unsigned char *)0x10000000)
#define SPACING		256
#define FUNCTIONS	3

#define VERSIONS	10

DEFINE_PATH(work)

static unsigned char *emit(unsigned char *at, const char *opcode, long operand, size_t size)
{
	at = (unsigned char *)stpcpy((char *)at, opcode);
	memcpy(at, &operand, size);
	return at + size;
}

/* Function 0 calls work_outer() through a register, and each other one calls the one before. */
static void generate(int number)
{
	unsigned char *at = BASE + number * SPACING;
	long frame = 8 + 16 * below(40);

	for (int n = below(16); n; n--)
		at = emit(at, "\x90", 0, 0);			/* nop */
	at = emit(at, "\x48\x81\xec", frame, 4);		/* sub $frame, %rsp */
	if (number) {
		at = emit(at, "\xe8", BASE + (number - 1) * SPACING - (at + 5), 4);
	} else {
		at = emit(at, "\x48\xb8", (long)work_outer, 8);	/* mov $work_outer, %rax */
		at = emit(at, "\xff\xd0", 0, 0);		/* call *%rax */
	}
	at = emit(at, "\xb9", 150, 4);				/* mov $150, %ecx */
	at = emit(at, "\xff\xc9\x75\xfc", 0, 0);		/* 1: dec %ecx; jnz 1b */
	at = emit(at, "\x48\x81\xc4", frame, 4);		/* add $frame, %rsp */
	emit(at, "\xc3", 0, 0);					/* ret */
}

static FRAME void generated_code(long rounds)
{
	void (*outermost)(long rounds) = (void *)&BASE[(FUNCTIONS - 1) * SPACING];

	check(mmap(BASE, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
		   -1, 0) == BASE, "mmap");
	for (int version = 0; version < VERSIONS; version++) {
		check(!mprotect(BASE, 4096, PROT_READ | PROT_WRITE), "mprotect");
		for (int n = 0; n < FUNCTIONS; n++)
			generate(n);
		check(!mprotect(BASE, 4096, PROT_READ | PROT_EXEC), "mprotect");
		for (long n = 0; n < rounds / VERSIONS / 2; n++)
			outermost(1);
	}
}

DEFINE_MAIN(SCENARIO(generated_code))
