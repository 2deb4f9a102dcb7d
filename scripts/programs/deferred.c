// SPDX-License-Identifier: GPL-2.0
/* Asks for a deferred callchain of its own next sleep, and prints the user's part. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

#define PAGE	4096

/* Older headers lack these. The flags follow read_format. */
#define DEFER_CALLCHAIN		(1ULL << 38)
#define DEFER_OUTPUT		(1ULL << 39)
#define RECORD_DEFERRED		22

DEFINE_PATH_WITH(work, usleep(10000))

int main(void)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CONTEXT_SWITCHES,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_CALLCHAIN,
	};
	const struct perf_event_header *header;
	struct perf_event_mmap_page *ring;
	const __u64 *chain;
	__u64 at, end;
	int fd;

	*(__u64 *)((char *)&attr + __builtin_offsetof(struct perf_event_attr, read_format) + 8) |=
		DEFER_CALLCHAIN | DEFER_OUTPUT;
	fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (fd < 0)
		err(1, "perf_event_open");
	ring = mmap(NULL, 17 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		err(1, "mmap");

	/* The first round may have to wait for pages too. */
	work_outer(1);
	at = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
	work_outer(1);
	end = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
	do {
		if (at == end)
			errx(1, "no deferred callchain");
		header = (void *)((char *)ring + PAGE + at);
		at += header->size;
	} while (header->type != RECORD_DEFERRED);
	/* It begins with the cookie that its samples hold. */
	chain = (const __u64 *)(header + 1) + 1;
	for (__u64 i = 1; i <= chain[0]; i++)
		printf("%llx\n", chain[i]);
	return 0;
}
