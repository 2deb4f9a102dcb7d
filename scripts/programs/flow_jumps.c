// SPDX-License-Identifier: GPL-2.0
/* longjmp() leaves records of calls that never return, and their return addresses. */
#include <alloca.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "flow_exits.h"

static sigjmp_buf landing;

static FRAME void leave(void)
{
	burn(200);
	siglongjmp(landing, 1);
}

static FRAME void catcher(void (*before)(long), void (*after)(long), long rounds)
{
	if (!sigsetjmp(landing, 0))
		before(1);
	burn(100);
	after(rounds);
	burn(50);
}

/* The function that is jumped to never returns. */
static FRAME void longjmp_loop(long rounds)
{
	static long left;

	left = rounds * 2 / 3;
	if (sigsetjmp(landing, 0)) {
		burn(50);
		after_outer(1);
	}
	if (left--)
		doomed_outer(1);
	burn(1);
}

/*
 * Several samples fall between two jumps. The calls are direct: a context switch loses the target
 * of an indirect one, which would cut all of those samples at once.
 */
static FRAME void slow_catcher(void)
{
	if (!sigsetjmp(landing, 0))
		doomed_outer(1);
	burn(100);
	after_outer(500);
	burn(50);
}

static FRAME void longjmp_seldom(long rounds)
{
	for (; rounds > 0; rounds -= 500)
		slow_catcher();
}

static FRAME void longjmp_dead_frames(long rounds)
{
	for (; rounds > 0; rounds -= 2)
		catcher(doomed_outer, after_hollow, 1);
}

/* The dead frames become part of the frame that was jumped to. */
static FRAME void growing_catcher(void)
{
	if (!sigsetjmp(landing, 0))
		doomed_outer(1);
	keep(alloca(512 + below(512)));
	burn(300);
	after_outer(1);
	burn(50);
}

static FRAME void longjmp_alloca(long rounds)
{
	for (; rounds > 0; rounds -= 2)
		growing_catcher();
}

/* As in an interpreter, one indirect call leads to what fails and to what follows. */
static FRAME void dispatch(void (*function)(long))
{
	if (!sigsetjmp(landing, 0))
		function(1);
	burn(100);
}

static FRAME void longjmp_one_site(long rounds)
{
	for (; rounds > 0; rounds--)
		dispatch(below(2) ? doomed_outer : after_hollow);
}

/* The stale records are the same as the live ones. */
static FRAME void recurse(int depth)
{
	if (depth == 3 && sigsetjmp(landing, 0))
		after_hollow(1);
	else if (depth < 7)
		recurse(depth + 1);
	else
		leave();
	burn(50);
}

static FRAME void longjmp_recursion(long rounds)
{
	for (; rounds > 0; rounds -= 2)
		recurse(1);
}

static FRAME void jumping_handler(int number)
{
	doomed_outer(number);
	burn(1);
}

static FRAME void trap(long unused)
{
	asm volatile("ud2" : : "r"(unused));
	burn(1);
}

static void *untouched;

/*
 * Both a dead signal frame and its handler's frames lie under what comes next.
 * So do pointers among the libraries that could be those at a fiber's start.
 */
static FRAME void after_cavern(long rounds)
{
	void *unused[1024];

	unused[256] = untouched;
	unused[257] = untouched;
	keep(unused);
	burn(1000);
	after_outer(rounds);
	burn(1);
}

static FRAME void longjmp_from_handler(long rounds)
{
	struct sigaction action = { .sa_handler = jumping_handler, .sa_flags = SA_NODEFER };

	check(!sigaction(SIGILL, &action, NULL), "sigaction");
	untouched = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 64;
	for (; rounds > 0; rounds -= 8)
		catcher(trap, after_cavern, 5);
}

DEFINE_MAIN(SCENARIO(longjmp_loop), SCENARIO(longjmp_seldom), SCENARIO(longjmp_dead_frames),
	    SCENARIO(longjmp_alloca), SCENARIO(longjmp_one_site), SCENARIO(longjmp_recursion),
	    SCENARIO(longjmp_from_handler))
