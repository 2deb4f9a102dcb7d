// SPDX-License-Identifier: GPL-2.0
/*
 * Changes its mappings from several threads, while they work in them.
 *
 *	churn ROUNDS LIBRARY...
 *
 * The libraries are builds of tables_library.c. In each round a thread opens
 * one, works below its relay() and closes it. Now and then it forks there. The
 * child works too, and then exits or runs this program for one round.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tables_library.h"
#include "work.h"

#define THREADS		3
#define FORK_ONE_IN	4
#define WORK		1500

static char **arguments;
static int nr_libraries;
static long rounds;
static __thread unsigned int seed;

DEFINE_PATH(work)

/* The libraries' constructor calls it. */
void dive(void)
{
}

static FRAME void visit(void)
{
	const int replace = rand_r(&seed) % 2;
	int status;
	pid_t child;

	work_outer(WORK);
	if (rounds == 1 || rand_r(&seed) % FORK_ONE_IN)
		return;
	child = fork();
	if (!child) {
		work_outer(WORK);
		arguments[1] = "1";
		if (replace)
			execv(arguments[0], arguments);
		_exit(replace);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		errx(1, "a child failed");
}

static FRAME void *thread(void *unused)
{
	seed = gettid();
	for (long left = rounds; left > 0; left--) {
		void *library = dlopen(arguments[2 + rand_r(&seed) % nr_libraries], RTLD_NOW);
		void (*relay)(void (*next)(void), void *decoy);

		if (!library)
			errx(1, "%s", dlerror());
		relay = dlsym(library, "relay");
		relay(visit, (char *)work_outer + 1);
		dlclose(library);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];

	if (argc < 3)
		errx(2, "usage: churn ROUNDS LIBRARY...");
	arguments = argv;
	rounds = atol(argv[1]);
	nr_libraries = argc - 2;
	for (int i = 0; i < THREADS; i++) {
		if (pthread_create(&threads[i], NULL, thread, NULL))
			errx(1, "cannot start a thread");
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
