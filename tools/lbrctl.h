/* SPDX-License-Identifier: GPL-2.0 */
/* The commands, and their exit statuses. */
#ifndef LBRCTL_H
#define LBRCTL_H

#include <stdbool.h>

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))

/* EXIT_SUCCESS and EXIT_FAILURE come before these. */
enum {
	EXIT_USAGE = 2,
	EXIT_NOT_LOADED,
	EXIT_UNSUPPORTED_CPU,
	EXIT_LBR_HIDDEN,
	EXIT_SWITCHED_OFF,
	EXIT_LBR_HELD,
	/* For run, as in the shell. */
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND,
};

int status_command(bool json);
_Noreturn void run_command(char **argv, bool json);

#endif
