// SPDX-License-Identifier: GPL-2.0
/* The files of Documentation/ABI/testing/sysfs-lbr_callstack. All is in process context. */

#include <linux/device.h>
#include <linux/kstrtox.h>
#include <linux/sysfs.h>

#include "lbr/context_switch.h"
#include "perf/cut.h"
#include "perf/demand.h"
#include "perf/events.h"
#include "sysfs.h"
#include "tables/background.h"
#include "tables/quota.h"
#include "tables/table.h"
#include "util/stats.h"

static ssize_t lbr_callstack_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", lbrcs_is_enabled());
}

static ssize_t lbr_callstack_store(struct device *dev, struct device_attribute *attr,
				   const char *buf, size_t count)
{
	bool on;
	int err = kstrtobool(buf, &on);

	if (err)
		return err;
	lbrcs_demand_switch(on);
	return count;
}
static DEVICE_ATTR_RW(lbr_callstack);

static ssize_t armed_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", lbrcs_tasks_count() > 0);
}
static DEVICE_ATTR_RO(armed);

static ssize_t depth_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", lbrcs_lbr_depth());
}
static DEVICE_ATTR_RO(depth);

static ssize_t lbr_fault_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	const char *fault = lbrcs_lbr_fault();

	return fault ? sysfs_emit(buf, "%s\n", fault) : 0;
}
static DEVICE_ATTR_RO(lbr_fault);

static ssize_t holder_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	static const char *const names[] = {
		[LBRCS_RIVAL_PERF] = "perf",
		[LBRCS_RIVAL_BTS] = "bts",
		[LBRCS_RIVAL_PT] = "pt",
		[LBRCS_RIVAL_GUEST] = "kvm",
		[LBRCS_RIVAL_OTHER] = "other",
	};
	/* A task's event comes and goes with the task, which is never the one that reads this. */
	enum lbrcs_rival rival = lbrcs_events_want_lbr() ? LBRCS_RIVAL_PERF : lbrcs_cpus_rival();

	if (!lbrcs_lbr_depth())
		return sysfs_emit(buf, "none\n");
	if (rival)
		return sysfs_emit(buf, "%s\n", names[rival]);
	return sysfs_emit(buf, "%s\n", lbrcs_tasks_count() ? KBUILD_MODNAME : "none");
}
static DEVICE_ATTR_RO(holder);

static ssize_t tasks_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", lbrcs_tasks_count());
}
static DEVICE_ATTR_RO(tasks);

static ssize_t tables_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", lbrcs_tables_count(LBRCS_TABLE_READY));
}
static DEVICE_ATTR_RO(tables);

static ssize_t tables_bytes_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%lu\n", lbrcs_quota_used());
}
static DEVICE_ATTR_RO(tables_bytes);

static ssize_t tables_pending_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	/* In this order, as a scan ends only after it has asked for its tables. */
	const unsigned int processes = lbrcs_background_pending();

	return sysfs_emit(buf, "%u\n", processes + lbrcs_tables_count(LBRCS_TABLE_READING));
}
static DEVICE_ATTR_RO(tables_pending);

/* @which is an &enum lbrcs_cut_list, or an &enum lbrcs_stat. */
struct numbered_attribute {
	struct device_attribute attr;
	unsigned int which;
};

static unsigned int which(struct device_attribute *attr)
{
	return container_of(attr, struct numbered_attribute, attr)->which;
}

static ssize_t cuts_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return lbrcs_cut_show(which(attr), buf);
}

static ssize_t cuts_store(struct device *dev, struct device_attribute *attr, const char *buf,
			  size_t count)
{
	if (!sysfs_streq(buf, "0"))
		return -EINVAL;
	lbrcs_cut_clear(which(attr));
	return count;
}

static ssize_t counter_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%lu\n", lbrcs_stat_read(which(attr)));
}

#define NUMBERED(attribute, which) \
	(&((struct numbered_attribute){ attribute, which }).attr.attr)
#define CUTS(name, list)	NUMBERED(__ATTR(name, 0600, cuts_show, cuts_store), list)
#define COUNTER(name, stat)	NUMBERED(__ATTR(name, 0400, counter_show, NULL), stat)

static struct attribute *stats_attrs[] = {
	&dev_attr_armed.attr,
	&dev_attr_depth.attr,
	&dev_attr_lbr_fault.attr,
	&dev_attr_holder.attr,
	&dev_attr_tasks.attr,
	&dev_attr_tables.attr,
	&dev_attr_tables_bytes.attr,
	&dev_attr_tables_pending.attr,
	CUTS(cut_files, LBRCS_CUT_FILES),
	CUTS(cut_places, LBRCS_CUT_PLACES),
	COUNTER(chains_lbr, LBRCS_STAT_CHAINS_LBR),
	COUNTER(chains_rules, LBRCS_STAT_CHAINS_RULES),
	COUNTER(chains_fp, LBRCS_STAT_CHAINS_FP),
	COUNTER(chains_ip_only, LBRCS_STAT_IP_ONLY),
	COUNTER(frames_lbr, LBRCS_STAT_FRAMES_LBR),
	COUNTER(frames_rules, LBRCS_STAT_FRAMES_RULES),
	COUNTER(frames_fp, LBRCS_STAT_FRAMES_FP),
	COUNTER(frames_signal, LBRCS_STAT_FRAMES_SIGNAL),
	COUNTER(end_root, LBRCS_STAT_END_ROOT),
	COUNTER(end_depth, LBRCS_STAT_END_DEPTH),
	COUNTER(end_exhausted, LBRCS_STAT_END_EXHAUSTED),
	COUNTER(end_stale, LBRCS_STAT_END_STALE),
	COUNTER(end_unreadable, LBRCS_STAT_END_UNREADABLE),
	COUNTER(end_budget, LBRCS_STAT_END_BUDGET),
	COUNTER(end_swapped, LBRCS_STAT_END_SWAPPED),
	COUNTER(end_loading, LBRCS_STAT_END_LOADING),
	COUNTER(fallback_held, LBRCS_STAT_HELD),
	COUNTER(fallback_unarmed, LBRCS_STAT_UNARMED),
	COUNTER(fallback_task_limit, LBRCS_STAT_TASK_LIMIT),
	COUNTER(fallback_no_memory, LBRCS_STAT_NO_MEMORY),
	COUNTER(fallback_overload, LBRCS_STAT_OVERLOAD),
	COUNTER(repairs, LBRCS_STAT_REPAIRS),
	COUNTER(tables_loaded, LBRCS_STAT_TABLES_LOADED),
	COUNTER(tables_damaged, LBRCS_STAT_TABLES_DAMAGED),
	COUNTER(tables_unreadable, LBRCS_STAT_TABLES_UNREADABLE),
	COUNTER(tables_refused, LBRCS_STAT_TABLES_REFUSED),
	COUNTER(tables_evicted, LBRCS_STAT_TABLES_EVICTED),
	COUNTER(cache_misses, LBRCS_STAT_CACHE_MISSES),
	COUNTER(rules_contradicted, LBRCS_STAT_RULES_CONTRADICTED),
	NULL
};

/* Every machine has the first. */
static const char *const pmu_names[] = {
	"software", "cpu", "cpu_core", "cpu_atom", "cpu_lowpower",
};

static struct attribute *switch_attrs[] = { &dev_attr_lbr_callstack.attr, NULL };

static const struct attribute_group *groups[] = {
	&(const struct attribute_group){ .name = "lbr_callstack_stats", .attrs = stats_attrs },
	&(const struct attribute_group){ .attrs = switch_attrs },
	NULL
};

/* Those of pmu_names[] that have our files. Written by the two functions below alone. */
static struct device *pmus[ARRAY_SIZE(pmu_names)];

/* @any_pmu leads to the bus that all PMUs are on, which is not exported. */
int lbrcs_sysfs_init(const struct pmu *any_pmu)
{
	unsigned int n;
	int err;

	for (n = 0; n < ARRAY_SIZE(pmus); n++) {
		struct device *pmu = bus_find_device_by_name(any_pmu->dev->bus, NULL, pmu_names[n]);

		if (!pmu)
			continue;
		err = sysfs_create_groups(&pmu->kobj, groups);
		if (err) {
			put_device(pmu);
			lbrcs_sysfs_exit();
			return err;
		}
		pmus[n] = pmu;
	}
	return 0;
}

/* Waits for reads and writes that have begun. */
void lbrcs_sysfs_exit(void)
{
	unsigned int n;

	for (n = 0; n < ARRAY_SIZE(pmus); n++) {
		if (!pmus[n])
			continue;
		sysfs_remove_groups(&pmus[n]->kobj, groups);
		put_device(pmus[n]);
	}
}
