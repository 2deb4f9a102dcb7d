// SPDX-License-Identifier: GPL-2.0
/*
 * Runs a function when the current system call is over, and before its caller
 * sees the result: a tool that starts its workload at once loses no call, and
 * new code has its table before it runs.
 */

#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/wait.h>

#include "task_work.h"

/* Belongs to its creator until it is queued, and then to its runner. */
struct job {
	struct callback_head work;
	void (*func)(void *data);
	void *data;
	bool pins_module;
};

static atomic_t pending;
static DECLARE_WAIT_QUEUE_HEAD(drained);

static void run(struct callback_head *work)
{
	struct job *job = container_of(work, struct job, work);

	if (!job->pins_module)
		module_put(THIS_MODULE);
	job->func(job->data);
	if (job->pins_module)
		module_put(THIS_MODULE);
	kfree(job);
	if (atomic_dec_and_test(&pending))
		wake_up(&drained);
}

/*
 * Mainline does not export task_work_add(). The current task needs no kick, and its
 * list is open unless it has begun to exit.
 *
 * A tracer can hold the task up for ever, so rmmod is refused meanwhile and does not hang.
 */
static bool queue(void (*func)(void *data), void *data, bool pins_module)
{
	struct callback_head *work;
	struct job *job;

	if (!in_task() || current->flags & (PF_KTHREAD | PF_EXITING))
		return false;
	job = kmalloc(sizeof(*job), GFP_ATOMIC | __GFP_NOWARN);
	if (!job || !try_module_get(THIS_MODULE)) {
		kfree(job);
		return false;
	}
	*job = (struct job){ .func = func, .data = data, .pins_module = pins_module };
	atomic_inc(&pending);

	work = &job->work;
	work->func = run;
	work->next = READ_ONCE(current->task_works);
	while (!try_cmpxchg(&current->task_works, &work->next, work))
		;
	set_thread_flag(TIF_NOTIFY_RESUME);
	return true;
}

/**
 * lbrcs_after_call() - have a function called at the end of the current system call
 * @func: the function. It may sleep, and the module is pinned until it returns.
 * @data: its argument
 *
 * Context: Any but NMI and the scheduler. Does not sleep.
 * Return: false for want of memory, outside a system call, or if the module is being unloaded.
 */
bool lbrcs_after_call(void (*func)(void *data), void *data)
{
	return queue(func, data, true);
}

/*
 * The same for a @func that ends soon once the switch is off. rmmod waits for it, where
 * it would otherwise be refused whenever some process was mapping a library.
 */
bool lbrcs_before_user(void (*func)(void *data), void *data)
{
	return queue(func, data, false);
}

/* Waits until no job is left. Context: Process context, once no hook can add one. */
void lbrcs_task_work_drain(void)
{
	wait_event(drained, !atomic_read(&pending));
	/* The last one may still be on its way out of this module's code. */
	synchronize_rcu_tasks();
}
