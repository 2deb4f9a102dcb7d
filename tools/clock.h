/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_CLOCK_H
#define LBRCTL_CLOCK_H

#include <linux/types.h>

/* While a time limit is running, the main loop turns at least this often. */
#define CLOCK_TICK_MS	1000

/* Called once in each turn of the main loop. */
void clock_advance(void);

/* Never 0. */
__u64 clock_ms(void);

#endif
