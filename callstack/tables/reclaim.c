// SPDX-License-Identifier: GPL-2.0
/*
 * A server reclaims memory all day, just to turn its page cache over. So the
 * shrinker spares the tables that samples are using, which would only be read again
 * at once. Those go when nothing else is left, in place of an OOM kill.
 */

#include <linux/oom.h>
#include <linux/shrinker.h>

#include "quota.h"
#include "reclaim.h"
#include "table.h"

/* Constant between lbrcs_reclaim_init() and lbrcs_reclaim_exit(). */
static struct shrinker *shrinker;

/* The objects are pages. Context: Reclaim. */
static unsigned long count_pages(struct shrinker *unused, struct shrink_control *control)
{
	return lbrcs_quota_used() >> PAGE_SHIFT;
}

/* Context: Reclaim. It waits for nothing: the memory is freed a grace period later. */
static unsigned long scan_pages(struct shrinker *unused, struct shrink_control *control)
{
	size_t freed = 0, bytes;

	do {
		bytes = lbrcs_tables_evict(LBRCS_EVICT_UNMAPPED) ?:
			lbrcs_tables_evict(LBRCS_EVICT_IDLE);
		freed += bytes;
	} while (bytes && freed >> PAGE_SHIFT < control->nr_to_scan);
	control->nr_scanned = max(control->nr_to_scan, freed >> PAGE_SHIFT);
	return freed ? freed >> PAGE_SHIFT : SHRINK_STOP;
}

/* If this frees any pages, nobody is killed. Context: The task that is out of memory. */
static int on_oom(struct notifier_block *block, unsigned long action, void *pages)
{
	while (lbrcs_tables_evict(LBRCS_EVICT_ANY))
		cond_resched();
	*(unsigned long *)pages += lbrcs_tables_reap() >> PAGE_SHIFT;
	return NOTIFY_OK;
}

static struct notifier_block oom_notifier = { .notifier_call = on_oom };

int lbrcs_reclaim_init(void)
{
	shrinker = compat_shrinker_create(count_pages, scan_pages, KBUILD_MODNAME);
	if (!shrinker)
		return -ENOMEM;
	register_oom_notifier(&oom_notifier);
	return 0;
}

/* Waits for calls that have begun. */
void lbrcs_reclaim_exit(void)
{
	unregister_oom_notifier(&oom_notifier);
	shrinker_free(shrinker);
}
