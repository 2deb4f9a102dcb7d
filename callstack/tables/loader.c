// SPDX-License-Identifier: GPL-2.0
/*
 * A read can hang, as on NFS or FUSE. So the workers are kernel threads, which
 * SIGKILL interrupts, and a file system gets one of them at a time. Any user can
 * mount FUSE many times over, and a FUSE server can hold a request so that no signal
 * ends it. So all of FUSE together gets half of the workers.
 */

#include <linux/file.h>
#include <linux/kthread.h>
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "compat.h"
#include "loader.h"
#include "read_table.h"

#define NR_WORKERS	4
/* When a read is given up, counted from when its table was asked for. */
#define READ_TIMEOUT	(30 * NSEC_PER_SEC)

/**
 * struct worker - one of the threads that read files
 * @thread: the thread; constant
 * @buffer: room for one read; constant
 * @table: what it is reading, or NULL
 * @killed: that read has been interrupted
 * @pins_module: that read may never end, so rmmod is refused and does not hang
 */
struct worker {
	struct task_struct *thread;
	void *buffer;
	struct lbrcs_table *table;
	bool killed, pins_module;
};

/* Protects the workers and the queue. Taken in process context only. */
static DEFINE_SPINLOCK(queue_lock);
static struct worker workers[NR_WORKERS];
/* The tables that wait for a worker. Each holds a reference to its file. */
static LIST_HEAD(queue);
static DECLARE_WAIT_QUEUE_HEAD(work_queued);

static void watch(struct work_struct *work);
static DECLARE_DELAYED_WORK(watchdog, watch);

static bool is_on_fuse(const struct lbrcs_table *table)
{
	return table->inode->i_sb->s_magic == FUSE_SUPER_MAGIC;
}

static bool may_start(const struct lbrcs_table *table)
{
	const struct worker *worker;
	unsigned int on_fuse = 0;

	for (worker = workers; worker < workers + NR_WORKERS; worker++) {
		if (!worker->table)
			continue;
		if (worker->table->inode->i_sb == table->inode->i_sb)
			return false;
		on_fuse += is_on_fuse(worker->table);
	}
	return !is_on_fuse(table) || on_fuse < NR_WORKERS / 2;
}

static void dequeue(struct lbrcs_table *table)
{
	list_del_init(&table->list);
	table->queued = false;
}

static bool take_table(struct worker *worker)
{
	struct lbrcs_table *table;

	flush_signals(current);
	spin_lock(&queue_lock);
	list_for_each_entry(table, &queue, list) {
		/* A module that is being unloaded begins no read from FUSE. */
		if (may_start(table) && (!is_on_fuse(table) || try_module_get(THIS_MODULE))) {
			dequeue(table);
			worker->table = table;
			worker->killed = false;
			worker->pins_module = is_on_fuse(table);
			break;
		}
	}
	spin_unlock(&queue_lock);
	return worker->table;
}

static void finish(struct lbrcs_table *table, int err)
{
	struct file *file = table->origin.file;

	lbrcs_table_end(table, err);
	fput(file);
}

/* Context: The worker's thread. */
static int work(void *data)
{
	struct worker *worker = data;
	struct lbrcs_table *table;
	int err;

	allow_signal(SIGKILL);
	for (;;) {
		/* Or the very load that is being profiled would starve it. */
		set_user_nice(current, MIN_NICE);
		wait_event_idle_exclusive(work_queued, take_table(worker) || kthread_should_stop());
		table = worker->table;
		if (!table)
			return 0;
		err = lbrcs_table_read(table, worker->buffer);

		spin_lock(&queue_lock);
		worker->table = NULL;
		if (worker->pins_module)
			module_put(THIS_MODULE);
		spin_unlock(&queue_lock);
		finish(table, err);
	}
}

static bool is_overdue(const struct lbrcs_table *table)
{
	return lbrcs_table_is_dropped(table) || ktime_get() - table->begun > READ_TIMEOUT;
}

/* Gives up the reads of tables that have been dropped, and those that have taken too long. */
void lbrcs_loads_cancel(void)
{
	struct lbrcs_table *table, *next;
	struct worker *worker;
	bool busy = false;

	spin_lock(&queue_lock);
	list_for_each_entry_safe(table, next, &queue, list) {
		if (is_overdue(table)) {
			dequeue(table);
			finish(table, -EINTR);
		}
	}
	for (worker = workers; worker < workers + NR_WORKERS; worker++) {
		busy |= !!worker->table;
		if (worker->table && is_overdue(worker->table)) {
			worker->killed = true;
			send_sig(SIGKILL, worker->thread, 1);
		}
	}
	if (busy || !list_empty(&queue))
		queue_delayed_work(system_unbound_wq, &watchdog, HZ);
	spin_unlock(&queue_lock);
}

/* Runs every second while anything is being read. Context: A workqueue. */
static void watch(struct work_struct *work)
{
	struct worker *worker;

	/* Not every file system's waits are killable. */
	spin_lock(&queue_lock);
	for (worker = workers; worker < workers + NR_WORKERS; worker++) {
		if (worker->table && worker->killed && !worker->pins_module)
			worker->pins_module = try_module_get(THIS_MODULE);
	}
	spin_unlock(&queue_lock);
	lbrcs_loads_cancel();
}

static void enqueue(struct lbrcs_table *table)
{
	get_file(table->origin.file);
	spin_lock(&queue_lock);
	list_add_tail(&table->list, &queue);
	table->queued = true;
	queue_delayed_work(system_unbound_wq, &watchdog, HZ);
	spin_unlock(&queue_lock);
	wake_up(&work_queued);
}

static void move_to_front(const void *key)
{
	struct lbrcs_table *table;

	rcu_read_lock();
	table = lbrcs_table_find(key);
	if (table && lbrcs_table_state(table) == LBRCS_TABLE_READING) {
		spin_lock(&queue_lock);
		if (table->queued)
			list_move(&table->list, &queue);
		spin_unlock(&queue_lock);
	}
	rcu_read_unlock();
}

/**
 * lbrcs_load() - have a file's table read, unless it is current or being read
 * @origin: the file
 * @urgent: its code is running or about to, so it goes before the files of
 *	processes that merely exist
 */
void lbrcs_load(const struct lbrcs_origin *origin, bool urgent)
{
	struct lbrcs_table *table = lbrcs_table_begin(origin);
	int err;

	if (table) {
		err = lbrcs_table_read(table, NULL);
		if (err == -EWOULDBLOCK && origin->file)
			enqueue(table);
		else
			lbrcs_table_end(table, err == -EWOULDBLOCK ? -ENOMEM : err);
	}
	if (urgent)
		move_to_front(lbrcs_origin_key(origin));
}

/* Once all tables are dropped, and nobody can call lbrcs_load(). */
void lbrcs_loader_exit(void)
{
	struct worker *worker;

	lbrcs_loads_cancel();
	for (worker = workers; worker < workers + NR_WORKERS; worker++) {
		if (!IS_ERR_OR_NULL(worker->thread))
			kthread_stop(worker->thread);
		kvfree(worker->buffer);
	}
	cancel_delayed_work_sync(&watchdog);
}

int lbrcs_loader_init(void)
{
	struct worker *worker;

	for (worker = workers; worker < workers + NR_WORKERS; worker++) {
		worker->buffer = kvmalloc(LBRCS_READ_SIZE, GFP_KERNEL);
		if (worker->buffer)
			worker->thread = kthread_run(work, worker, "lbrcs-read/%td",
						     worker - workers);
		if (IS_ERR_OR_NULL(worker->thread)) {
			lbrcs_loader_exit();
			return -ENOMEM;
		}
	}
	return 0;
}
