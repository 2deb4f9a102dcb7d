// SPDX-License-Identifier: GPL-2.0
/* Works after each kind of event that unbalances calls and returns, in a path of its own. */
#include <csetjmp>
#include <csignal>
#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define TIMES	100

static std::jmp_buf landing;

/* The tests know these by their plain names. */
extern "C" {
DEFINE_PATH(signalled)
DEFINE_PATH(forked)
DEFINE_PATH(jumped)
DEFINE_PATH(thrown)

static void handler(int)
{
}

static FRAME void abandoned(int depth, int jump)
{
	if (depth)
		abandoned(depth - 1, jump);
	else if (jump > 0)
		std::longjmp(landing, 1);
	else if (!jump)
		throw depth;
	burn(1);
}

static FRAME void after_signalled(void)
{
	std::signal(SIGUSR1, handler);
	for (int i = 0; i < TIMES; i++) {
		std::raise(SIGUSR1);
		signalled_outer(ROUNDS / TIMES);
	}
}

static FRAME void after_forked(void)
{
	int status;

	if (!fork()) {
		forked_outer(ROUNDS);
		_exit(0);
	}
	if (wait(&status) < 0 || status)
		errx(1, "the child failed");
}

static FRAME void after_jumped(void)
{
	for (volatile int i = 0; i < TIMES; i++) {
		if (!setjmp(landing))
			abandoned(3, true);
		jumped_outer(ROUNDS / TIMES);
	}
}

static FRAME void after_thrown(void)
{
	for (int i = 0; i < TIMES; i++) {
		try {
			abandoned(3, false);
		} catch (int) {
		}
		thrown_outer(ROUNDS / TIMES);
	}
}
}

int main()
{
	after_signalled();
	after_forked();
	after_jumped();
	after_thrown();
	return 0;
}
