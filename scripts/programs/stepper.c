// SPDX-License-Identifier: GPL-2.0
/* A child works, and now and then its parent single-steps it through calls and returns. */
#include <err.h>
#include <signal.h>
#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define STOPS	5
/* It ends at another depth than it began. */
#define STEPS	800

static long rounds;

static inline __attribute__((always_inline)) void stop_now_and_then(void)
{
	if (rounds++ % (ROUNDS / STOPS) == 0)
		asm volatile("int3");
}

DEFINE_PATH_WITH(work, stop_now_and_then())

static int resume(pid_t child, int how)
{
	int status;

	if (ptrace(how, child, NULL, NULL) || waitpid(child, &status, 0) < 0)
		err(1, "ptrace");
	return status;
}

int main(void)
{
	pid_t child = fork();
	int status, stops = 0;

	if (!child) {
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL))
			err(1, "ptrace");
		work_outer(ROUNDS);
		return 0;
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		err(1, "no child");
	for (; WIFSTOPPED(status); stops++) {
		for (int i = 0; i < STEPS; i++)
			resume(child, PTRACE_SINGLESTEP);
		status = resume(child, PTRACE_CONT);
	}
	return status || stops != STOPS;
}
