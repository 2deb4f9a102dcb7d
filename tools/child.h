/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_CHILD_H
#define LBRCTL_CHILD_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* A child's only descriptor: a packet socket to the main process. */
#define CHILD_SOCKET	0

struct child {
	bool running;
	int socket;
	int pidfd;
};

/* Calls @run(@argument) in a new process called @name. Logs a failure. */
bool child_start(struct child *child, const char *name, void (*run)(const void *argument),
		 const void *argument);

/* Kills the child and does not wait: a hung file system can keep it for ever. */
void child_stop(struct child *child);

/* Neither of these blocks. child_receive() returns 0 if the child has ended. */
bool child_send(const struct child *child, const void *message, size_t size);
size_t child_receive(const struct child *child, void *message, size_t size);

/* Zeroed memory that no child inherits, for what we know of other processes. */
void *child_hidden_memory(size_t size);

#endif
