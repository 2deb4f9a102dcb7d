// SPDX-License-Identifier: GPL-2.0
/*
 * Runs a function when the current system call is over, and before its caller
 * sees the result: a tool that starts its workload at once loses no call.
 */

#include <linux/module.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "compat.h"
#include "task_work.h"

/* Where the end of the call cannot be waited for, it is taken to come within this time. */
#define CALL_TIME	msecs_to_jiffies(20)

/* Belongs to its creator until it is queued, and then to whoever runs it. */
struct job {
	struct callback_head in_task;
	struct delayed_work in_worker;
	void (*func)(struct task_struct *task);
	struct task_struct *task;
};

static atomic_t pending;
static DECLARE_WAIT_QUEUE_HEAD(drained);

static void run(struct job *job)
{
	job->func(job->task);
	if (job->task)
		put_task_struct(job->task);
	kfree(job);
	if (atomic_dec_and_test(&pending))
		wake_up(&drained);
}

static void run_in_task(struct callback_head *head)
{
	struct job *job = container_of(head, struct job, in_task);

	/* From here on it ends soon, and lbrcs_after_call_drain() can wait for it. */
	module_put(THIS_MODULE);
	run(job);
}

/* A tracer can hold the task up for ever, so rmmod is refused meanwhile and does not hang. */
static bool queue_in_task(struct job *job)
{
	if (!in_task() || current->flags & PF_KTHREAD || !try_module_get(THIS_MODULE))
		return false;
	init_task_work(&job->in_task, run_in_task);
	if (!compat_task_work_add(&job->in_task))
		return true;
	module_put(THIS_MODULE);
	return false;
}

static void run_in_worker(struct work_struct *work)
{
	run(container_of(work, struct job, in_worker.work));
}

/**
 * lbrcs_after_call() - have a function called where it may sleep
 * @func: the function
 * @task: its argument, which is kept from being freed; may be NULL
 *
 * Context: Any but NMI and the scheduler. Does not sleep.
 * Return: false for want of memory.
 */
bool lbrcs_after_call(void (*func)(struct task_struct *task), struct task_struct *task)
{
	struct job *job = kmalloc(sizeof(*job), GFP_ATOMIC | __GFP_NOWARN);

	if (!job)
		return false;
	job->func = func;
	job->task = task ? get_task_struct(task) : NULL;
	atomic_inc(&pending);

	if (!queue_in_task(job)) {
		INIT_DELAYED_WORK(&job->in_worker, run_in_worker);
		schedule_delayed_work(&job->in_worker, CALL_TIME);
	}
	return true;
}

/* Waits until no job is left. Context: Process context, once no hook can add one. */
void lbrcs_after_call_drain(void)
{
	wait_event(drained, !atomic_read(&pending));
	/* The last one may still be on its way out of this module's code. */
	synchronize_rcu_tasks();
}
