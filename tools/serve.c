// SPDX-License-Identifier: GPL-2.0
/*
 * lbrctl serve: holds the device open, and sleeps until it is told to stop.
 *
 * The module reads unwind tables itself, so there are no rules to give. The
 * command remains for the scripts and systemd units that start it.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <lbr_callstack.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lbrctl.h"
#include "sysfs.h"

#define DEVICE_PATH	"/dev/" LBRCS_DEVICE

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

/*
 * The device stays open until the process ends. It is never read: a CPU whose
 * first miss is still waiting reports no more.
 */
static void hold_device(void)
{
	int error;

	if (open(DEVICE_PATH, O_RDWR) >= 0)
		return;

	error = errno;
	if (access(MODULE_PATH, F_OK))
		errx(EXIT_NOT_LOADED, "the module is not loaded; see 'lbrctl status'");
	if (error == EBUSY)
		errx(EXIT_FAILURE, "another helper is running: " DEVICE_PATH " is busy");
	errno = error;
	if (error == EACCES || error == EPERM)
		err(EXIT_FAILURE, "serving needs root, with CAP_SYS_ADMIN: " DEVICE_PATH);
	err(EXIT_FAILURE, "cannot open " DEVICE_PATH);
}

static void explain_retirement(void)
{
	switch (sysfs_tables_mode()) {
	case TABLES_ON:
		warnx("serve is no longer needed: the module reads unwind tables itself");
		break;
	case TABLES_OFF:
		warnx("serve no longer gives rules, and the module has tables=0: %s",
		      "stacks deeper than the LBR stay short");
		warnx("to complete them, run '" TURN_TABLES_ON "'; serve is not needed for that");
		break;
	case TABLES_UNSUPPORTED:
		warnx("serve no longer gives rules, and the loaded module is too old to read %s",
		      "unwind tables: stacks deeper than the LBR stay short");
		warnx("to complete them, stop serve and load the current module");
		break;
	}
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

int serve_command(bool detach)
{
	int null = open_null(), received;
	sigset_t stop;

	hold_device();
	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	sigprocmask(SIG_BLOCK, &stop, NULL);
	signal(SIGPIPE, SIG_IGN);

	explain_retirement();
	if (detach)
		go_to_background(null);
	else
		announce(getpid());
	close(null);

	return sigwait(&stop, &received) ? EXIT_FAILURE : EXIT_SUCCESS;
}
