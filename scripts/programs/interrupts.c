// SPDX-License-Identifier: GPL-2.0
/*
 * Says "ready", waits for SIGINT, and prints who sent each one.
 *
 * Two that are pending at once would merge, so the parent is stopped until the
 * first has been taken. It passes signals on in the order of their numbers:
 * once a SIGTERM has come through, any SIGINT from it has too.
 */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
	siginfo_t info;
	sigset_t awaited;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	kill(getppid(), SIGSTOP);
	setlinebuf(stdout);
	puts("ready");

	while (sigwaitinfo(&awaited, &info) == SIGINT) {
		printf("interrupt from the %s\n",
		       info.si_code == SI_KERNEL ? "terminal" : "parent");
		/* The parent does not send the command's own signals back. */
		if (!fork()) {
			kill(getsid(0), SIGCONT);
			kill(getsid(0), SIGTERM);
			_exit(0);
		}
	}
	return 0;
}
