// SPDX-License-Identifier: GPL-2.0
/*
 *	rules_script COUNTER STEP...
 *
 * Runs builds of rules_library.c, step by step. COUNTER is the file end_root.
 *
 * open=FILE	load a library in place of the last, and print its address
 * delete=FILE	unlink a file
 * settle	work until chains reach the root; fails after a minute or two
 * work=NAME	work for about 300 samples, with NAME as the thread's name
 * thread=NAME	settle and work in a new thread
 * fork		go on in a child
 * exec=FILE	go on in another build of this program
 * nobody	go on as an unprivileged user
 * kill=N,PID	send signal N
 * hold		print "holding", and wait for SIGUSR1
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "work.h"

#ifndef FRAME_BYTES
#define FRAME_BYTES 256
#endif

#ifndef ROUNDS_OF_WORK
#define ROUNDS_OF_WORK ROUNDS
#endif

static void (*library_run)(long rounds);
static int counter;

static long roots(void)
{
	char text[32] = "";

	if (pread(counter, text, sizeof(text) - 1, 0) < 0)
		err(1, "read the counter");
	return atol(text);
}

/* Without a @name, it settles. Both go through one frame, and so need the same rules. */
static FRAME void drive(const char *name)
{
	time_t deadline = time(NULL) + 100;
	char frame[FRAME_BYTES];
	long before, share;

	asm volatile("" : : "r"(frame) : "memory");
	if (name)
		prctl(PR_SET_NAME, name);
	/* A tenth of the work is 30 samples; a few could reach the root from elsewhere. */
	do {
		before = roots();
		library_run(name ? ROUNDS_OF_WORK : ROUNDS / 10);
		share = roots() - before;
		if (!name && time(NULL) > deadline)
			errx(1, "chains do not reach the root");
	} while (!name && share < 25);
	prctl(PR_SET_NAME, "between");
}

static void *thread_main(void *name)
{
	drive(NULL);
	drive(name);
	return NULL;
}

static void open_library(const char *path)
{
	static void *library;

	if (library)
		dlclose(library);
	library = dlopen(path, RTLD_NOW);
	if (!library)
		errx(1, "%s", dlerror());
	library_run = dlsym(library, "library_run");
	printf("%p\n", library_run);
}

static void hold(void)
{
	sigset_t wanted;

	sigemptyset(&wanted);
	sigaddset(&wanted, SIGUSR1);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	puts("holding");
	sigwaitinfo(&wanted, NULL);
}

/* The steps that do no work. @rest begins with the step's own place among the arguments. */
static bool arrange(const char *step, char *value, char **rest, char *counter_path)
{
	int status;

	if (!strcmp(step, "open")) {
		open_library(value);
	} else if (!strcmp(step, "delete")) {
		return !unlink(value);
	} else if (!strcmp(step, "fork")) {
		if (fork())
			exit(wait(&status) < 0 || status);
	} else if (!strcmp(step, "exec")) {
		rest[-1] = value;
		rest[0] = counter_path;
		return !execv(value, rest - 1);
	} else if (!strcmp(step, "nobody")) {
		return !setuid(65534);
	} else if (!strcmp(step, "kill")) {
		return !kill(atoi(strchr(value, ',') + 1), atoi(value));
	} else if (!strcmp(step, "hold")) {
		hold();
	} else {
		errx(1, "unknown step %s", step);
	}
	return true;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	setlinebuf(stdout);
	counter = argc > 1 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
	if (counter < 0)
		err(1, "open the counter");

	for (int i = 2; i < argc; i++) {
		char *value = argv[i], *step = strsep(&value, "=");

		if (!strcmp(step, "settle") || !strcmp(step, "work")) {
			drive(value);
		} else if (!strcmp(step, "thread")) {
			pthread_create(&thread, NULL, thread_main, value);
			pthread_join(thread, NULL);
		} else if (!arrange(step, value, &argv[i], argv[1])) {
			err(1, "%s", step);
		}
	}
	return 0;
}
