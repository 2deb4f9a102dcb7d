// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the parts in order, and stops them in reverse.
 *
 * Why unloading is safe. The kernel can enter this module in these ways:
 *
 * - Through an event's overflow handler. Each such event holds a
 *   reference, so there are none by the time that unloading begins.
 * - Through sysfs, whose removal waits for its readers and writers.
 * - Through tracepoints. Turning the switch off removes them, disarms every
 *   task and gives back every LBR. That comes first, while the hooks still
 *   tell of rivals, and with sysfs gone nothing turns it on again.
 * - Through hooks. ftrace waits for every running handler when it removes one,
 *   and so also for any overflow handler that was running.
 * - Through deferred work, which only the above and other such work can queue.
 *   lbrcs_demand_exit() and lbrcs_cpus_exit() wait for all of it, and for the
 *   tracepoints, and then remove the notifiers.
 *   Task work holds a reference until it starts. If it then waits for a table,
 *   turning the switch off ends the wait.
 * - Through the threads that read files. Turning the switch off interrupts their
 *   reads, and lbrcs_tables_exit() waits for them. A read that no signal may end
 *   holds a reference.
 * - Through the shrinker and the OOM notifier, whose removal waits for their calls.
 * - Through RCU callbacks, for which lbrcs_tasks_exit() waits.
 *
 * Events that stay open keep nothing of the module's.
 */

#include <linux/module.h>

#include "hook_test.h"
#include "hooked.h"
#include "lbr/context_switch.h"
#include "lbr/fixups.h"
#include "lbrcs_version.h"
#include "perf/branch_stack.h"
#include "perf/cut.h"
#include "perf/demand.h"
#include "perf/events.h"
#include "perf/sample.h"
#include "perf/splice.h"
#include "sysfs.h"
#include "tables/lifecycle.h"
#include "tables/mm_hooks.h"
#include "tables/table.h"
#include "util/ftrace_hooks.h"

/* Whether the LBR was free for its self-test. Used only while the module loads. */
static bool lbr_tested;

static bool has_lbr(void)
{
	return lbrcs_lbr_depth();
}

static int check_sources(void)
{
	if (has_lbr() || lbrcs_sample_has_rules())
		return 0;
	pr_err("tables=0 with code=0 leaves no source of callchains: %s\n", lbrcs_lbr_fault());
	return -ENODEV;
}

/* What a table relies on comes before it. */
static struct hook_table {
	struct lbrcs_hook *hooks;
	bool (*is_needed)(void);	/* NULL if on every machine */
	bool placed;
} hook_tables[] = {
	{ lbrcs_lbr_hooks, has_lbr },
	{ lbrcs_pebs_hooks, lbrcs_pebs_has_both_ips },
	{ lbrcs_cpu_hooks, has_lbr },
	{ lbrcs_balance_hooks, has_lbr },
	{ lbrcs_mm_hooks },
	{ lbrcs_splice_hooks },
	{ lbrcs_branch_stack_hooks },
	{ lbrcs_event_hooks },
};

/* An event that never counts, and shows what the kernel gives every event. */
static struct perf_event *idle_event;

static struct perf_event *open_idle_event(bool backward)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_DUMMY,
		.disabled = 1,
		.write_backward = backward,
	};

	return perf_event_create_kernel_counter(&attr, cpumask_first(cpu_online_mask), NULL, NULL,
						NULL);
}

static int start_events(void)
{
	struct perf_event *backward;

	idle_event = open_idle_event(false);
	if (IS_ERR(idle_event))
		return PTR_ERR(idle_event);
	backward = open_idle_event(true);
	if (IS_ERR(backward)) {
		perf_event_release_kernel(idle_event);
		return PTR_ERR(backward);
	}
	lbrcs_event_info_init(backward);
	lbrcs_branch_stack_init(idle_event, backward);
	perf_event_release_kernel(backward);
	return 0;
}

static void stop_events(void)
{
	lbrcs_event_info_exit();
	perf_event_release_kernel(idle_event);
}

static void remove_table(struct hook_table *table)
{
	if (table->placed)
		lbrcs_hooks_remove(table->hooks);
	lbrcs_hooks_forget(table->hooks);
	table->placed = false;
}

static void stop_hooks(void)
{
	unsigned int n = ARRAY_SIZE(hook_tables);

	lbrcs_demand_switch(false);
	/* A table must not outlast the hook that tells when its inode is freed. */
	lbrcs_tables_flush();
	while (n--)
		remove_table(&hook_tables[n]);
}

static int start_hooks(void)
{
	struct hook_table *table;
	int err;

	for (table = hook_tables; table < hook_tables + ARRAY_SIZE(hook_tables); table++) {
		if (table->is_needed && !table->is_needed())
			continue;
		err = lbrcs_hooks_find(table->hooks) ?: lbrcs_hooks_place(table->hooks);
		if (err) {
			stop_hooks();
			return err;
		}
		table->placed = true;
	}
	return 0;
}

/* The first placed hook on one of @sites that has not fired. */
static const char *find_silent(const char *const *sites)
{
	const struct hook_table *table;
	const struct lbrcs_hook *hook;

	for (table = hook_tables; table < hook_tables + ARRAY_SIZE(hook_tables); table++) {
		for (hook = table->hooks; table->placed && hook->handler; hook++) {
			if (lbrcs_hook_is_found(hook) && !READ_ONCE(hook->fired) &&
			    match_string(sites, -1, hook->sites[0]) >= 0)
				return hook->sites[0];
		}
	}
	return NULL;
}

static int test_hooks(void)
{
	unsigned int n = ARRAY_SIZE(hook_tables);
	int err = lbrcs_call_callchain_sites() ?: lbrcs_call_mapping_sites();
	const char *silent;

	if (err) {
		pr_err("self-test: cannot sample a callchain or map a page: error %d\n", err);
		return err;
	}
	silent = find_silent(lbrcs_callchain_sites) ?: find_silent(lbrcs_mapping_sites);
	if (silent) {
		pr_err("self-test: the hook on %s() does not fire in this build of the kernel\n",
		       silent);
		return -EOPNOTSUPP;
	}

	/* The event would change the branch filter of those who use the LBR now. */
	if (!has_lbr() || !lbr_tested || !lbrcs_call_lbr_sites())
		return 0;
	silent = find_silent(lbrcs_lbr_sites);
	if (!silent)
		return 0;
	lbrcs_lbr_refuse("self-test: the hook on %s() does not fire in this build of the kernel",
			 silent);
	while (n--) {
		if (hook_tables[n].is_needed == has_lbr)
			remove_table(&hook_tables[n]);
	}
	return check_sources();
}

static int start_sysfs(void)
{
	return lbrcs_sysfs_init(idle_event->pmu);
}

static const struct part {
	int (*start)(void);
	void (*stop)(void);
} parts[] = {
	{ lbrcs_tasks_init, lbrcs_tasks_exit },
	{ lbrcs_cut_init, lbrcs_cut_exit },
	{ lbrcs_sample_init, lbrcs_sample_exit },
	{ start_events, stop_events },
	{ lbrcs_cpus_init, lbrcs_cpus_exit },
	{ lbrcs_tables_init, lbrcs_tables_exit },
	{ lbrcs_demand_init, lbrcs_demand_exit },
	{ start_hooks, stop_hooks },
	{ test_hooks, NULL },
	{ start_sysfs, lbrcs_sysfs_exit },
};

static void stop_parts(unsigned int nr)
{
	while (nr--) {
		if (parts[nr].stop)
			parts[nr].stop();
	}
}

static void log_sources(void)
{
	if (has_lbr())
		pr_info("user callchains now come from the %u-deep LBR%s%s\n", lbrcs_lbr_depth(),
			lbrcs_demand_reads_tables() ? " and unwind tables" : "",
			lbr_tested ? "" : "; the LBR was in use, so its self-test was skipped");
	else
		pr_info("user callchains now come from unwind tables, machine code and frame pointers, and --call-graph lbr is not served: %s\n",
			lbrcs_lbr_fault());
}

static int __init lbr_callstack_init(void)
{
	unsigned int n;
	int err;

	lbrcs_lbr_init(&lbrcs_cpu_client);
	lbr_tested = has_lbr() && lbrcs_lbr_self_test();
	err = check_sources();
	if (err)
		return err;
	for (n = 0; n < ARRAY_SIZE(parts); n++) {
		err = parts[n].start();
		if (err) {
			stop_parts(n);
			return err;
		}
	}
	lbrcs_demand_switch(true);
	log_sources();
	return 0;
}
module_init(lbr_callstack_init);

static void __exit lbr_callstack_exit(void)
{
	stop_parts(ARRAY_SIZE(parts));
}
module_exit(lbr_callstack_exit);

MODULE_DESCRIPTION("User callchains from unwind tables, machine code and Intel's LBR, for perf and BPF");
MODULE_LICENSE("GPL");
MODULE_VERSION(LBRCS_VERSION);
