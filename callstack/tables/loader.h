/* SPDX-License-Identifier: GPL-2.0 */
/* Gives a range of an address space its tables, reading those that are not loaded. */
#ifndef LBRCS_LOADER_H
#define LBRCS_LOADER_H

#include <linux/jiffies.h>
#include <linux/mm_types.h>

/* When the read of one file is given up. */
#define LBRCS_READ_TIMEOUT	(30 * HZ)

/* Process context; may sleep. */
void lbrcs_load(struct mm_struct *mm, unsigned long start, unsigned long end, long patience);
void lbrcs_loads_cancel(void);
void lbrcs_loads_drain(void);

/* Process context; these do not sleep. */
bool lbrcs_is_loading(const struct mm_struct *mm);
unsigned int lbrcs_loads_count(void);

#endif /* LBRCS_LOADER_H */
