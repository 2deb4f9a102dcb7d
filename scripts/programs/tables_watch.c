// SPDX-License-Identifier: GPL-2.0
/*
 * Watches a file with fanotify, as a virus scanner would, and allows everything.
 *
 *	tables_watch FILE
 *
 * It prints "watching", and then "open" or "read" before it allows each.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/fanotify.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	const int group = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
	const int mask = FAN_OPEN_PERM | FAN_ACCESS_PERM | FAN_ACCESS;
	struct fanotify_event_metadata event;

	if (argc != 2)
		errx(2, "usage: tables_watch FILE");
	if (group < 0 || fanotify_mark(group, FAN_MARK_ADD, mask, AT_FDCWD, argv[1]))
		err(1, "fanotify");
	dprintf(STDOUT_FILENO, "watching\n");
	while (read(group, &event, sizeof(event)) == sizeof(event)) {
		struct fanotify_response response = { .fd = event.fd, .response = FAN_ALLOW };

		dprintf(STDOUT_FILENO, event.mask & FAN_OPEN_PERM ? "open\n" : "read\n");
		if (event.mask != FAN_ACCESS && write(group, &response, sizeof(response)) < 0)
			err(1, "write");
		close(event.fd);
	}
	err(1, "read");
}
