// SPDX-License-Identifier: GPL-2.0
/*
 * Executes itself, so that no fork or exit hides what an exec costs.
 *
 *	bench_exec TIMES
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char rest[24];

	if (argc != 2)
		errx(2, "usage: bench_exec TIMES");
	if (atol(argv[1]) <= 0)
		return 0;
	snprintf(rest, sizeof(rest), "%ld", atol(argv[1]) - 1);
	execl(argv[0], argv[0], rest, NULL);
	err(1, "%s", argv[0]);
}
