// SPDX-License-Identifier: GPL-2.0
/*
 * The time that limits are measured in. It stands still while the helper is
 * stopped, so that no healthy file is given up when it continues.
 */
#include <sys/param.h>
#include <time.h>

#include "clock.h"

static __u64 elapsed = 1;

void clock_advance(void)
{
	static __u64 last;
	struct timespec time;
	__u64 now;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * 1000ULL + time.tv_nsec / 1000000;
	elapsed += MIN(now - last, CLOCK_TICK_MS);
	last = now;
}

__u64 clock_ms(void)
{
	return elapsed;
}
