// SPDX-License-Identifier: GPL-2.0
/*
 * Follows tasks through the scheduler, fork, exec and exit. The probes are in
 * place only while somebody wants chains, and a moment longer, so that otherwise
 * none of those costs more than without the module.
 */

#include <linux/binfmts.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <trace/events/sched.h>

#include "context_switch.h"
#include "tables/address_space.h"
#include "tables/lifecycle.h"
#include "task_lifecycle.h"
#include "util/ftrace_hooks.h"
#include "util/stats.h"

/*
 * What is wanted of every task, and the most that is of any. Written by lbrcs_tracking_set();
 * the probes read the first without a lock.
 */
static enum lbrcs_want of_all, of_most;
/* For the functions of task_lifecycle.h alone, which run one at a time. */
static enum lbrcs_want probes_placed;
static struct cpumask cpus_behind;
/* Set once, by lbrcs_tracking_init(). */
static enum lbrcs_want (*wanted_by_events)(struct task_struct *task);

/* Both: under RCU. */
static enum lbrcs_want want_of(struct task_struct *task)
{
	const enum lbrcs_want all = READ_ONCE(of_all);

	return all == LBRCS_WANT_CALLS ? all : max(all, wanted_by_events(task));
}

static bool is_to_be_armed(struct task_struct *task)
{
	return want_of(task) == LBRCS_WANT_CALLS;
}

/* Context: The scheduler, with IRQs off. */
static void on_switch(void *data, bool preempt, struct task_struct *prev, COMPAT_SWITCH_NEXT)
{
	lbrcs_cpu_switch(next);
}

/* Context: The parent; preemptible on newer kernels. Must not sleep. The child has not run yet. */
static void on_fork(void *data, struct task_struct *parent, struct task_struct *child)
{
	struct lbrcs_task *armed, *parent_armed;
	enum lbrcs_want want;

	rcu_read_lock();
	want = want_of(child);
	armed = want == LBRCS_WANT_CALLS ? lbrcs_task_add(child) : NULL;
	/* A child on a stack of its own has none of its parent's frames. */
	if (armed && task_pt_regs(child)->sp == task_pt_regs(parent)->sp) {
		preempt_disable();
		lbrcs_cpu_calls(&armed->records, &parent_armed);
		preempt_enable();
	}
	parent_armed = lbrcs_task_find(parent);
	if (armed && parent_armed)
		armed->needs_all = READ_ONCE(parent_armed->needs_all);
	lbrcs_tables_fork(child, want);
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
	if (want_of(task)) {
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

/* By what must be wanted of some task for them to be needed. */
static struct lbrcs_probe probes[][3] = {
	[LBRCS_WANT_RULES] = {
		{ "sched_process_exec", on_exec }, { "sched_process_fork", on_fork },
	},
	[LBRCS_WANT_CALLS] = { { "sched_process_free", on_free }, { "sched_switch", on_switch } },
};

/* @by_events tells, under RCU, what a task's own events want of it. */
int lbrcs_tracking_init(enum lbrcs_want (*by_events)(struct task_struct *task))
{
	/* The probes are placed by name, so nothing but these checks their arguments. */
	check_trace_callback_type_sched_process_exec(on_exec);
	check_trace_callback_type_sched_process_fork(on_fork);
	check_trace_callback_type_sched_process_free(on_free);
	check_trace_callback_type_sched_switch(on_switch);

	wanted_by_events = by_events;
	return lbrcs_probes_find(probes[LBRCS_WANT_RULES]) ?:
	       lbrcs_probes_find(probes[LBRCS_WANT_CALLS]);
}

/* Context: Under RCU. Returns whether @task is to get tables, as it does past max_tasks too. */
static bool arm_if_wanted(struct task_struct *task, struct cpumask *behind)
{
	enum lbrcs_want want;

	if (lbrcs_task_find(task))
		return true;
	want = task->flags & PF_KTHREAD ? LBRCS_WANT_NOTHING : want_of(task);
	if (want == LBRCS_WANT_CALLS && lbrcs_task_add(task))
		lbrcs_task_note_cpu(task, behind);
	return want;
}

/* Interrupts only the CPUs that may be running a task which has been armed or disarmed. */
static void catch_up(struct cpumask *behind)
{
	int cpu;

	for_each_cpu(cpu, behind)
		lbrcs_cpu_catch_up(cpu);
	cpumask_clear(behind);
}

/* Also drops the address spaces that no wanted task uses any longer. */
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

/**
 * lbrcs_tracking_set() - say what is wanted
 * @all: of every task
 * @most: of any. By itself this arms nobody.
 *
 * Return: true if that leaves probes for lbrcs_tracking_release().
 */
bool lbrcs_tracking_set(enum lbrcs_want all, enum lbrcs_want most)
{
	const enum lbrcs_want old_all = of_all, old_most = of_most;

	for (; probes_placed < most; probes_placed++) {
		if (lbrcs_probes_place(probes[probes_placed + 1])) {
			lbrcs_count(LBRCS_STAT_NO_MEMORY, 1);
			return false;
		}
	}
	lbrcs_tasks_admit(most == LBRCS_WANT_CALLS);
	WRITE_ONCE(of_all, all);
	of_most = most;

	if (most < old_most && old_most == LBRCS_WANT_CALLS) {
		lbrcs_tasks_sweep(NULL, &cpus_behind, catch_up);
		lbrcs_cpus_release();
	}
	if (all != old_all)
		lbrcs_tracking_review();
	return most < old_most;
}

/* Removes the probes that are not needed. */
void lbrcs_tracking_release(void)
{
	for (; probes_placed > of_most; probes_placed--)
		lbrcs_probes_remove(probes[probes_placed]);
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
	if (!of_most)
		return;
	if (of_all != LBRCS_WANT_CALLS)
		lbrcs_tasks_sweep(is_to_be_armed, &cpus_behind, catch_up);
	arm_wanted();
}
