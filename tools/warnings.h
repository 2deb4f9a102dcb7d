/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_WARNINGS_H
#define LBRCTL_WARNINGS_H

#include <stdio.h>

#include "sysfs.h"

/* One for each kind that warnings_find() knows. */
#define MAX_WARNINGS	8

struct warning {
	/* The file that holds the limit to raise, or NULL if no limit is the cause. */
	const char *limit;
	char text[256];
};

struct warnings {
	struct warning entries[MAX_WARNINGS];
	size_t nr;
};

struct warnings warnings_find(const struct module_state *module);

void warnings_print(FILE *out, const struct warnings *warnings);
/* Prints an array. */
void warnings_print_json(FILE *out, const struct warnings *warnings);

#endif
