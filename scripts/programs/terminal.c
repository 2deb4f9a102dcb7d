// SPDX-License-Identifier: GPL-2.0
/*
 *	terminal COMMAND...
 *
 * Runs a command on a terminal of its own, copies what it writes there, and
 * types Ctrl-C once it has written a line. Prints how the command ended.
 */
#include <err.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int terminal, status, lines = 0;
	pid_t child;
	char byte;

	if (argc < 2)
		errx(2, "give a command");
	child = forkpty(&terminal, NULL, NULL, NULL);
	if (child < 0)
		err(1, "forkpty");
	if (!child) {
		signal(SIGINT, SIG_DFL);
		execvp(argv[1], argv + 1);
		err(1, "%s", argv[1]);
	}
	while (read(terminal, &byte, 1) == 1) {
		putchar(byte);
		if (byte == '\n' && !lines++ && write(terminal, "\003", 1) != 1)
			err(1, "write");
	}
	waitpid(child, &status, 0);
	if (WIFSIGNALED(status))
		printf("killed by signal %d\n", WTERMSIG(status));
	else
		printf("exit status %d\n", WEXITSTATUS(status));
	return 0;
}
