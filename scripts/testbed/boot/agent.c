// SPDX-License-Identifier: GPL-2.0
/*
 * Runs commands in the guest for the host, as process 1.
 *
 * The host writes the path of a job's directory to a serial port. The agent
 * runs the file "script" in it, with output to "stdout" and "stderr", and
 * answers "started PID" at once and "exited PID STATUS" later. In between it
 * sleeps, so it shows in no profile.
 *
 * With FIXED_LAYOUT on the kernel's command line, jobs start without address
 * randomisation. QEMU can then reuse the code that it has translated.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static void redirect(int fd, const char *path, int flags)
{
	int opened = open(path, flags | O_CLOEXEC);

	if (opened < 0 || dup2(opened, fd) < 0)
		err(127, "%s", path);
}

static void become_job(const char *directory)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (setsid() < 0 || chdir(directory))
		err(127, "%s", directory);
	redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
	redirect(STDOUT_FILENO, "stdout", O_WRONLY | O_APPEND);
	redirect(STDERR_FILENO, "stderr", O_WRONLY | O_APPEND);
	execl("/bin/sh", "sh", "script", NULL);
	err(127, "/bin/sh");
}

/* The host awaits "started" before it asks again, so input holds one line. */
static void start_job(int port)
{
	char directory[PATH_MAX];
	size_t length = 0;
	pid_t pid;

	do {
		ssize_t got = read(port, directory + length, sizeof(directory) - length);

		/* The port hangs up over a suspend. Were the host gone, so would the guest be. */
		if (got <= 0) {
			sleep(1);
			return;
		}
		length += got;
	} while (directory[length - 1] != '\n');
	directory[length - 1] = '\0';

	pid = fork();
	if (pid < 0)
		err(1, "fork");
	if (!pid)
		become_job(directory);
	dprintf(port, "started %d\n", pid);
}

/* Orphans are reaped and reported too; the host ignores them. */
static void reap(int port, int signals)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(signals, &info, sizeof(info)) < 0)
		err(1, "signalfd");
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		dprintf(port, "exited %d %d\n", pid, status);
}

int main(int argc, char **argv)
{
	int port, signals;
	sigset_t child;

	if (argc != 2)
		errx(2, "usage: agent PORT");

	if (getenv("FIXED_LAYOUT"))
		personality(ADDR_NO_RANDOMIZE);
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	signals = signalfd(-1, &child, SFD_CLOEXEC);
	port = open(argv[1], O_RDWR | O_CLOEXEC);
	if (signals < 0 || port < 0)
		err(1, "%s", argv[1]);

	dprintf(port, "ready\n");
	for (;;) {
		struct pollfd inputs[] = { { port, POLLIN }, { signals, POLLIN } };

		if (poll(inputs, 2, -1) < 0)
			err(1, "poll");
		if (inputs[0].revents)
			start_job(port);
		if (inputs[1].revents)
			reap(port, signals);
	}
}
