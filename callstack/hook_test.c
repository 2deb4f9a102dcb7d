// SPDX-License-Identifier: GPL-2.0
/*
 * ftrace lists a function, and places a hook on it, even if the compiler has
 * inlined every call. Only a real event shows that the hook fires. The events
 * here have no buffer, so their samples are made and then dropped.
 */

#include <linux/mman.h>
#include <linux/net.h>
#include <linux/perf_event.h>
#include <linux/sched.h>

#include "hook_test.h"

/* A sleep can end before the task has left the CPU. */
#define MAX_SLEEPS	100

const char *const lbrcs_callchain_sites[] = {
	"security_perf_event_alloc", "security_perf_event_free", "perf_swevent_init",
	"get_perf_callchain", "perf_callchain_user", NULL
};

/* Samples the user callchain of the task that loads the module. Returns 0 or an error. */
int lbrcs_call_callchain_sites(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_CONTEXT_SWITCHES,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_CALLCHAIN,
		.exclude_callchain_kernel = 1,
	};
	struct perf_event *event = perf_event_create_kernel_counter(&attr, -1, current, NULL, NULL);
	unsigned int n;

	if (IS_ERR(event))
		return PTR_ERR(event);
	for (n = 0; n < MAX_SLEEPS && !local64_read(&event->count); n++)
		schedule_timeout_uninterruptible(1);
	perf_event_release_kernel(event);
	return n < MAX_SLEEPS ? 0 : -ETIMEDOUT;
}

const char *const lbrcs_mapping_sites[] = { "perf_event_mmap", "security_inode_free", NULL };

/* Makes a mapping in the task that loads the module, and frees an inode. Returns 0 or an error. */
int lbrcs_call_mapping_sites(void)
{
	const unsigned long address = vm_mmap(NULL, 0, PAGE_SIZE, PROT_NONE,
					      MAP_PRIVATE | MAP_ANONYMOUS, 0);
	struct socket *socket;

	if (IS_ERR_VALUE(address))
		return address;
	vm_munmap(address, PAGE_SIZE);
	/* A file's inode would be freed only after the system call, and a socket's is at once. */
	socket = sock_alloc();
	if (!socket)
		return -ENOMEM;
	sock_release(socket);
	return 0;
}

const char *const lbrcs_lbr_sites[] = {
	"x86_pmu_hw_config", "intel_pmu_lbr_add", "intel_pmu_lbr_del", NULL
};

/* Has the in-tree driver take one CPU's LBR for a moment. Returns false if it would not. */
bool lbrcs_call_lbr_sites(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_HW_INSTRUCTIONS,
		.sample_period = INT_MAX,
		.sample_type = PERF_SAMPLE_BRANCH_STACK,
		.branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_ANY,
		.exclude_kernel = 1,
		.exclude_guest = 1,
	};
	struct perf_event *event;
	bool scheduled;

	event = perf_event_create_kernel_counter(&attr, cpumask_first(cpu_online_mask), NULL, NULL,
						 NULL);
	if (IS_ERR(event))
		return false;
	scheduled = READ_ONCE(event->state) == PERF_EVENT_STATE_ACTIVE;
	perf_event_release_kernel(event);
	return scheduled;
}
