// SPDX-License-Identifier: GPL-2.0
/*
 * The table of armed tasks. It has a fixed size, unlike an rhashtable, whose
 * lookup may wait for a writer that an NMI has interrupted.
 */

#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/pid.h>
#include <linux/slab.h>
#include <linux/spinlock.h>

#include "tasks.h"
#include "util/stats.h"

#define BUCKETS		BIT(LBRCS_TASK_HASH_BITS)
#define SWEEP_BUCKETS	(BUCKETS / 8)

static unsigned int max_tasks = 4 * BUCKETS;
module_param(max_tasks, uint, 0644);
MODULE_PARM_DESC(max_tasks, "The most tasks whose calls are recorded at once (default: 262144)");

/* Both are constant between lbrcs_tasks_init() and lbrcs_tasks_exit(). */
struct hlist_head *lbrcs_task_table __read_mostly;
static struct kmem_cache *task_cache;

/* Protects changes to the buckets, and the two fields below. Taken in softirqs too. */
static DEFINE_SPINLOCK(table_lock);
static unsigned int nr_tasks;
static bool admitting;

/* Context: Process context. */
int lbrcs_tasks_init(void)
{
	task_cache = KMEM_CACHE(lbrcs_task, 0);
	lbrcs_task_table = kvcalloc(BUCKETS, sizeof(*lbrcs_task_table), GFP_KERNEL);
	if (task_cache && lbrcs_task_table)
		return 0;
	lbrcs_tasks_exit();
	return -ENOMEM;
}

/* Context: Process context, with the table empty and nobody left to look. */
void lbrcs_tasks_exit(void)
{
	rcu_barrier();
	kvfree(lbrcs_task_table);
	kmem_cache_destroy(task_cache);
}

/* Context: Any. */
unsigned int lbrcs_tasks_count(void)
{
	return READ_ONCE(nr_tasks);
}

/* Once this has returned with false, no task is added. Context: Process context. */
void lbrcs_tasks_admit(bool admit)
{
	spin_lock_irq(&table_lock);
	admitting = admit;
	spin_unlock_irq(&table_lock);
}

static struct lbrcs_task *insert(struct task_struct *task)
{
	struct lbrcs_task *armed;

	lockdep_assert_held(&table_lock);
	if (nr_tasks >= READ_ONCE(max_tasks)) {
		lbrcs_count(LBRCS_STAT_TASK_LIMIT, 1);
		return NULL;
	}
	armed = kmem_cache_zalloc(task_cache, GFP_NOWAIT | __GFP_NOWARN);
	if (!armed) {
		lbrcs_count(LBRCS_STAT_NO_MEMORY, 1);
		return NULL;
	}
	armed->task = task;
	hlist_add_head_rcu(&armed->node, lbrcs_task_bucket(task));
	WRITE_ONCE(nr_tasks, nr_tasks + 1);
	return armed;
}

/**
 * lbrcs_task_add() - arm a task, with no calls, unless it is armed already
 * @task: a task that is not dead yet
 *
 * Context: Process context, under RCU. Does not sleep.
 * Return: its entry, or NULL if it is refused; a counter then says why.
 */
struct lbrcs_task *lbrcs_task_add(struct task_struct *task)
{
	struct lbrcs_task *armed;
	unsigned long flags;

	/* sched_process_free, which removes the entry, comes a grace period after this changes. */
	if (task->flags & PF_KTHREAD || !pid_alive(task))
		return NULL;

	spin_lock_irqsave(&table_lock, flags);
	armed = lbrcs_task_find(task);
	if (!armed && admitting)
		armed = insert(task);
	spin_unlock_irqrestore(&table_lock, flags);
	return armed;
}

/* Empties every task's records, while no CPU uses them. Context: Process context. */
void lbrcs_tasks_forget_calls(void)
{
	struct lbrcs_task *armed;
	unsigned int n;

	rcu_read_lock();
	for (n = 0; n < BUCKETS; n++) {
		hlist_for_each_entry_rcu(armed, &lbrcs_task_table[n], node)
			armed->records.nr = 0;
	}
	rcu_read_unlock();
}

static void free_task_entry(struct rcu_head *rcu)
{
	kmem_cache_free(task_cache, container_of(rcu, struct lbrcs_task, rcu));
}

static void erase(struct lbrcs_task *armed)
{
	lockdep_assert_held(&table_lock);
	hlist_del_rcu(&armed->node);
	WRITE_ONCE(nr_tasks, nr_tasks - 1);
	call_rcu(&armed->rcu, free_task_entry);
}

/*
 * For a task that will never run again, or for the current one if its CPU
 * catches up in the same RCU section. Context: Any but NMI, under RCU.
 */
void lbrcs_task_remove(const struct task_struct *task)
{
	struct lbrcs_task *armed;
	unsigned long flags;

	if (!lbrcs_task_find(task))
		return;
	spin_lock_irqsave(&table_lock, flags);
	armed = lbrcs_task_find(task);
	if (armed)
		erase(armed);
	spin_unlock_irqrestore(&table_lock, flags);
}

/*
 * Adds to @cpus the one CPU that may not know that @task's entry has just been
 * added or removed. If the task moves on, the switch to it looks in the table.
 * Context: Any.
 */
void lbrcs_task_note_cpu(const struct task_struct *task, struct cpumask *cpus)
{
	/* Orders the change and the read. Pairs with smp_mb__after_spinlock() in __schedule(). */
	smp_mb();
	__cpumask_set_cpu(task_cpu(task), cpus);
}

static void sweep_bucket(struct hlist_head *bucket, bool (*keep)(struct task_struct *task),
			 struct cpumask *cpus)
{
	struct lbrcs_task *armed;
	struct hlist_node *next;

	spin_lock_irq(&table_lock);
	hlist_for_each_entry_safe(armed, next, bucket, node) {
		if (!keep || !keep(armed->task)) {
			erase(armed);
			lbrcs_task_note_cpu(armed->task, cpus);
		}
	}
	spin_unlock_irq(&table_lock);
}

/**
 * lbrcs_tasks_sweep() - disarm tasks that may be running
 * @keep: says which to spare; NULL spares none. Called under RCU with IRQs off.
 * @cpus: an empty mask, to collect the CPUs that may point to the entries removed
 * @let_go: makes those CPUs drop their pointers, and empties the mask
 *
 * Context: Process context. May sleep.
 */
void lbrcs_tasks_sweep(bool (*keep)(struct task_struct *task), struct cpumask *cpus,
		       void (*let_go)(struct cpumask *cpus))
{
	unsigned int n = 0;

	while (n < BUCKETS && lbrcs_tasks_count()) {
		/* Keeps the entries from being freed until the CPUs have let go. */
		rcu_read_lock();
		do {
			if (!hlist_empty(&lbrcs_task_table[n]))
				sweep_bucket(&lbrcs_task_table[n], keep, cpus);
		} while (++n % SWEEP_BUCKETS);
		let_go(cpus);
		rcu_read_unlock();
		cond_resched();
	}
}
