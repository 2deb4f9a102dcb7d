// SPDX-License-Identifier: GPL-2.0
/*
 * Follows tasks through the scheduler, fork, exec and exit. The probes are in
 * place only while somebody wants chains, and a moment longer, so that otherwise
 * none of those costs more than without the module.
 */

#include <linux/binfmts.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>

#include "context_switch.h"
#include "tables/address_space.h"
#include "tables/lifecycle.h"
#include "task_lifecycle.h"
#include "util/ftrace_hooks.h"
#include "util/stats.h"

/* Written by lbrcs_tracking_set(); the fork probe reads it without a lock. */
static enum lbrcs_scope scope;
/* For the functions of task_lifecycle.h alone, which run one at a time. */
static bool probes_placed;
static struct cpumask cpus_behind;
/* Set once, by lbrcs_tracking_init(). */
static bool (*is_watched)(struct task_struct *task);

/* Context: Under RCU. */
static bool is_wanted(struct task_struct *task)
{
	return READ_ONCE(scope) == LBRCS_SCOPE_ALL || is_watched(task);
}

/* Context: The scheduler, with IRQs off. */
static void on_switch(void *data, bool preempt, struct task_struct *prev, struct task_struct *next,
		      unsigned int prev_state)
{
	lbrcs_cpu_switch(next);
}

/* Context: The parent; preemptible on newer kernels. Must not sleep. The child has not run yet. */
static void on_fork(void *data, struct task_struct *parent, struct task_struct *child)
{
	struct lbrcs_task *armed, *parent_armed;
	bool wanted;

	rcu_read_lock();
	wanted = is_wanted(child);
	armed = wanted ? lbrcs_task_add(child) : NULL;
	/* A child on a stack of its own has none of its parent's frames. */
	if (armed && task_pt_regs(child)->sp == task_pt_regs(parent)->sp) {
		preempt_disable();
		lbrcs_cpu_calls(&armed->records, &parent_armed);
		preempt_enable();
	}
	parent_armed = lbrcs_task_find(parent);
	if (armed && parent_armed)
		armed->needs_all = READ_ONCE(parent_armed->needs_all);
	lbrcs_tables_fork(child, wanted);
	rcu_read_unlock();
}

/* Context: The task; preemptible on newer kernels. Must not sleep. */
static void on_exec(void *data, struct task_struct *task, pid_t old_pid, struct linux_binprm *bprm)
{
	struct lbrcs_task *armed;

	rcu_read_lock();
	armed = lbrcs_task_find(task);
	if (armed) {
		lbrcs_cpu_exec();
		/* Samples during exec missed the old records on the stack, which is no fault. */
		WRITE_ONCE(armed->wary, 0);
	}
	if (is_wanted(task)) {
		lbrcs_tables_exec();
	} else if (armed) {
		/* perf takes its events off a task that gains privileges. */
		lbrcs_task_remove(task);
		lbrcs_cpu_catch_up(task_cpu(task));
	}
	rcu_read_unlock();
}

/* Context: An RCU callback. */
static void on_free(void *data, struct task_struct *task)
{
	rcu_read_lock();
	lbrcs_task_remove(task);
	rcu_read_unlock();
}

static struct lbrcs_probe probes[] = {
	{ "sched_process_free", on_free },
	{ "sched_process_exec", on_exec },
	{ "sched_switch", on_switch },
	{ "sched_process_fork", on_fork },
	{}
};

/* @watched tells, under RCU, whether a task is in LBRCS_SCOPE_WATCHED. */
int lbrcs_tracking_init(bool (*watched)(struct task_struct *task))
{
	is_watched = watched;
	return lbrcs_probes_find(probes);
}

/* Context: Under RCU. Returns whether @task is wanted. Past max_tasks it still gets tables. */
static bool arm_if_wanted(struct task_struct *task, struct cpumask *behind)
{
	if (lbrcs_task_find(task))
		return true;
	if (task->flags & PF_KTHREAD || !is_wanted(task))
		return false;
	if (lbrcs_task_add(task))
		lbrcs_task_note_cpu(task, behind);
	return true;
}

/* Interrupts only the CPUs that may be running a task which has been armed or disarmed. */
static void catch_up(struct cpumask *behind)
{
	int cpu;

	for_each_cpu(cpu, behind)
		lbrcs_cpu_catch_up(cpu);
	cpumask_clear(behind);
}

/* Also drops the address spaces that no armed task uses any longer. */
static void arm_wanted(void)
{
	struct task_struct *process, *task;

	lbrcs_spaces_review_begin();
	rcu_read_lock();
	for_each_process_thread(process, task) {
		if (arm_if_wanted(task, &cpus_behind))
			lbrcs_tables_watch(task);
	}
	rcu_read_unlock();
	catch_up(&cpus_behind);
	lbrcs_spaces_review_end();
}

/* Returns whether the scope has changed. %LBRCS_SCOPE_WATCHED arms nobody by itself. */
bool lbrcs_tracking_set(enum lbrcs_scope new)
{
	const enum lbrcs_scope old = scope;

	if (new == old)
		return false;
	if (!probes_placed && lbrcs_probes_place(probes)) {
		lbrcs_count(LBRCS_STAT_NO_MEMORY, 1);
		return false;
	}
	probes_placed = true;
	lbrcs_tasks_admit(new != LBRCS_SCOPE_NONE);
	WRITE_ONCE(scope, new);

	if (new == LBRCS_SCOPE_NONE) {
		lbrcs_tasks_sweep(NULL, &cpus_behind, catch_up);
		lbrcs_cpus_release();
	} else if (new == LBRCS_SCOPE_ALL || old == LBRCS_SCOPE_ALL) {
		lbrcs_tracking_review();
	}
	return true;
}

/* Removes the probes, unless they are needed. */
void lbrcs_tracking_release(void)
{
	if (scope != LBRCS_SCOPE_NONE || !probes_placed)
		return;
	probes_placed = false;
	lbrcs_probes_remove(probes);
}

/* Arms one task, on which an event has been opened, without a look at all the others. */
void lbrcs_tracking_arm(struct task_struct *task)
{
	rcu_read_lock();
	arm_if_wanted(task, &cpus_behind);
	rcu_read_unlock();
	catch_up(&cpus_behind);
}

/* Makes the armed tasks those that are wanted now. */
void lbrcs_tracking_review(void)
{
	if (scope == LBRCS_SCOPE_NONE)
		return;
	if (scope == LBRCS_SCOPE_WATCHED)
		lbrcs_tasks_sweep(is_wanted, &cpus_behind, catch_up);
	arm_wanted();
}
