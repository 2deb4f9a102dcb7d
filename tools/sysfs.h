/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_SYSFS_H
#define LBRCTL_SYSFS_H

#include <stdbool.h>
#include <stddef.h>

#define MAX_COUNTERS	128

struct counter {
	char name[64];
	unsigned long long value;
};

/* The files of Documentation/ABI/testing/sysfs-lbr_callstack. */
struct module_state {
	char switch_path[128];
	char holder[32];
	bool enabled, armed, helper;
	unsigned long long depth, tasks, rules_bytes;
	/* None unless the caller is root. */
	struct counter counters[MAX_COUNTERS];
	size_t nr_counters;
};

/* Returns false if the module is not loaded. Exits on any other failure. */
bool sysfs_read_module(struct module_state *state);

/* Whether the kernel's own PMU driver found an LBR. */
bool sysfs_has_lbr(void);

#endif
