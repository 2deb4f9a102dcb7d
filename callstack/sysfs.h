/* SPDX-License-Identifier: GPL-2.0 */
/* The switch and lbr_callstack_stats/, beside the software and core PMUs' own files. */
#ifndef LBRCS_SYSFS_H
#define LBRCS_SYSFS_H

#include <linux/perf_event.h>

/* Process context. */
int lbrcs_sysfs_init(const struct pmu *any_pmu);
void lbrcs_sysfs_exit(void);

#endif /* LBRCS_SYSFS_H */
