/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_QUALITY_H
#define LBRCTL_QUALITY_H

#include <stdio.h>

#include "sysfs.h"

/* The number of stacks that the counters of @module cover. */
unsigned long long quality_stacks(const struct module_state *module);

/* @period says since when the counters have run, as in "since loading". */
void quality_print(FILE *out, const struct module_state *module, const char *period);
/* Prints an object, or null if the counters could not be read. */
void quality_print_json(FILE *out, const struct module_state *module);

#endif
