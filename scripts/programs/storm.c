// SPDX-License-Identifier: GPL-2.0
/*
 *	storm N			starts and ends N processes and N threads, a few at a time
 *	storm N COMMAND...	then runs COMMAND in its place, from deep in its stack
 */
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define AT_ONCE	3
#define SHORT	300

static char **command;

static void replace(void)
{
	execv(command[0], command);
	err(1, "%s", command[0]);
}

DEFINE_PATH(child)
DEFINE_PATH(thread)
DEFINE_PATH_WITH(last, replace())

static FRAME void *thread(void *unused)
{
	thread_outer(SHORT);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[AT_ONCE];
	int status;

	for (long left = argc > 1 ? atol(argv[1]) : 0; left > 0; left -= AT_ONCE) {
		for (int i = 0; i < AT_ONCE; i++) {
			if (!fork()) {
				child_outer(SHORT);
				_exit(0);
			}
			if (pthread_create(&threads[i], NULL, thread, NULL))
				errx(1, "cannot start a thread");
		}
		for (int i = 0; i < AT_ONCE; i++) {
			if (pthread_join(threads[i], NULL) || wait(&status) < 0 || status)
				errx(1, "a task failed");
		}
	}
	command = argv + 2;
	if (argc > 2)
		last_outer(1);
	return 0;
}
