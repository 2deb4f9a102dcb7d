// SPDX-License-Identifier: GPL-2.0
/* A child inherits its parent's stack; a thread and a new image do not. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "flow.h"

#define TASKS	10

DEFINE_PATH(parent)
DEFINE_PATH(child)

static void reap(pid_t pid)
{
	int status;

	check(pid > 0 && waitpid(pid, &status, 0) == pid && !status, "the child");
}

static FRAME pid_t split(void)
{
	pid_t pid = fork();

	burn(1);
	return pid;
}

/* The child returns through frames that it never called. */
static FRAME void forker(long rounds)
{
	pid_t pid = split();

	if (!pid) {
		child_outer(rounds * 3 / 4);
		_exit(0);
	}
	parent_outer(rounds / 4);
	reap(pid);
}

static FRAME void fork_children(long rounds)
{
	for (int n = 0; n < TASKS; n++)
		descend(3, forker, rounds / TASKS);
}

/* The child writes over the stack below the parent's frame, and never returns. */
static FRAME void vforker(long rounds)
{
	pid_t pid = vfork();

	if (!pid) {
		child_outer(rounds / 2);
		_exit(0);
	}
	parent_outer(rounds / 2);
	reap(pid);
}

static FRAME void vfork_children(long rounds)
{
	for (int n = 0; n < TASKS; n++)
		descend(3, vforker, rounds / TASKS);
}

static FRAME void *thread(void *rounds)
{
	child_outer((long)rounds);
	return NULL;
}

/* Each thread gets the stack that the last one left. */
static FRAME void spawner(long rounds)
{
	pthread_t id;

	check(!pthread_create(&id, NULL, thread, (void *)(rounds * 3 / 4)), "pthread_create");
	parent_outer(rounds / 4);
	check(!pthread_join(id, NULL), "pthread_join");
}

static FRAME void new_threads(long rounds)
{
	for (int n = 0; n < TASKS; n++)
		descend(3, spawner, rounds / TASKS);
}

/* Built without PIE, the new image has its calls where the old one had them. */
static FRAME void replace(long rounds)
{
	char text[32];

	snprintf(text, sizeof(text), "%ld", rounds);
	check(!execl("/proc/self/exe", "flow_tasks", "exec_self", text, NULL), "exec");
}

static FRAME void exec_self(long rounds)
{
	child_outer(ROUNDS / 5);
	if (rounds > ROUNDS / 5)
		descend(3, replace, rounds - ROUNDS / 5);
	burn(1);
}

DEFINE_MAIN(SCENARIO(fork_children), SCENARIO(vfork_children), SCENARIO(new_threads),
	    SCENARIO(exec_self))
