// SPDX-License-Identifier: GPL-2.0
/*
 * A read can hang, as on NFS or FUSE. So each load has a kernel thread of its
 * own, which SIGKILL interrupts, and whoever wants the tables waits for that
 * thread killably and for a limited time. Loads never wait for each other: two
 * that need the same file both read it.
 */

#include <linux/completion.h>
#include <linux/file.h>
#include <linux/kref.h>
#include <linux/kthread.h>
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "address_space.h"
#include "loader.h"
#include "quota.h"
#include "vma_scan.h"

/* A thread's stack and task. Charging for them bounds the number of threads. */
#define THREAD_BYTES	(THREAD_SIZE + SZ_16K)
/* Moved text needs its file's table, and then that table with checksums. */
#define READS_PER_MAPPING	2

/**
 * struct load - the work of one thread
 * @node: its place among the loads that run; under loads_lock
 * @ref: held by the thread and by the task that waits for it
 * @mm: the address space, which may lose its last user meanwhile
 * @start: the first address of the range
 * @end: the address after its last
 * @account: who pays
 * @thread: the thread
 * @done: completed when it has ended or been cancelled
 * @watchdog: interrupts a read that takes too long
 * @cancelled: set under loads_lock, and read by the thread
 * @pins_module: written by @watchdog, and read once that has been stopped
 *
 * The others are constant once the thread runs.
 */
struct load {
	struct list_head node;
	struct kref ref;
	struct mm_struct *mm;
	unsigned long start, end;
	unsigned int account;
	struct task_struct *thread;
	struct completion done;
	struct delayed_work watchdog;
	bool cancelled;
	bool pins_module;
};

/* Protects @loads and changes to @nr_loads. Taken in process context only. */
static DEFINE_SPINLOCK(loads_lock);
static LIST_HEAD(loads);
static unsigned int nr_loads;
static DECLARE_WAIT_QUEUE_HEAD(drained);

static void note_scanned(const struct mm_struct *mm, bool complete)
{
	struct lbrcs_space *space;

	rcu_read_lock();
	space = lbrcs_space_find(mm);
	if (space) {
		WRITE_ONCE(space->scanned, true);
		if (complete)
			WRITE_ONCE(space->retry_delay, 0);
	}
	rcu_read_unlock();
}

/* As lbrcs_vma_scan(). The mmap lock can be held up by a hung read too, so only threads @wait. */
static int scan(struct mm_struct *mm, unsigned long start, unsigned long end,
		struct lbrcs_origin *missing, bool wait)
{
	int pending = -EAGAIN;

	if (!mmget_not_zero(mm))
		return -ESRCH;
	if (wait ? !mmap_read_lock_killable(mm) : mmap_read_trylock(mm)) {
		pending = lbrcs_vma_scan(mm, start, end, missing);
		if (pending >= 0 && !start && end == ULONG_MAX)
			note_scanned(mm, !pending);
		mmap_read_unlock(mm);
	}
	mmput_async(mm);
	return pending;
}

/* Narrows [*@start, *@end) to the first mapping in it that lacks its table. */
static bool find_pending(const struct mm_struct *mm, unsigned long *start, unsigned long *end)
{
	const struct lbrcs_mapping *mapping = NULL;
	const struct lbrcs_exec_maps *maps;
	struct lbrcs_space *space;

	rcu_read_lock();
	space = *start < *end ? lbrcs_space_find(mm) : NULL;
	maps = space ? rcu_dereference(space->maps) : NULL;
	while ((mapping = lbrcs_maps_next(maps, mapping, *start, *end))) {
		if (mapping->pending) {
			*start = mapping->start;
			*end = mapping->end;
			break;
		}
	}
	rcu_read_unlock();
	return mapping;
}

/* Gives the next step its full time. Returns false if the load has been cancelled. */
static bool begin_step(struct load *load)
{
	bool cancelled;

	spin_lock(&loads_lock);
	cancelled = load->cancelled;
	if (!cancelled) {
		mod_delayed_work(system_unbound_wq, &load->watchdog, LBRCS_READ_TIMEOUT);
		flush_signals(current);
	}
	spin_unlock(&loads_lock);
	return !cancelled;
}

/* The tables are flushed after all loads are cancelled, and none may arrive later. */
static bool add_table(struct load *load, struct lbrcs_table *table)
{
	bool cancelled;

	spin_lock(&loads_lock);
	cancelled = load->cancelled;
	if (!cancelled)
		lbrcs_table_add(table);
	spin_unlock(&loads_lock);
	if (cancelled)
		lbrcs_table_discard(table);
	return !cancelled;
}

/*
 * A FUSE server can take a request and never answer, which no signal ends, and
 * any user can run one. rmmod is refused during such a read, and does not hang.
 */
static struct lbrcs_table *read_table(const struct lbrcs_origin *origin, unsigned int account)
{
	struct lbrcs_table *table;

	if (!origin->file || file_inode(origin->file)->i_sb->s_magic != FUSE_SUPER_MAGIC)
		return lbrcs_table_read(origin, account);
	if (!try_module_get(THIS_MODULE))
		return NULL;
	table = lbrcs_table_read(origin, account);
	module_put(THIS_MODULE);
	return table;
}

static void load_mapping(struct load *load, unsigned long start, unsigned long end)
{
	struct lbrcs_origin origin;
	struct lbrcs_table *table;
	unsigned int n;

	for (n = 0; n < READS_PER_MAPPING; n++) {
		if (scan(load->mm, start, end, &origin, true) <= 0)
			return;
		table = read_table(&origin, load->account);
		if (origin.file)
			fput(origin.file);
		if (!table || !add_table(load, table))
			return;
	}
	scan(load->mm, start, end, NULL, true);
}

static void free_load(struct kref *ref)
{
	struct load *load = container_of(ref, struct load, ref);

	put_task_struct(load->thread);
	kfree(load);
}

static void finish(struct load *load)
{
	spin_lock(&loads_lock);
	list_del_init(&load->node);
	spin_unlock(&loads_lock);
	cancel_delayed_work_sync(&load->watchdog);
	if (load->pins_module)
		module_put(THIS_MODULE);
	mmdrop(load->mm);
	lbrcs_quota_uncharge(load->account, THREAD_BYTES);
	complete_all(&load->done);
	kref_put(&load->ref, free_load);

	spin_lock(&loads_lock);
	WRITE_ONCE(nr_loads, nr_loads - 1);
	spin_unlock(&loads_lock);
	wake_up(&drained);
}

/* Context: The load's thread. */
static int run_load(void *data)
{
	struct load *load = data;
	unsigned long start = load->start, end = load->end;

	allow_signal(SIGKILL);
	if (begin_step(load) && scan(load->mm, start, end, NULL, true) > 0) {
		while (find_pending(load->mm, &start, &end) && begin_step(load)) {
			load_mapping(load, start, end);
			start = end;
			end = load->end;
		}
	}
	finish(load);
	return 0;
}

/*
 * Not every file system's waits are killable, so the module is pinned until the
 * thread has ended. Context: A worker.
 */
static void on_timeout(struct work_struct *work)
{
	struct load *load = container_of(work, struct load, watchdog.work);

	if (!load->pins_module)
		load->pins_module = try_module_get(THIS_MODULE);
	send_sig(SIGKILL, load->thread, 1);
}

static void cancel(struct load *load)
{
	lockdep_assert_held(&loads_lock);
	if (list_empty(&load->node) || load->cancelled)
		return;
	load->cancelled = true;
	send_sig(SIGKILL, load->thread, 1);
	mod_delayed_work(system_unbound_wq, &load->watchdog, HZ);
	complete_all(&load->done);
}

static bool start_thread_for(struct load *load)
{
	load->thread = kthread_create(run_load, load, "lbrcs-load");
	if (IS_ERR(load->thread))
		return false;
	get_task_struct(load->thread);
	/* It works on behalf of the caller. */
	set_user_nice(load->thread, task_nice(current));
	kref_get(&load->ref);
	mmgrab(load->mm);

	spin_lock(&loads_lock);
	list_add(&load->node, &loads);
	WRITE_ONCE(nr_loads, nr_loads + 1);
	/* The spaces are removed before the loads are cancelled, so this one is not missed. */
	rcu_read_lock();
	if (!lbrcs_space_find(load->mm))
		cancel(load);
	rcu_read_unlock();
	spin_unlock(&loads_lock);
	wake_up_process(load->thread);
	return true;
}

static struct load *start_load(struct mm_struct *mm, unsigned long start, unsigned long end)
{
	struct lbrcs_space *space;
	unsigned int account;
	struct load *load;

	rcu_read_lock();
	space = lbrcs_space_find(mm);
	account = space ? READ_ONCE(space->account) : 0;
	rcu_read_unlock();
	if (!space || !lbrcs_tables_charge(account, THREAD_BYTES, true))
		return NULL;

	load = kzalloc(sizeof(*load), GFP_KERNEL | __GFP_NOWARN);
	if (load) {
		load->mm = mm;
		load->start = start;
		load->end = end;
		load->account = account;
		kref_init(&load->ref);
		init_completion(&load->done);
		INIT_DELAYED_WORK(&load->watchdog, on_timeout);
		if (start_thread_for(load))
			return load;
	}
	kfree(load);
	lbrcs_quota_uncharge(account, THREAD_BYTES);
	return NULL;
}

/**
 * lbrcs_load() - list the executable mappings in a range, and give them their tables
 * @mm: an address space that the caller keeps from being freed. Nothing is done
 *	unless it has a space.
 * @start: the first address of the range, or 0 for all
 * @end: the address after its last, or %ULONG_MAX for all
 * @patience: how long to wait, in jiffies. The load goes on afterwards, unless
 *	the caller has been killed.
 */
void lbrcs_load(struct mm_struct *mm, unsigned long start, unsigned long end, long patience)
{
	int pending = scan(mm, start, end, NULL, false);
	struct load *load = pending > 0 || pending == -EAGAIN ? start_load(mm, start, end) : NULL;

	if (!load)
		return;
	if (wait_for_completion_killable_timeout(&load->done, patience) < 0) {
		spin_lock(&loads_lock);
		cancel(load);
		spin_unlock(&loads_lock);
	}
	kref_put(&load->ref, free_load);
}

bool lbrcs_is_loading(const struct mm_struct *mm)
{
	struct load *load;
	bool found = false;

	spin_lock(&loads_lock);
	list_for_each_entry(load, &loads, node)
		found |= load->mm == mm;
	spin_unlock(&loads_lock);
	return found;
}

unsigned int lbrcs_loads_count(void)
{
	return READ_ONCE(nr_loads);
}

/* Once there is no space: releases every waiting task, and waits for nothing. */
void lbrcs_loads_cancel(void)
{
	struct load *load;

	spin_lock(&loads_lock);
	list_for_each_entry(load, &loads, node)
		cancel(load);
	spin_unlock(&loads_lock);
}

/* Waits for the threads. They leave the module's code by the next RCU-tasks grace period. */
void lbrcs_loads_drain(void)
{
	wait_event(drained, !lbrcs_loads_count());
}
