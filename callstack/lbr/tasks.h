/* SPDX-License-Identifier: GPL-2.0 */
/* The armed tasks: those whose calls are recorded. */
#ifndef LBRCS_TASKS_H
#define LBRCS_TASKS_H

#include <linux/hash.h>
#include <linux/rculist.h>
#include <linux/sched.h>

#include "records.h"

#define LBRCS_TASK_HASH_BITS	16

/**
 * struct lbrcs_task - an armed task
 * @node: its place in the table. Written under the table's lock, read under RCU.
 * @task: the key; constant. The entry is removed before the task is freed.
 * @records: its calls, whenever they are not in an LBR. Written with IRQs off
 *	by the CPU that runs the task, and by its parent before it first runs.
 * @held: somebody else has the LBR, so @records says nothing. Written likewise.
 * @cpu: the CPU that last restored @records, plus 1. Written likewise.
 * @keeps_few: a switch keeps only its newest calls. Written likewise.
 * @needs_all: a chain has needed more than rules lately. Written likewise and by the
 *	task's samples, with no protection: it is only a hint.
 * @switches: how many there have been since then, until it @keeps_few. Written as @needs_all.
 * @wary: for how many more samples each record is checked against the code. Written by the
 *	task's samples, which may nest: it is only a hint.
 * @rcu: to free it
 */
struct lbrcs_task {
	struct hlist_node node;
	struct task_struct *task;
	struct lbrcs_records records;
	bool held;
	unsigned int cpu;
	bool keeps_few;
	bool needs_all;
	unsigned int switches;
	unsigned int wary;
	struct rcu_head rcu;
};

extern struct hlist_head *lbrcs_task_table;

static inline struct hlist_head *lbrcs_task_bucket(const struct task_struct *task)
{
	return &lbrcs_task_table[hash_ptr(task, LBRCS_TASK_HASH_BITS)];
}

/* Context: Any, with preemption off or under RCU. */
static inline struct lbrcs_task *lbrcs_task_find(const struct task_struct *task)
{
	struct lbrcs_task *armed;

	hlist_for_each_entry_rcu_notrace(armed, lbrcs_task_bucket(task), node) {
		if (armed->task == task)
			return armed;
	}
	return NULL;
}

int lbrcs_tasks_init(void);
void lbrcs_tasks_exit(void);
unsigned int lbrcs_tasks_count(void);
void lbrcs_tasks_admit(bool admit);
struct lbrcs_task *lbrcs_task_add(struct task_struct *task);
void lbrcs_task_remove(const struct task_struct *task);
void lbrcs_task_note_cpu(const struct task_struct *task, struct cpumask *cpus);
void lbrcs_tasks_forget_calls(void);
void lbrcs_tasks_sweep(bool (*keep)(struct task_struct *task), struct cpumask *cpus,
		       void (*let_go)(struct cpumask *cpus));

#endif /* LBRCS_TASKS_H */
