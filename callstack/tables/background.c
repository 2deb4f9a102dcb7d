// SPDX-License-Identifier: GPL-2.0
/* Loads the tables of processes that were running already, one that was just sampled first. */

#include <linux/irq_work.h>
#include <linux/percpu.h>
#include <linux/sched/mm.h>
#include <linux/workqueue.h>

#include "background.h"
#include "loader.h"

/* A load that takes longer goes on beside the next one. */
#define PATIENCE	(HZ / 4)
#define MAX_RETRY_DELAY	(64 * HZ)

/* High priority, or the very load that is being profiled would starve it. Set once. */
static struct workqueue_struct *background_wq;
/* The worker has taken a space off the queue. Written by the worker alone. */
static bool busy;

/* Only a key: it is never dereferenced. Samples set it, and the worker takes it by xchg(). */
static DEFINE_PER_CPU(const struct mm_struct *, sampled_mm);

static void promote_sampled(void)
{
	struct lbrcs_space *space;
	const struct mm_struct *mm;
	unsigned long delay;
	int cpu;

	for_each_possible_cpu(cpu) {
		if (!READ_ONCE(per_cpu(sampled_mm, cpu)))
			continue;
		mm = xchg(per_cpu_ptr(&sampled_mm, cpu), NULL);
		rcu_read_lock();
		space = lbrcs_space_find(mm);
		if (space && !lbrcs_is_loading(mm)) {
			delay = READ_ONCE(space->retry_delay);
			delay = clamp_val(2 * delay, HZ / 8, MAX_RETRY_DELAY);
			WRITE_ONCE(space->retry_delay, delay);
			WRITE_ONCE(space->retry_at, jiffies + delay);
			lbrcs_space_enqueue(space, true);
		} else if (space) {
			WRITE_ONCE(space->retry_at, jiffies + PATIENCE);
		}
		rcu_read_unlock();
	}
}

/* Context: A worker. */
static void load_queued(struct work_struct *work)
{
	struct mm_struct *mm;

	WRITE_ONCE(busy, true);
	for (;;) {
		promote_sampled();
		mm = lbrcs_space_dequeue();
		if (!mm)
			break;
		lbrcs_load(mm, 0, ULONG_MAX, PATIENCE);
		mmdrop(mm);
		cond_resched();
	}
	WRITE_ONCE(busy, false);
}

static DECLARE_WORK(load_work, load_queued);

/* Context: Hard IRQ. */
static void wake_worker(struct irq_work *work)
{
	queue_work(background_wq, &load_work);
}

static DEFINE_IRQ_WORK(wakeup, wake_worker);

/* Has @space scanned. Context: Process context, under RCU. */
void lbrcs_background_add(struct lbrcs_space *space)
{
	lbrcs_space_enqueue(space, false);
	queue_work(background_wq, &load_work);
}

/* A sample has found a mapping or a table of @space missing. Context: Any, with preemption off. */
void lbrcs_background_sampled(const struct lbrcs_space *space)
{
	if (time_before(jiffies, READ_ONCE(space->retry_at)))
		return;
	this_cpu_write(sampled_mm, space->mm);
	irq_work_queue(&wakeup);
}

/* How many processes wait for a load or are in one. Context: Process context. */
unsigned int lbrcs_background_pending(void)
{
	return lbrcs_spaces_queued() + max_t(unsigned int, READ_ONCE(busy), lbrcs_loads_count());
}

/* Context: Process context. */
int lbrcs_background_init(void)
{
	background_wq = alloc_ordered_workqueue("lbrcs", WQ_HIGHPRI);
	return background_wq ? 0 : -ENOMEM;
}

/* Context: Process context, once there is no space and no sample. */
void lbrcs_background_exit(void)
{
	irq_work_sync(&wakeup);
	destroy_workqueue(background_wq);
}
