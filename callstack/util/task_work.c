// SPDX-License-Identifier: GPL-2.0
/*
 * Runs a function when the current system call is over, and before its caller
 * sees the result: a tool that starts its workload at once loses no call, and
 * new code has its table before it runs.
 */

#include <linux/module.h>
#include <linux/slab.h>
#include <linux/wait.h>

#include "task_work.h"

/* Has one of the two functions. Belongs to its creator until it is queued, then to its runner. */
struct job {
	struct callback_head work;
	void (*for_data)(void *data);
	void *data;
	void (*for_range)(unsigned long start, unsigned long end);
	unsigned long start, end;
};

static atomic_t pending;
static DECLARE_WAIT_QUEUE_HEAD(drained);

static struct job *new_job(void)
{
	struct job *job = kzalloc(sizeof(*job), GFP_ATOMIC | __GFP_NOWARN);

	if (job)
		atomic_inc(&pending);
	return job;
}

static void free_job(struct job *job)
{
	kfree(job);
	if (atomic_dec_and_test(&pending))
		wake_up(&drained);
}

static void run(struct callback_head *work)
{
	struct job *job = container_of(work, struct job, work);

	if (job->for_data) {
		job->for_data(job->data);
		module_put(THIS_MODULE);
	} else {
		/* Switching off ends its wait for a table, so rmmod need not be refused. */
		module_put(THIS_MODULE);
		job->for_range(job->start, job->end);
	}
	free_job(job);
}

/*
 * Mainline does not export task_work_add(). @task is the current task or one
 * that has not run yet, so it needs no kick, and its list is open unless it has
 * begun to exit.
 *
 * A tracer can hold the task up for ever, so rmmod is refused meanwhile and does not hang.
 */
static bool queue(struct task_struct *task, struct job *job)
{
	struct callback_head *work = &job->work;

	if (!in_task() || task->flags & (PF_KTHREAD | PF_EXITING) || !try_module_get(THIS_MODULE)) {
		free_job(job);
		return false;
	}
	work->func = run;
	work->next = READ_ONCE(task->task_works);
	while (!try_cmpxchg(&task->task_works, &work->next, work))
		;
	set_tsk_thread_flag(task, TIF_NOTIFY_RESUME);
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
	struct job *job = new_job();

	if (!job)
		return false;
	job->for_data = func;
	job->data = data;
	return queue(current, job);
}

/**
 * lbrcs_before_user() - have a task call a function before it runs user code again
 * @task: the current task, or its child that has not run yet
 * @func: the function. The task may have begun to exit by then.
 * @start: its first argument
 * @end: its second
 *
 * Context: Process context. Does not sleep.
 * Return: false for want of memory, or if @task will run no user code.
 */
bool lbrcs_before_user(struct task_struct *task,
		       void (*func)(unsigned long start, unsigned long end),
		       unsigned long start, unsigned long end)
{
	struct job *job = new_job();

	if (!job)
		return false;
	job->for_range = func;
	job->start = start;
	job->end = end;
	return queue(task, job);
}

/* Waits until no job is left. Context: Process context, once no hook can add one. */
void lbrcs_task_work_drain(void)
{
	wait_event(drained, !atomic_read(&pending));
	/* The last one may still be on its way out of this module's code. */
	synchronize_rcu_tasks();
}
