// SPDX-License-Identifier: GPL-2.0
/*
 * Works in up to three paths, with a shell command before each but the first.
 * main() is never left, so its callers outlast whatever the commands do.
 *
 *	phases [COMMAND [COMMAND]]
 */
#include <err.h>
#include <stdlib.h>

#include "work.h"

DEFINE_PATH(first)
DEFINE_PATH(second)
DEFINE_PATH(third)

static void shell(const char *command)
{
	if (system(command))
		errx(1, "failed: %s", command);
}

int main(int argc, char **argv)
{
	first_outer(ROUNDS);
	if (argc > 1) {
		shell(argv[1]);
		second_outer(ROUNDS);
	}
	if (argc > 2) {
		shell(argv[2]);
		third_outer(ROUNDS);
	}
	return 0;
}
