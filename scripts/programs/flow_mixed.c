// SPDX-License-Identifier: GPL-2.0
/* Code with frame pointers among code without, and other uses for the register. */
#include <stdio.h>
#include <unistd.h>

#include "flow.h"

#define FRAMELESS	__attribute__((noipa, optimize("omit-frame-pointer")))
#define DEPTH		50

DEFINE_PATH(work)

/* Long enough that a slow machine still has to switch tasks. */
static FRAME void sleeper(long rounds)
{
	for (; rounds > 0; rounds -= 100)
		usleep(2000);
}

static FRAME void sleep_in_libc(long rounds)
{
	descend(DEPTH, sleeper, rounds);
	burn(1);
}

/* These parts of the C library keep data in the frame pointer. */
static FRAME void formatter(long rounds)
{
	char text[64];

	for (; rounds > 0; rounds -= 3)
		snprintf(text, sizeof(text), "%ld %s %.3f", rounds, "of", rounds / 7.0);
}

static FRAME void work_in_libc(long rounds)
{
	descend(DEPTH, formatter, rounds);
	burn(1);
}

/* These leave the frame pointer alone: every link is sound, and each hides a caller. */
static FRAMELESS void frameless_inner(void)
{
	burn(100);
	work_outer(1);
	burn(50);
}

static FRAME void framed(void)
{
	frameless_inner();
	burn(50);
}

static FRAMELESS void frameless_outer(void)
{
	framed();
	burn(100);
}

static FRAME void skipped_callers(long rounds)
{
	for (; rounds > 0; rounds -= 3) {
		frameless_outer();
		frameless_inner();
	}
}

struct node {
	const struct node *next;
	const void *code;
};

static FRAME void *return_address(void)
{
	return __builtin_return_address(0);
}

static FRAME void *bystander(void)
{
	void *address = return_address();

	burn(1);
	return address;
}

static FRAMELESS void with_junk(const void *junk)
{
	asm volatile("mov %0, %%rbp" : : "r"(junk) : "rbp");
	burn(100);
	work_outer(1);
	burn(50);
}

/* Lists on the stack and off it, one of them a ring, and values that are no pointers. */
static FRAME void junk_source(const void *code, long rounds)
{
	struct node near[4] __attribute__((aligned(16))), *far = calloc(4, sizeof(*far));
	struct node ring = { &ring, code };
	const void *junk[] = { near, far, &ring, (char *)near + 3, code, (void *)42, (void *)-8L };

	for (int n = 0; n < 4; n++) {
		near[n] = (struct node){ n < 3 ? &near[n + 1] : NULL, code };
		far[n] = (struct node){ n < 3 ? &far[n + 1] : NULL, code };
	}
	for (; rounds > 0; rounds--)
		with_junk(junk[below(sizeof(junk) / sizeof(junk[0]))]);
}

/* The lists hold true return addresses, as a saved backtrace does. */
static FRAME void junk_links(long rounds)
{
	junk_source(bystander(), rounds);
	burn(1);
}

/* The lists hold callbacks, and no record is left to contradict them. */
static FRAME void junk_past_the_lbr(long rounds)
{
	descend(DEPTH, work_outer, 1);
	junk_source(bystander, rounds);
	burn(1);
}

DEFINE_MAIN(SCENARIO(sleep_in_libc), SCENARIO(work_in_libc), SCENARIO(skipped_callers),
	    SCENARIO(junk_links), SCENARIO(junk_past_the_lbr))
