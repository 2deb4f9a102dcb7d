// SPDX-License-Identifier: GPL-2.0
/* Runs a command so that neither it nor the caller can tell that lbrctl stands between them. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "child.h"
#include "lbrctl.h"

static const int passed_on[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM };

/* posix_spawn() could not leave SIGCHLD ignored, and would ignore the C library's own signals. */
static pid_t start(char **argv, const sigset_t *mask, sighandler_t on_child)
{
	int channel[2], error;
	pid_t child = pipe2(channel, O_CLOEXEC) ? -1 : fork();

	if (child < 0)
		err(EXIT_CANNOT_RUN, "cannot run %s", *argv);
	if (!child) {
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, mask, NULL);
		execvp(*argv, argv);
		error = errno;
		_exit(write(channel[1], &error, sizeof(error)) < 0 ? EXIT_CANNOT_RUN : 0);
	}

	/* A successful exec closes the pipe with nothing in it. */
	close(channel[1]);
	if (read(channel[0], &error, sizeof(error)) == sizeof(error)) {
		waitpid(child, NULL, 0);
		errno = error;
		err(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s", *argv);
	}
	close(channel[0]);
	return child;
}

/* To many profilers a second interrupt means "stop without saving". */
static bool has_reached(pid_t child, const siginfo_t *info)
{
	/* A terminal's keys signal the whole process group. */
	if (info->si_code == SI_KERNEL)
		return (info->si_signo == SIGINT || info->si_signo == SIGQUIT) &&
		       getpgid(child) == getpgrp();
	/* As after kill(0, ...). */
	return info->si_pid == child;
}

int child_run(char **argv)
{
	sigset_t awaited, original;
	siginfo_t info;
	pid_t child;
	int status;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++)
		sigaddset(&awaited, passed_on[i]);
	sigprocmask(SIG_BLOCK, &awaited, &original);
	/* With SIGCHLD ignored, the kernel would discard the child's status. */
	child = start(argv, &original, signal(SIGCHLD, SIG_DFL));

	while (waitpid(child, &status, WNOHANG) != child) {
		if (sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD &&
		    !has_reached(child, &info))
			kill(child, info.si_signo);
	}
	return status;
}

/* A shell leaves a loop only if its child died of the interrupt, whatever its exit status. */
void child_imitate(int wait_status)
{
	int number = WTERMSIG(wait_status);
	sigset_t fatal;

	if (WIFEXITED(wait_status))
		exit(WEXITSTATUS(wait_status));

	/* A core of ours could overwrite the child's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, number);
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(number);
	/* A container's first process cannot kill itself. */
	exit(128 + number);
}
