// SPDX-License-Identifier: GPL-2.0
/*
 * Address spaces are followed from start to stop. The tables outlast that until
 * they are released, so that the next recording finds them loaded. None of the three
 * waits for another task, as perf_event_open() needs the lock that they run under.
 */

#include "background.h"
#include "lifecycle.h"
#include "loader.h"
#include "lookup.h"
#include "prefetch.h"
#include "quota.h"
#include "reclaim.h"

int lbrcs_tables_init(void)
{
	int err;

	lbrcs_quota_init();
	err = lbrcs_reclaim_init();
	if (err)
		return err;
	err = lbrcs_loader_init();
	if (err)
		goto exit_reclaim;
	err = lbrcs_background_init();
	if (!err)
		return 0;
	lbrcs_loader_exit();
exit_reclaim:
	lbrcs_reclaim_exit();
	return err;
}

/* Once they are stopped and released, and no hook, sample or task work is left. */
void lbrcs_tables_exit(void)
{
	lbrcs_background_exit();
	lbrcs_loader_exit();
	lbrcs_reclaim_exit();
	lbrcs_tables_drain();
}

/* Without @read_files, mappings are listed but get no tables. */
int lbrcs_tables_start(bool read_files)
{
	int err = lbrcs_rule_caches_alloc();

	if (err)
		return err;
	lbrcs_tables_use(read_files);
	lbrcs_spaces_admit(true);
	return 0;
}

void lbrcs_tables_stop(void)
{
	lbrcs_spaces_admit(false);
	lbrcs_tables_use(false);
	lbrcs_loads_cancel();
}

/* After a stop: leaves no table and no cache. */
void lbrcs_tables_release(void)
{
	lbrcs_tables_flush();
	lbrcs_rule_caches_free();
}

/* Has the mappings of a wanted task listed in the background, unless they are already. */
void lbrcs_tables_watch(struct task_struct *task)
{
	struct lbrcs_space *space = lbrcs_space_add(task);

	if (space && !lbrcs_space_is_scanned(space))
		lbrcs_background_add(space->mm);
}

/* In the parent of a @child that has not run yet. A new address space has the parent's list. */
void lbrcs_tables_fork(struct task_struct *child, bool wanted)
{
	if (wanted)
		lbrcs_tables_watch(child);
	else if (child->mm != current->mm && lbrcs_space_exists(child->mm))
		lbrcs_space_remove(child->mm);
}

/* In a wanted task whose exec has succeeded. */
void lbrcs_tables_exec(void)
{
	struct lbrcs_space *space = lbrcs_space_add(current);

	if (space && !lbrcs_prefetch_own())
		lbrcs_background_add(space->mm);
}
