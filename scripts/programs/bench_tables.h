/* SPDX-License-Identifier: GPL-2.0 */
/* Lets a measurement see the module's tables, and wait for its threads. */
#ifndef BENCH_TABLES_H
#define BENCH_TABLES_H

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define STATS	"/sys/bus/event_source/devices/software/lbr_callstack_stats/"

/* Opened beforehand, so that a measured span pays for one read and no more. */
static inline int open_pending(void)
{
	return open(STATS "tables_pending", O_RDONLY | O_CLOEXEC);
}

/* Without the module there is no such file, and the number is 0. */
static inline long read_stat(int file)
{
	char text[32] = "";

	if (file >= 0 && pread(file, text, sizeof(text) - 1, 0) <= 0)
		err(1, "cannot read the module's counters");
	return atol(text);
}

static inline long tables_bytes(void)
{
	int file = open(STATS "tables_bytes", O_RDONLY);
	long bytes = read_stat(file);

	close(file);
	return bytes;
}

/* Looks seldom, as each look is counted against the module. */
static inline void wait_for_tables(int pending)
{
	for (int looks = 0; read_stat(pending); looks++) {
		if (looks == 3000)
			errx(1, "tables are still pending after a minute");
		usleep(20000);
	}
}

#endif
