// SPDX-License-Identifier: GPL-2.0
/*
 * Address spaces are followed from start to stop. The tables outlast that until
 * they are released, so that the next recording finds them loaded.
 */

#include <linux/sched/mm.h>

#include "background.h"
#include "lifecycle.h"
#include "loader.h"
#include "mm_hooks.h"
#include "rule_cache.h"
#include "vma_scan.h"

/* The longest that a tool waits when it opens its events on one running process. */
#define ATTACH_TIMEOUT	(5 * HZ)

/* The hooks are placed, and the caches allocated. Protected by the caller of the functions here. */
static bool prepared;

int lbrcs_tables_init(void)
{
	int err = lbrcs_background_init();

	if (err)
		return err;
	err = lbrcs_mm_hooks_init();
	if (err)
		lbrcs_background_exit();
	return err;
}

/* Once they are stopped and released, no sample is left and no task work. */
void lbrcs_tables_exit(void)
{
	lbrcs_background_exit();
	lbrcs_loads_drain();
	synchronize_rcu_tasks();
	lbrcs_mm_hooks_exit();
	lbrcs_tables_flush();
	rcu_barrier();
}

static int prepare(void)
{
	int err = lbrcs_mm_hooks_place();

	if (err)
		return err;
	err = lbrcs_rule_caches_alloc();
	if (err)
		lbrcs_mm_hooks_remove();
	prepared = !err;
	return err;
}

/* Without @read_files, mappings are listed but get no tables. */
int lbrcs_tables_start(bool read_files)
{
	int err = prepared ? 0 : prepare();

	if (err)
		return err;
	WRITE_ONCE(lbrcs_tables_in_use, read_files);
	lbrcs_spaces_admit(true);
	return 0;
}

void lbrcs_tables_stop(void)
{
	lbrcs_spaces_admit(false);
	lbrcs_loads_cancel();
	WRITE_ONCE(lbrcs_tables_in_use, false);
}

/* After a stop: leaves no table, no hook and no cache. */
void lbrcs_tables_release(void)
{
	if (!prepared)
		return;
	prepared = false;
	lbrcs_tables_flush();
	lbrcs_rule_caches_free();
	lbrcs_mm_hooks_remove();
}

/* Has the mappings of a running task listed in the background, unless they are already. */
void lbrcs_tables_watch(struct task_struct *task)
{
	struct lbrcs_space *space = lbrcs_space_add(task, NULL);

	if (space && !READ_ONCE(space->scanned))
		lbrcs_background_add(space);
}

/* In the parent of a @child that has not run yet. */
void lbrcs_tables_fork(struct task_struct *child)
{
	struct lbrcs_space *space = lbrcs_space_add(child, current->mm);

	if (!space || child->mm == current->mm)
		return;
	/* Another thread may have changed the parent's mappings since they were copied. */
	if (!READ_ONCE(space->scanned) || !current->mm || atomic_read(&current->mm->mm_users) > 1)
		lbrcs_load_before_user(child, space, 0, ULONG_MAX);
}

/* In a task whose exec has succeeded. */
void lbrcs_tables_exec(void)
{
	struct lbrcs_space *space = lbrcs_space_add(current, NULL);

	if (space)
		lbrcs_load_before_user(current, space, 0, ULONG_MAX);
}

static bool lacks_tables(const struct lbrcs_space *space)
{
	const struct lbrcs_exec_maps *maps = rcu_dereference(space->maps);
	const struct lbrcs_mapping *mapping = NULL;

	while ((mapping = lbrcs_maps_next(maps, mapping, 0, ULONG_MAX))) {
		if (mapping->pending)
			return true;
	}
	return !READ_ONCE(space->scanned);
}

/* A tool opens an event for each thread and CPU, and all of those share one deadline. */
static long time_left(struct lbrcs_space *space)
{
	unsigned long deadline = READ_ONCE(space->attach_deadline);

	if (!deadline || time_after(jiffies, deadline + LBRCS_READ_TIMEOUT)) {
		deadline = (jiffies + ATTACH_TIMEOUT) | 1;
		WRITE_ONCE(space->attach_deadline, deadline);
	}
	return deadline - jiffies;
}

/* Waits for the tables of an armed @task, on which an event has been opened. */
void lbrcs_tables_attach(struct task_struct *task)
{
	struct lbrcs_space *space;
	struct mm_struct *mm;
	long patience = 0;

	mm = get_task_mm(task);
	if (!mm)
		return;
	rcu_read_lock();
	space = lbrcs_space_add(task, NULL);
	if (space && lacks_tables(space))
		patience = time_left(space);
	rcu_read_unlock();

	/* The wait must not keep the memory of a process that exits. */
	mmgrab(mm);
	mmput_async(mm);
	if (patience > 0)
		lbrcs_load(mm, 0, ULONG_MAX, patience);
	mmdrop(mm);
}
