// SPDX-License-Identifier: GPL-2.0
/*
 * lbrctl serve: start-up and the main loop.
 *
 * A miss goes from the module (device.c) through misses.c to the inspector
 * process, which names the pages that the thread's stack needs. supply.c gets
 * their rules from the cache, or from one parser process for each file.
 * The main process alone has the device, and touches nothing that a profiled
 * process controls, so none can make it wait.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "clock.h"
#include "device.h"
#include "given.h"
#include "lbrctl.h"
#include "misses.h"
#include "privilege.h"
#include "supply.h"

/* Also fills any closed standard descriptor, which the device must not become. */
static int open_null(void)
{
	int null;

	do {
		null = open("/dev/null", O_RDWR);
		if (null < 0)
			err(EXIT_FAILURE, "cannot open /dev/null");
	} while (null <= STDERR_FILENO);
	return null;
}

/* The module names threads as our PID namespace does. */
static void require_own_proc(void)
{
	char self[16] = "";

	if (readlink("/proc/self", self, sizeof(self) - 1) < 0 || atoi(self) != getpid())
		errx(EXIT_FAILURE, "/proc is not mounted, or is that of another PID namespace");
}

static int catch_signals(void)
{
	sigset_t caught;
	int signals;

	sigemptyset(&caught);
	sigaddset(&caught, SIGCHLD);
	sigaddset(&caught, SIGINT);
	sigaddset(&caught, SIGTERM);
	sigprocmask(SIG_BLOCK, &caught, NULL);
	signal(SIGPIPE, SIG_IGN);
	signals = signalfd(-1, &caught, 0);
	if (signals < 0)
		err(EXIT_FAILURE, "cannot catch signals");
	return signals;
}

static void announce(pid_t pid)
{
	printf("lbrctl: serving as process %d\n", pid);
	fflush(stdout);
}

/* daemon() would not tell the caller which process to stop. */
static void go_to_background(int null)
{
	pid_t pid = chdir("/") ? -1 : fork();

	if (pid < 0)
		err(EXIT_FAILURE, "cannot go to the background");
	if (pid) {
		announce(pid);
		exit(EXIT_SUCCESS);
	}
	setsid();
	for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
		dup2(null, standard);
}

static bool told_to_stop(int signals)
{
	struct signalfd_siginfo received;

	if (read(signals, &received, sizeof(received)) < 0 || received.ssi_signo != SIGCHLD)
		return true;
	while (waitpid(-1, NULL, WNOHANG) > 0)
		;
	return false;
}

static int main_loop(int signals)
{
	enum { SIGNALS, MISSES, PARSERS, WAITS = PARSERS + MAX_PARSERS };
	struct pollfd waits[WAITS] = { [SIGNALS] = { .fd = signals, .events = POLLIN } };

	for (;;) {
		bool timed = misses_prepare_poll(&waits[MISSES]);

		timed |= supply_prepare_poll(&waits[PARSERS]);
		if (poll(waits, WAITS, timed ? CLOCK_TICK_MS : -1) < 0 && errno != EINTR) {
			syslog(LOG_ERR, "cannot wait: %m");
			return EXIT_FAILURE;
		}
		clock_advance();
		/* The children die with us. */
		if (waits[SIGNALS].revents && told_to_stop(signals))
			return EXIT_SUCCESS;
		/* In this order, as a miss may give a parser's place to another. */
		supply_after_poll(&waits[PARSERS]);
		misses_after_poll(&waits[MISSES]);
	}
}

int serve_command(bool detach)
{
	int null = open_null(), device = device_open(), signals = catch_signals();

	require_own_proc();
	if (privilege_limit_main())
		err(EXIT_FAILURE, "serving needs the capabilities that lbrctl(8) lists");

	openlog("lbrctl", LOG_PERROR, LOG_DAEMON);
	if (detach)
		go_to_background(null);
	else
		announce(getpid());
	close(null);

	/* Only now, as the background process would not inherit their memory. */
	device_init();
	given_init();
	misses_init(device);
	supply_init();
	return main_loop(signals);
}
