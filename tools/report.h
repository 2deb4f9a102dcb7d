/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_REPORT_H
#define LBRCTL_REPORT_H

#include <stdio.h>

#include "sysfs.h"

/*
 * @module is NULL if it is not loaded. @period says since when its counters
 * have run. Returns the exit status that stands for the module's state.
 */
int report(FILE *out, bool json, const struct module_state *module, const char *period);

#endif
