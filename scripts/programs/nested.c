// SPDX-License-Identifier: GPL-2.0
/* Plain calls and returns. With "forever" it says "ready" and never ends. */
#include <stdio.h>
#include <string.h>

#include "work.h"

DEFINE_PATH(work)

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "forever")) {
		puts("ready");
		fflush(stdout);
		for (;;)
			work_outer(10);
	}
	work_outer(ROUNDS);
	return 0;
}
