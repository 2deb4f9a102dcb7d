// SPDX-License-Identifier: GPL-2.0
/*
 * These are the only places where a task waits for the module. Without them the
 * samples would ask for each table, and a short process would end before it came.
 */

#include <linux/file.h>
#include <linux/sched/mm.h>

#include "background.h"
#include "loader.h"
#include "prefetch.h"
#include "util/task_work.h"
#include "vma_scan.h"

/* For a file of the task's own, and for one of a process that the task is about to profile. */
#define OWN_PATIENCE	(20 * NSEC_PER_MSEC)
#define TOOL_PATIENCE	(5 * NSEC_PER_SEC)

/* Context: The task, on its way to user mode or to its end. */
static void fetch_file(void *file)
{
	const struct lbrcs_origin origin = { .file = file };

	if (current->mm) {
		lbrcs_load(&origin, true);
		lbrcs_table_wait(lbrcs_origin_key(&origin), OWN_PATIENCE);
	}
	fput(file);
}

/* The current task is mapping @file as code, and holds the mmap lock. */
void lbrcs_prefetch_file(struct file *file)
{
	if (!lbrcs_before_user(fetch_file, get_file(file)))
		fput(file);
}

/* Copies the first mapping that ends after @address. Returns false if there is none. */
static bool next_mapping(const struct mm_struct *mm, unsigned long address,
			 struct lbrcs_mapping *mapping, bool *has_table)
{
	const struct lbrcs_mapping *found = NULL;
	struct lbrcs_space *space;

	rcu_read_lock();
	space = lbrcs_space_find(mm);
	if (space)
		found = lbrcs_maps_first(rcu_dereference(space->maps), address, ULONG_MAX);
	if (found) {
		*mapping = *found;
		*has_table = lbrcs_table_find(found->key);
	}
	rcu_read_unlock();
	return found;
}

static void fetch_all(struct mm_struct *mm, unsigned long scanned_to, ktime_t patience)
{
	struct lbrcs_mapping mapping = {};
	bool has_table;

	if (lbrcs_vma_scan(mm, scanned_to, ULONG_MAX, LBRCS_SCAN_URGENT) == -EAGAIN)
		lbrcs_background_add(mm);
	while (READ_ONCE(lbrcs_tables_in_use) &&
	       next_mapping(mm, mapping.end, &mapping, &has_table)) {
		if (mapping.kind == LBRCS_MAP_GENERATED)
			continue;
		/* It has been evicted, or whoever listed the mapping has yet to ask for it. */
		if (!has_table)
			lbrcs_vma_scan(mm, mapping.start, mapping.end, LBRCS_SCAN_URGENT);
		lbrcs_table_wait(mapping.key, patience);
	}
}

/* Context: The task, on its way to user mode or to its end. */
static void fetch_own(void *unused)
{
	if (current->mm)
		fetch_all(current->mm, 0, OWN_PATIENCE);
}

/* The current task has a new address space. Returns false if it will not scan that itself. */
bool lbrcs_prefetch_own(void)
{
	return lbrcs_before_user(fetch_own, NULL);
}

/* The current task has opened an event on @task, which is armed. It holds no lock. */
void lbrcs_prefetch_task(struct task_struct *task)
{
	struct mm_struct *mm = get_task_mm(task);
	struct lbrcs_space *space;
	unsigned long scanned_to;

	if (!mm)
		return;
	rcu_read_lock();
	space = lbrcs_space_add(task);
	scanned_to = space ? READ_ONCE(space->scanned_to) : 0;
	rcu_read_unlock();

	/* The wait must not keep the memory of a process that exits. */
	mmgrab(mm);
	mmput_async(mm);
	fetch_all(mm, scanned_to, mm == current->mm ? OWN_PATIENCE : TOOL_PATIENCE);
	mmdrop(mm);
}
