/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_SYSFS_H
#define LBRCTL_SYSFS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define MODULE_NAME	"lbr_callstack"
#define MODULE_PATH	"/sys/module/" MODULE_NAME
#define PARAMETERS	MODULE_PATH "/parameters/"
#define PMUS		"/sys/bus/event_source/devices"
#define SWITCH		PMUS "/software/" MODULE_NAME

#define MAX_COUNTS	256

struct count {
	/* Printable ASCII. There is room for a file name of 29 bytes in octal, and an address. */
	char name[144];
	unsigned long long value;
};

struct counts {
	struct count entries[MAX_COUNTS];
	size_t nr;
};

/* The files of Documentation/ABI/testing/sysfs-lbr_callstack. */
struct module_state {
	/* Differs each time that the module is loaded. */
	ino_t instance;
	char holder[32];
	char lbr_fault[256];
	bool enabled, armed, lbr_enabled, tables_enabled, code_enabled;
	unsigned long long depth, tasks, max_tasks, max_unwind_mips;
	unsigned long long tables, tables_bytes, tables_pending, max_tables_kb;
	/* These are empty unless the caller is root. */
	struct counts counters, cut_files, cut_places;
};

enum sysfs_result {
	SYSFS_LOADED,
	SYSFS_NOT_LOADED,
	/* The cause has been printed. */
	SYSFS_FAILED,
};

enum sysfs_result sysfs_read_module(struct module_state *state);

/* Empties the lists of cuts, if the caller may. */
void sysfs_clear_cuts(void);

/* Whether the kernel's own PMU driver found an LBR. */
bool sysfs_has_lbr(void);

/* 0 if there is no such entry. */
unsigned long long count_of(const struct counts *counts, const char *name);

#endif
