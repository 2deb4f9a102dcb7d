/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_SYSFS_H
#define LBRCTL_SYSFS_H

#include <stdbool.h>
#include <stddef.h>

#define MODULE_PATH	"/sys/module/lbr_callstack"
#define TABLES_PATH	MODULE_PATH "/parameters/tables"
#define MAX_TABLES_PATH	MODULE_PATH "/parameters/max_tables_kb"
#define TURN_TABLES_ON	"echo 1 >" TABLES_PATH

#define MAX_COUNTERS	128

enum tables_mode {
	/* The module predates unwind tables, and has none of their files. */
	TABLES_UNSUPPORTED,
	TABLES_OFF,
	TABLES_ON,
};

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
	enum tables_mode tables_mode;
	unsigned long long tables, tables_bytes, tables_pending, max_tables_kb;
	/* None unless the caller is root. */
	struct counter counters[MAX_COUNTERS];
	size_t nr_counters;
};

/* Returns false if the module is not loaded. Exits on any other failure. */
bool sysfs_read_module(struct module_state *state);

/* The parameter "tables" of the loaded module. */
enum tables_mode sysfs_tables_mode(void);

/* Whether the kernel's own PMU driver found an LBR. */
bool sysfs_has_lbr(void);

#endif
