// SPDX-License-Identifier: GPL-2.0
/* One work item serves all processes, one that was just sampled first. It waits for nothing. */

#include <linux/irq_work.h>
#include <linux/percpu.h>
#include <linux/sched/mm.h>
#include <linux/workqueue.h>

#include "background.h"
#include "vma_scan.h"

/* High priority, or the very load that is being profiled would starve it. Set once. */
static struct workqueue_struct *background_wq;
/* The worker has taken a space off the queue. Written by the worker alone. */
static bool busy;

/* Only a key: it is never dereferenced. Samples set it, and the worker takes it by xchg(). */
static DEFINE_PER_CPU(const struct mm_struct *, sampled_mm);

static void promote_sampled(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		if (READ_ONCE(per_cpu(sampled_mm, cpu)))
			lbrcs_space_enqueue(xchg(per_cpu_ptr(&sampled_mm, cpu), NULL), true);
	}
}

/* If a scan fails, the next sample asks again. */
static void serve(struct mm_struct *mm)
{
	unsigned long start = ULONG_MAX, wanted = 0;
	struct lbrcs_space *space;

	rcu_read_lock();
	space = lbrcs_space_find(mm);
	if (space) {
		start = READ_ONCE(space->scanned_to);
		wanted = xchg(&space->wanted, 0) & PAGE_MASK;
	}
	rcu_read_unlock();
	if (wanted)
		lbrcs_vma_scan(mm, wanted, wanted + PAGE_SIZE, LBRCS_SCAN_URGENT);
	lbrcs_vma_scan(mm, start, ULONG_MAX, LBRCS_SCAN_LOAD);
}

/* Context: A workqueue. */
static void serve_queue(struct work_struct *work)
{
	struct mm_struct *mm;

	WRITE_ONCE(busy, true);
	for (;;) {
		promote_sampled();
		mm = lbrcs_space_dequeue();
		if (!mm)
			break;
		serve(mm);
		mmdrop(mm);
		cond_resched();
	}
	WRITE_ONCE(busy, false);
}

static DECLARE_WORK(scan_work, serve_queue);

/* Context: Hard IRQ. */
static void wake_worker(struct irq_work *work)
{
	queue_work(background_wq, &scan_work);
}

static DEFINE_IRQ_WORK(wakeup, wake_worker);

/* Has the rest of @mm scanned. Context: Process context; does not sleep. */
void lbrcs_background_add(const struct mm_struct *mm)
{
	lbrcs_space_enqueue(mm, false);
	queue_work(background_wq, &scan_work);
}

/**
 * lbrcs_background_sampled() - a sample has found a list or a table missing
 * @space: the current address space
 * @address: an address in the mapping that lacks its table, or 0
 *
 * The interrupt that this raises may itself be traced, and so take another sample.
 * That one raises none: this CPU cannot ask again until the worker has run.
 *
 * Context: Any, with preemption off.
 */
void lbrcs_background_sampled(struct lbrcs_space *space, unsigned long address)
{
	if (time_before(jiffies, READ_ONCE(space->retry_at)) || this_cpu_read(sampled_mm))
		return;
	WRITE_ONCE(space->retry_at, jiffies + 1);
	WRITE_ONCE(space->wanted, address);
	this_cpu_write(sampled_mm, space->mm);
	irq_work_queue(&wakeup);
}

/* How many processes wait for a scan or are in one. Context: Process context. */
unsigned int lbrcs_background_pending(void)
{
	unsigned int nr = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		nr += !!READ_ONCE(per_cpu(sampled_mm, cpu));
	return nr + lbrcs_spaces_queued() + READ_ONCE(busy);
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
