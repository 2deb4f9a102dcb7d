// SPDX-License-Identifier: GPL-2.0
/* Child processes, which do all that a profiled process could make crash or hang. */
#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <syslog.h>
#include <unistd.h>

#include "child.h"

bool child_start(struct child *child, const char *name, void (*run)(const void *argument),
		 const void *argument)
{
	int ends[2], pidfd;
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends)) {
		syslog(LOG_ERR, "cannot make a socket for %s: %m", name);
		return false;
	}

	pid = fork();
	if (!pid) {
		if (dup2(ends[1], CHILD_SOCKET) < 0 || close_range(CHILD_SOCKET + 1, ~0U, 0))
			_exit(EXIT_FAILURE);
		prctl(PR_SET_NAME, name);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run(argument);
		_exit(EXIT_SUCCESS);
	}

	pidfd = pid < 0 ? -1 : syscall(SYS_pidfd_open, pid, 0);
	if (pidfd < 0) {
		syslog(LOG_ERR, "cannot start %s: %m", name);
		close(ends[0]);
	}
	close(ends[1]);
	*child = (struct child){ .running = pidfd >= 0, .socket = ends[0], .pidfd = pidfd };
	return child->running;
}

void child_stop(struct child *child)
{
	if (!child->running)
		return;
	syscall(SYS_pidfd_send_signal, child->pidfd, SIGKILL, NULL, 0);
	close(child->pidfd);
	close(child->socket);
	child->running = false;
}

bool child_send(const struct child *child, const void *message, size_t size)
{
	return send(child->socket, message, size, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

size_t child_receive(const struct child *child, void *message, size_t size)
{
	ssize_t received = recv(child->socket, message, size, MSG_DONTWAIT);

	return received < 0 ? 0 : received;
}

void *child_hidden_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED || madvise(memory, size, MADV_DONTFORK))
		err(EXIT_FAILURE, "cannot allocate %zu bytes", size);
	/* One huge page would be more than most runs use. */
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}
