// SPDX-License-Identifier: GPL-2.0
/*
 * Plain calls and returns, in tasks that are scheduled in various ways.
 *
 *	tasks left, tasks right	take turns with each other over standard input and output
 *	tasks threads		work in two threads
 *	tasks migrate		move between CPUs 0 and 1
 *	tasks wait		say "ready", and work after SIGUSR1
 *	tasks syscalls [N]	spend most of the time in the kernel
 *	tasks deep		work below DEPTH levels of recursion
 *	tasks switch FILE	work, write 0 to FILE, work, write 1, work
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

#define DEPTH		50
#define ROUNDS_A_TURN	47

static unsigned long rounds;

static void take_turns(void)
{
	char token;

	if (write(STDOUT_FILENO, "", 1) != 1 || read(STDIN_FILENO, &token, 1) != 1)
		err(1, "taking turns");
}

static void change_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(rounds / ROUNDS_A_TURN % 2, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "sched_setaffinity");
}

static inline __attribute__((always_inline)) void enter_kernel(void)
{
	long number = SYS_getppid;

	asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
}

#define NOW_AND_THEN(action) (++rounds % ROUNDS_A_TURN ? (void)0 : (action))

DEFINE_PATH_WITH(left, NOW_AND_THEN(take_turns()))
DEFINE_PATH_WITH(right, NOW_AND_THEN(take_turns()))
DEFINE_PATH_WITH(migrant, NOW_AND_THEN(change_cpu()))
DEFINE_PATH_WITH(syscalls, enter_kernel())
DEFINE_PATH(first)
DEFINE_PATH(second)
DEFINE_PATH(third)

static FRAME void *thread(void *unused)
{
	second_outer(ROUNDS);
	return unused;
}

static FRAME void descend(int levels)
{
	if (levels > 1)
		descend(levels - 1);
	else
		first_outer(ROUNDS);
	burn(1);
}

static void wait_for_signal(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	puts("ready");
	fflush(stdout);
	sigwaitinfo(&set, NULL);
}

static void set_switch(const char *path, const char *value)
{
	int fd = open(path, O_WRONLY);

	if (fd < 0 || write(fd, value, 1) != 1 || close(fd))
		err(1, "%s", path);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	pthread_t other;

	if (!strcmp(mode, "left")) {
		left_outer(ROUNDS);
	} else if (!strcmp(mode, "right")) {
		right_outer(ROUNDS);
	} else if (!strcmp(mode, "threads")) {
		if (pthread_create(&other, NULL, thread, NULL))
			errx(1, "cannot start a thread");
		first_outer(ROUNDS);
		pthread_join(other, NULL);
	} else if (!strcmp(mode, "migrate")) {
		migrant_outer(ROUNDS);
	} else if (!strcmp(mode, "wait")) {
		wait_for_signal();
		first_outer(ROUNDS);
	} else if (!strcmp(mode, "syscalls")) {
		syscalls_outer(argc == 3 ? atol(argv[2]) : ROUNDS / 100);
	} else if (!strcmp(mode, "deep")) {
		descend(DEPTH);
	} else if (!strcmp(mode, "switch") && argc == 3) {
		first_outer(ROUNDS);
		set_switch(argv[2], "0");
		second_outer(ROUNDS);
		set_switch(argv[2], "1");
		third_outer(ROUNDS);
	} else {
		errx(2, "unknown mode '%s'", mode);
	}
	return 0;
}
