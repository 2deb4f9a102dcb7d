// SPDX-License-Identifier: GPL-2.0
/* The many ways in which compilers, linkers and people make a call. */
#include <ctype.h>
#include <time.h>

#include "flow.h"

DEFINE_PATH(work)

static void (*volatile work_pointer)(long) = work_outer;

/* None of the hop_* functions is on the stack once it has jumped. */
static FRAME void hop_indirect(long rounds)
{
	burn(100);
	work_pointer(rounds);
}

static FRAME void hop_direct(long rounds)
{
	burn(100);
	if (below(2))
		hop_indirect(rounds);
	else
		work_outer(rounds);
}

static FRAME void hop_first(long rounds)
{
	asm volatile("" : : : "rbx", "rbp", "r12");
	burn(100);
	hop_direct(rounds);
}

static FRAME void tail_calls(long rounds)
{
	for (; rounds > 0; rounds -= 3) {
		hop_first(1);
		hop_direct(1);
	}
}

static FRAME int library_caller(int letter)
{
	int (*volatile through_got)(int) = toascii;

	return (toupper)(letter) + (isalpha)(letter) + through_got(letter);
}

/* A good share of the instructions are those of the stubs. */
static FRAME void plt_stubs(long rounds)
{
	for (long n = 0; n < 25 * rounds; n++)
		library_caller(n & 0x7f);
}

/* With LD_BIND_NOT, every call goes through the dynamic linker. */
static FRAME void lazy_binding(long rounds)
{
	for (long n = 0; n < rounds * 2 / 3; n++)
		library_caller(n & 0x7f);
}

static FRAME void clock_reader(void)
{
	struct timespec now;

	check(!clock_gettime(CLOCK_MONOTONIC_COARSE, &now), "clock_gettime");
}

static FRAME void vdso_calls(long rounds)
{
	for (long n = 0; n < 15 * rounds; n++)
		clock_reader();
}

/* Built with thunks, each of these calls and returns is a call and a return more. */
static FRAME void thunk_caller(void)
{
	work_pointer(1);
	burn(50);
}

static FRAME void retpolines(long rounds)
{
	void (*volatile caller)(void) = thunk_caller;

	while (rounds--)
		caller();
}

/* As 32-bit code finds its own address: a call with no return. */
static FRAME void locator(void)
{
	asm volatile("call 1f; 1: pop %%rax" : : : "rax", "memory");
	burn(100);
	work_outer(1);
	burn(50);
}

static FRAME void zero_length_calls(long rounds)
{
	for (; rounds > 0; rounds--)
		locator();
}

/*
 * length_N makes a call of N bytes to length_N+1, with the target in %rax and
 * %r8, and its address in %rdx and %r9. The long ones repeat a segment prefix.
 */
asm(".macro link length, next, prefixes, call:vararg\n"
"	.pushsection .data\n"
"pointer_\\length: .quad \\next\n"
"	.popsection\n"
"	.type length_\\length, @function\n"
"length_\\length:\n"
"	lea pointer_\\length(%rip), %rdx\n"
"	mov (%rdx), %rax\n"
"	mov %rax, %r8\n"
"	mov %rdx, %r9\n"
"	xor %ecx, %ecx\n"
"1:	.fill \\prefixes, 1, 0x2e\n"
"	\\call\n"
"	.if . - 1b - \\length\n"
"	.error \"the call has another length\"\n"
"	.endif\n"
"	mov $30, %ecx\n"
"2:	dec %ecx\n"
"	jnz 2b\n"
"	ret\n"
"	.size length_\\length, . - length_\\length\n"
".endm\n"
".pushsection .text\n"
"link 2, length_3, 0, call *%rax\n"
"link 3, length_4, 0, call *%r8\n"
"link 4, length_5, 0, call *(%r9, %rcx)\n"
"link 5, length_6, 0, call length_6\n"
"link 6, length_7, 0, call *pointer_6(%rip)\n"
"link 7, length_8, 0, {disp32} call *(%rdx, %rcx)\n"
"link 8, length_9, 0, {disp32} call *(%r9, %rcx)\n"
"link 9, length_10, 4, call length_10\n"
"link 10, length_11, 8, call *%rax\n"
"link 11, length_12, 5, call *pointer_11(%rip)\n"
"link 12, length_13, 4, {disp32} call *(%r9, %rcx)\n"
"link 13, length_14, 10, call *%r8\n"
"link 14, length_15, 9, call length_15\n"
"link 15, length_end, 7, {disp32} call *(%r9, %rcx)\n"
".popsection\n");

static FRAME __attribute__((used)) void length_end(void)
{
	burn(100);
}

static FRAME void call_lengths(long rounds)
{
	for (; rounds > 0; rounds--)
		asm volatile("call length_2" : : : "rax", "rcx", "rdx", "r8", "r9", "memory");
	/* A function that calls another has no red zone to be overwritten. */
	work_outer(1);
	burn(1);
}

/* The test puts return probes on both. */
static FRAME void probed_inner(void)
{
	work_outer(20);
	burn(2000);
}

static FRAME void probed_outer(void)
{
	probed_inner();
	burn(2000);
}

static FRAME void return_probes(long rounds)
{
	for (; rounds > 0; rounds -= 30) {
		probed_outer();
		burn(1000);
	}
}

DEFINE_MAIN(SCENARIO(tail_calls), SCENARIO(plt_stubs), SCENARIO(lazy_binding),
	    SCENARIO(vdso_calls), SCENARIO(retpolines), SCENARIO(zero_length_calls),
	    SCENARIO(call_lengths), SCENARIO(return_probes))
