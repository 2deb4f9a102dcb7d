/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_DIAGNOSIS_H
#define LBRCTL_DIAGNOSIS_H

#include <stdio.h>

#include "sysfs.h"

/* A source of frames. */
struct source {
	bool in_use;
	/* Why it is not in use, or else how much of it there is. */
	char detail[256];
};

struct diagnosis {
	/* The exit status of "lbrctl status". */
	int status;
	char reason[256];
	char advice[256];
	struct source tables, code, lbr;
};

/* @module is NULL if it is not loaded. */
struct diagnosis diagnose(const struct module_state *module);

void diagnosis_print_sources(FILE *out, const struct diagnosis *diagnosis);
/* Prints members of an object, without its braces. */
void diagnosis_print_json(FILE *out, const struct diagnosis *diagnosis);

#endif
