// SPDX-License-Identifier: GPL-2.0
/* Code that is made at run time, and made anew with other frames at the same addresses. */
#include <sys/mman.h>

#include "flow_depth.h"

/* harness/cases.py names the functions by these. */
#ifndef SHARING
#define SHARING	MAP_PRIVATE
#endif
#define BASE		((unsigned char *)0x10000000)
#define SPACING		256
#define FUNCTIONS	3

#define VERSIONS	10

static unsigned char *emit(unsigned char *at, const char *opcode, long operand, size_t size)
{
	at = (unsigned char *)stpcpy((char *)at, opcode);
	memcpy(at, &operand, size);
	return at + size;
}

static unsigned char *emit_burn(unsigned char *at, long turns)
{
	at = emit(at, "\xb9", turns, 4);			/* mov $turns, %ecx */
	return emit(at, "\xff\xc9\x75\xfc", 0, 0);		/* 1: dec %ecx; jnz 1b */
}

static void map_code(int protection)
{
	check(mmap(BASE, 4096, protection, SHARING | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
		   -1, 0) == BASE, "mmap");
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
	at = emit_burn(at, 150);
	at = emit(at, "\x48\x81\xc4", frame, 4);		/* add $frame, %rsp */
	emit(at, "\xc3", 0, 0);					/* ret */
}

static FRAME void generated_code(long rounds)
{
	void (*outermost)(long rounds) = (void *)&BASE[(FUNCTIONS - 1) * SPACING];

	map_code(PROT_NONE);
	for (int version = 0; version < VERSIONS; version++) {
		check(!mprotect(BASE, 4096, PROT_READ | PROT_WRITE), "mprotect");
		for (int n = 0; n < FUNCTIONS; n++)
			generate(n);
		check(!mprotect(BASE, 4096, PROT_READ | PROT_EXEC), "mprotect");
		for (long n = 0; n < rounds / VERSIONS / 2; n++)
			outermost(1);
	}
}

/* The versions differ in nothing but the frame's size, so they have the same return address. */
static void generate_version(long frame)
{
	unsigned char *at = emit(BASE, "\x48\x81\xec", frame, 4);	/* sub $frame, %rsp */

	at = emit_burn(at, 150);
	at = emit(at, "\x48\xb8", (long)inward, 8);		/* mov $inward, %rax */
	at = emit(at, "\xff\xd0", 0, 0);			/* call *%rax */
	at = emit(at, "\x48\x81\xc4", frame, 4);		/* add $frame, %rsp */
	emit(at, "\xc3", 0, 0);					/* ret */
}

/* The last version runs for two thirds of the time. */
static FRAME void run_versions(long rounds, int writing, int running)
{
	static void (*const code)(long size) = (void *)BASE;
	static const long frames[] = { 24, 136, 72, 200 };

	map_code(running);
	for (int n = 0; n < 4; n++) {
		check(writing == running || !mprotect(BASE, 4096, writing), "mprotect");
		generate_version(frames[n]);
		check(writing == running || !mprotect(BASE, 4096, running), "mprotect");
		run(&code, 1, n < 3 ? rounds / 9 : rounds * 2 / 3);
	}
	burn(1);
}

static FRAME void replaced_code(long rounds)
{
	run_versions(rounds, PROT_READ | PROT_WRITE, PROT_READ | PROT_EXEC);
	burn(1);
}

/* No system call tells the kernel of the change. */
static FRAME void overwritten_code(long rounds)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC;

	run_versions(rounds, all, all);
	burn(1);
}

/* Like an interpreter, it has a frame pointer, and pushes a return address by hand. */
static void generate_interpreter(int number, int calls)
{
	unsigned char *at = BASE + number * SPACING, *resume = at + SPACING / 2;
	long callee = number ? (long)(at - SPACING) : (long)work_outer;

	memset(at, 0xcc, SPACING);				/* int3 */
	at = emit(at, "\x55\x48\x89\xe5", 0, 0);		/* push %rbp; mov %rsp, %rbp */
	at = emit(at, "\x48\xb8", callee, 8);			/* mov $callee, %rax */
	if (calls) {
		resume = emit(at, "\xff\xd0", 0, 0);		/* call *%rax */
	} else {
		at = emit(at, "\x68", (long)resume, 4);		/* push $resume */
		emit(at, "\xff\xe0", 0, 0);			/* jmp *%rax */
	}
	emit(emit_burn(resume, 150), "\x5d\xc3", 0, 0);		/* pop %rbp; ret */
}

/* Each pass returns more often than it calls, so the second finds its callers' records gone. */
static FRAME void interpret(void)
{
	void (*outermost)(long rounds) = (void *)&BASE[(FUNCTIONS - 1) * SPACING];

	outermost(1);
	outermost(1);
	burn(1);
}

DEFINE_PATH_WITH(host, interpret());

static inline __attribute__((always_inline)) void run_interpreter(long rounds, int calls_work)
{
	map_code(PROT_READ | PROT_WRITE | PROT_EXEC);
	for (int n = 0; n < FUNCTIONS; n++)
		generate_interpreter(n, calls_work && !n);
	host_outer(rounds / 5);
	burn(1);
}

static FRAME void pushed_returns(long rounds)
{
	run_interpreter(rounds, 0);
}

static FRAME void interpreter_calls(long rounds)
{
	run_interpreter(rounds, 1);
}

DEFINE_MAIN(SCENARIO(generated_code), SCENARIO(replaced_code), SCENARIO(overwritten_code),
	    SCENARIO(pushed_returns), SCENARIO(interpreter_calls))
