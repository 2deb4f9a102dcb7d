// SPDX-License-Identifier: GPL-2.0
/*
 * Runs a function when the current system call is over, and before its caller
 * sees the result: a tool that starts its workload at once loses no call, and
 * new code has its table before it runs.
 */

#include <linux/module.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "task_work.h"

/* Where the end of the call cannot be waited for, it is taken to come within this time. */
#define CALL_TIME	msecs_to_jiffies(20)

/* Has one of the two functions. Belongs to its creator until it is queued, then to its runner. */
struct job {
	struct callback_head in_task;
	struct delayed_work in_worker;
	void (*for_task)(struct task_struct *task);
	struct task_struct *task;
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
	if (job->task)
		put_task_struct(job->task);
	kfree(job);
	if (atomic_dec_and_test(&pending))
		wake_up(&drained);
}

static void run(struct job *job)
{
	if (job->for_task)
		job->for_task(job->task);
	else
		job->for_range(job->start, job->end);
	free_job(job);
}

static void run_in_task(struct callback_head *head)
{
	/* From here on it ends soon, and lbrcs_task_work_drain() can wait for it. */
	module_put(THIS_MODULE);
	run(container_of(head, struct job, in_task));
}

/*
 * Mainline does not export task_work_add(). @task is the current task or one
 * that has not run yet, so it needs no kick, and its list is open unless it has
 * begun to exit.
 *
 * A tracer can hold the task up for ever, so rmmod is refused meanwhile and does not hang.
 */
static bool queue_in_task(struct task_struct *task, struct job *job)
{
	struct callback_head *work = &job->in_task;

	if (!in_task() || task->flags & (PF_KTHREAD | PF_EXITING) || !try_module_get(THIS_MODULE))
		return false;
	work->func = run_in_task;
	work->next = READ_ONCE(task->task_works);
	while (!try_cmpxchg(&task->task_works, &work->next, work))
		;
	set_tsk_thread_flag(task, TIF_NOTIFY_RESUME);
	return true;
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
	struct job *job = new_job();

	if (!job)
		return false;
	job->for_task = func;
	job->task = task ? get_task_struct(task) : NULL;
	if (!queue_in_task(current, job)) {
		INIT_DELAYED_WORK(&job->in_worker, run_in_worker);
		schedule_delayed_work(&job->in_worker, CALL_TIME);
	}
	return true;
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
	if (queue_in_task(task, job))
		return true;
	free_job(job);
	return false;
}

/* Waits until no job is left. Context: Process context, once no hook can add one. */
void lbrcs_task_work_drain(void)
{
	wait_event(drained, !atomic_read(&pending));
	/* The last one may still be on its way out of this module's code. */
	synchronize_rcu_tasks();
}
