// SPDX-License-Identifier: GPL-2.0
/*
 *	rules_script COUNTER STEP...
 *
 * Runs builds of rules_library.c, step by step. COUNTER is the file end_root.
 *
 * open=FILE	load a library in place of the last, and print its address
 * rule=true	give /dev/lbr_callstack the rule for the frame of library_run()
 * rule=false	give it a rule that says that library_run() has no caller
 * settle	work until chains reach the root; fails after a minute or two
 * work=NAME	work for about 300 samples, with NAME as the thread's name
 * thread=NAME	settle and work in a new thread
 * fork		go on in a child
 * exec=FILE	go on in another build of this program
 * kill=N,PID	send signal N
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
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../include/uapi/lbr_callstack.h"
#include "work.h"

#ifndef FRAME_BYTES
#define FRAME_BYTES 256
#endif

static void *library;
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
		library_run(name ? ROUNDS : ROUNDS / 10);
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
	if (library)
		dlclose(library);
	library = dlopen(path, RTLD_NOW);
	if (!library)
		errx(1, "%s", dlerror());
	library_run = dlsym(library, "library_run");
	printf("%p\n", library_run);
}

/* The device stays open, as closing it would drop the rule. */
static bool give_rule(bool truthful)
{
	unsigned long start = (unsigned long)library_run;
	struct lbrcs_rule rules[] = {
		{ .start = start - start % LBRCS_PAGE_SIZE, .base = LBRCS_BASE_NONE },
		{ .start = start, .base = LBRCS_BASE_ROOT },
	};
	struct lbrcs_answer answer = {
		.ticket.tid = getpid(), .rules = (unsigned long)rules, .nr_rules = 2,
	};
	int device = open("/dev/" LBRCS_DEVICE, O_RDWR);

	if (truthful) {
		library_run(0);
		rules[1].base = LBRCS_BASE_SP;
		rules[1].cfa_offset = *(long *)dlsym(library, "library_cfa_offset");
		rules[1].bp_slot = LBRCS_BP_UNKNOWN;
	}
	return device >= 0 && !ioctl(device, LBRCS_IOC_BEGIN, &answer.ticket) &&
	       !ioctl(device, LBRCS_IOC_ADD, &answer);
}

/* The steps that do no work. @rest begins with the step's own place among the arguments. */
static bool arrange(const char *step, char *value, char **rest, char *counter_path)
{
	int status;

	if (!strcmp(step, "open")) {
		open_library(value);
		return true;
	}
	if (!strcmp(step, "fork")) {
		if (fork())
			exit(wait(&status) < 0 || status);
		return true;
	}
	if (!strcmp(step, "exec")) {
		rest[-1] = value;
		rest[0] = counter_path;
		return !execv(value, rest - 1);
	}
	if (!strcmp(step, "rule"))
		return give_rule(!strcmp(value, "true"));
	if (!strcmp(step, "kill"))
		return !kill(atoi(strchr(value, ',') + 1), atoi(value));
	errx(1, "unknown step %s", step);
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
