// SPDX-License-Identifier: GPL-2.0
/*
 * A table is found by the address of its file's inode, and is dropped when the
 * kernel frees that inode. Device and inode numbers would not do: loop devices are
 * reused, read-only images have fixed times, and btrfs repeats its numbers in each
 * subvolume. The size and the times tell the versions of one file apart.
 *
 * Nothing holds a reference to a table, so any can be taken back at any time.
 */

#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>

#include "compat.h"
#include "quota.h"
#include "table.h"
#include "util/stats.h"

#define TABLE_BYTES	roundup_pow_of_two(sizeof(struct lbrcs_table))
/* How long a lack of memory is remembered at most, and how long a read that has failed. */
#define REFUSAL_TIME	(2 * HZ)
#define FAILURE_TIME	(30 * HZ)
/* How many tables one search for a victim looks at. The next search goes on from there. */
#define MAX_SEARCH	1024
#define ANY_ACCOUNT	UINT_MAX

/* Protects all that follows it. Taken in process context only, also in reclaim. */
static DEFINE_SPINLOCK(tables_lock);
DEFINE_HASHTABLE(lbrcs_tables, LBRCS_TABLE_BITS);
bool lbrcs_tables_in_use __read_mostly;
/* The tables that are not being read, least recently mapped first. */
static LIST_HEAD(lru);
/* Those that have been dropped, and that a sample may still be reading. */
static LIST_HEAD(dead);
static size_t dead_bytes;
static unsigned int counts[LBRCS_TABLE_FAILED + 1];
static u64 last_id;

/* Held while dead tables are being freed. Nothing is allocated under it. */
static DEFINE_MUTEX(reap_lock);
static DECLARE_WAIT_QUEUE_HEAD(read_ended);

static void free_memory(struct lbrcs_table *table)
{
	unsigned int n;

	for (n = 0; n < ARRAY_SIZE(table->memory); n++)
		kvfree(table->memory[n].start);
}

/* Returns once every table that has been dropped is freed, with about how many bytes that was. */
size_t lbrcs_tables_reap(void)
{
	const size_t total = READ_ONCE(dead_bytes);
	struct lbrcs_table *table, *next;
	LIST_HEAD(batch);

	mutex_lock(&reap_lock);
	spin_lock(&tables_lock);
	list_splice_init(&dead, &batch);
	spin_unlock(&tables_lock);
	if (!list_empty(&batch))
		synchronize_rcu();
	list_for_each_entry_safe(table, next, &batch, list) {
		free_memory(table);
		spin_lock(&tables_lock);
		WRITE_ONCE(dead_bytes, dead_bytes - table->bytes);
		spin_unlock(&tables_lock);
		kfree(table);
	}
	mutex_unlock(&reap_lock);
	return total;
}

/* Context: A worker. */
static void reap(struct work_struct *work)
{
	lbrcs_tables_reap();
}

static DECLARE_DELAYED_WORK(reap_work, reap);

/* Waits for the memory of the last tables, once none can be made. */
void lbrcs_tables_drain(void)
{
	flush_delayed_work(&reap_work);
}

static void count(const struct lbrcs_table *table, int change)
{
	WRITE_ONCE(counts[table->state], counts[table->state] + change);
}

/* How many tables are in @state. */
unsigned int lbrcs_tables_count(enum lbrcs_table_state state)
{
	return READ_ONCE(counts[state]);
}

static void bury(struct lbrcs_table *table)
{
	list_move(&table->list, &dead);
	WRITE_ONCE(dead_bytes, dead_bytes + table->bytes);
	lbrcs_quota_uncharge(table->account, table->bytes);
	/* A grace period costs more than reading a small table, so those are freed in batches. */
	if (dead_bytes > SZ_256K)
		mod_delayed_work(system_unbound_wq, &reap_work, 0);
	else
		queue_delayed_work(system_unbound_wq, &reap_work, HZ / 10);
}

static void drop(struct lbrcs_table *table)
{
	lockdep_assert_held(&tables_lock);
	hash_del_rcu(&table->node);
	count(table, -1);
	/* The reader gives up when it sees this, and then buries the table. */
	if (table->state == LBRCS_TABLE_READING)
		wake_up_all(&read_ended);
	else
		bury(table);
}

/* For a file that is being freed, or that may now change without its times doing so. */
void lbrcs_table_drop(const void *key)
{
	struct lbrcs_table *table;

	rcu_read_lock();
	if (lbrcs_table_find(key)) {
		spin_lock(&tables_lock);
		table = lbrcs_table_find(key);
		if (table)
			drop(table);
		spin_unlock(&tables_lock);
	}
	rcu_read_unlock();
}

static void drop_all(bool unfinished_only)
{
	struct lbrcs_table *table;
	struct hlist_node *next;
	unsigned int n;

	for (n = 0; n < HASH_SIZE(lbrcs_tables); n++) {
		if (hlist_empty(&lbrcs_tables[n]))
			continue;
		spin_lock(&tables_lock);
		hlist_for_each_entry_safe(table, next, &lbrcs_tables[n], node) {
			if (!unfinished_only || table->state == LBRCS_TABLE_READING)
				drop(table);
		}
		spin_unlock(&tables_lock);
		cond_resched();
	}
}

void lbrcs_tables_flush(void)
{
	drop_all(false);
}

/* With false, reads are given up and none begins. The tables that are loaded stay. */
void lbrcs_tables_use(bool use)
{
	spin_lock(&tables_lock);
	WRITE_ONCE(lbrcs_tables_in_use, use);
	spin_unlock(&tables_lock);
	if (!use)
		drop_all(true);
}

static bool may_evict(const struct lbrcs_table *table, enum lbrcs_eviction level)
{
	if (level == LBRCS_EVICT_ANY || (table->inode && !mapping_mapped(table->inode->i_mapping)))
		return true;
	if (table->state == LBRCS_TABLE_FAILED)
		return time_after_eq(jiffies, table->retry_at);
	return level == LBRCS_EVICT_IDLE &&
	       time_after_eq(jiffies, READ_ONCE(table->busy_until) + HZ);
}

static size_t evict(enum lbrcs_eviction level, unsigned int account)
{
	struct lbrcs_table *table, *first = NULL;
	size_t bytes = 0;
	unsigned int n;

	spin_lock(&tables_lock);
	for (n = 0; n < MAX_SEARCH && !bytes; n++) {
		table = list_first_entry_or_null(&lru, struct lbrcs_table, list);
		if (table == first)
			break;
		first = first ?: table;
		list_move_tail(&table->list, &lru);
		if ((account == ANY_ACCOUNT || account == table->account) &&
		    may_evict(table, level)) {
			lbrcs_count(LBRCS_STAT_TABLES_EVICTED, table->state == LBRCS_TABLE_READY);
			bytes = table->bytes;
			drop(table);
		}
	}
	spin_unlock(&tables_lock);
	return bytes;
}

/* Evicts one table. Returns its size, or 0 if there is none at @level. */
size_t lbrcs_tables_evict(enum lbrcs_eviction level)
{
	return evict(level, ANY_ACCOUNT);
}

/* As lbrcs_quota_charge(), but evicts unmapped tables to make room, and counts a refusal. */
bool lbrcs_tables_charge(unsigned int account, size_t bytes, bool for_table)
{
	int err;

	do {
		err = lbrcs_quota_charge(account, bytes, for_table);
	} while (err && err != -E2BIG &&
		 evict(LBRCS_EVICT_UNMAPPED, err == -EDQUOT ? account : ANY_ACCOUNT));
	if (err)
		lbrcs_count(LBRCS_STAT_TABLES_REFUSED, 1);
	return !err;
}

/* Whether the file is still the version that @table stands for. */
bool lbrcs_table_has_version(const struct lbrcs_table *table)
{
	struct timespec64 ctime;

	if (!table->inode)
		return true;
	ctime = inode_get_ctime(table->inode);
	return i_size_read(table->inode) == table->size && !lbrcs_table_is_overwritten(table) &&
	       timespec64_equal(&ctime, &table->ctime);
}

/* Whether reading the file again could give nothing better. */
static bool is_current(const struct lbrcs_table *table)
{
	return table && !table->racy && lbrcs_table_has_version(table) &&
	       (table->state != LBRCS_TABLE_FAILED || time_before(jiffies, table->retry_at));
}

/* For a file that is being mapped. Returns its table's state, or READING if it is to be read. */
enum lbrcs_table_state lbrcs_table_touch(const void *key)
{
	enum lbrcs_table_state state = LBRCS_TABLE_READING;
	struct lbrcs_table *table;

	spin_lock(&tables_lock);
	table = lbrcs_table_find(key);
	if (is_current(table))
		state = table->state;
	else if (table && table->state != LBRCS_TABLE_FAILED)
		drop(table);
	if (state != LBRCS_TABLE_READING)
		list_move_tail(&table->list, &lru);
	spin_unlock(&tables_lock);
	return state;
}

static struct lbrcs_table *new_table(const struct lbrcs_origin *origin)
{
	const unsigned int account = origin->file ? lbrcs_account_of(origin->file->f_cred) : 0;
	struct lbrcs_table *table;
	struct timespec64 now;

	/* Not as a table, so that there is room to remember that the table itself was refused. */
	if (!lbrcs_tables_charge(account, TABLE_BYTES, false))
		return NULL;
	table = kmalloc(sizeof(*table), GFP_NOWAIT | __GFP_NOWARN);
	if (!table) {
		lbrcs_quota_uncharge(account, TABLE_BYTES);
		return NULL;
	}
	/* Most of a table is @elf, which the parser clears itself. */
	memset(table, 0, offsetof(struct lbrcs_table, elf));
	table->key = lbrcs_origin_key(origin);
	table->origin = *origin;
	table->provisional = true;
	table->retry_at = jiffies;
	table->busy_until = jiffies - HZ;
	table->begun = ktime_get();
	table->account = account;
	table->bytes = TABLE_BYTES;
	INIT_LIST_HEAD(&table->list);
	if (!origin->file) {
		table->size = origin->vdso->size;
		return table;
	}
	table->inode = file_inode(origin->file);
	table->size = i_size_read(table->inode);
	table->mtime = inode_get_mtime(table->inode);
	table->ctime = inode_get_ctime(table->inode);
	/* The file is read after this, so a write that it misses gets this time or a later one. */
	now = current_time(table->inode);
	table->racy = timespec64_equal(&table->ctime, &now);
	return table;
}

/**
 * lbrcs_table_begin() - become the reader of a file's table
 * @origin: the file, which the caller keeps open until lbrcs_table_end()
 *
 * Return: a new table in place of any older one. NULL if the table is current or
 * being read, or if there is no memory to begin with.
 */
struct lbrcs_table *lbrcs_table_begin(const struct lbrcs_origin *origin)
{
	const void *key = lbrcs_origin_key(origin);
	struct lbrcs_table *table, *old;
	bool wanted;

	spin_lock(&tables_lock);
	wanted = lbrcs_tables_in_use && !is_current(lbrcs_table_find(key));
	spin_unlock(&tables_lock);
	table = wanted ? new_table(origin) : NULL;
	if (!table)
		return NULL;

	spin_lock(&tables_lock);
	old = lbrcs_table_find(key);
	if (lbrcs_tables_in_use && !is_current(old)) {
		if (old) {
			table->retried = old->state == LBRCS_TABLE_FAILED;
			drop(old);
		}
		last_id += 2;
		table->id = last_id;
		hash_add_rcu(lbrcs_tables, &table->node, (unsigned long)key);
		count(table, 1);
	} else {
		bury(table);
		table = NULL;
	}
	spin_unlock(&tables_lock);
	return table;
}

static struct lbrcs_piece *find_piece(struct lbrcs_table *table, const void *start)
{
	unsigned int n;

	for (n = 0; n < ARRAY_SIZE(table->memory); n++) {
		if (table->memory[n].start == start)
			return &table->memory[n];
	}
	return NULL;
}

static void free_piece(struct lbrcs_table *table, struct lbrcs_piece *piece)
{
	kvfree(piece->start);
	lbrcs_quota_uncharge(table->account, piece->size);
	table->bytes -= piece->size;
	*piece = (struct lbrcs_piece){};
}

/* For the reader: memory that is freed with @table, or -ENOSPC at the limit, or -ENOMEM. */
void *lbrcs_table_alloc(struct lbrcs_table *table, size_t size, gfp_t gfp)
{
	struct lbrcs_piece *piece = find_piece(table, NULL);
	unsigned int flags;

	/* kvmalloc() would round a large table up to a power of two. */
	size = size < PAGE_SIZE ? kmalloc_size_roundup(size) : PAGE_ALIGN(size);
	/* Dead tables are no longer charged, so they could pile up if their worker is starved. */
	if (!piece || READ_ONCE(dead_bytes) > lbrcs_quota_limit())
		return ERR_PTR(-ENOMEM);
	if (!lbrcs_tables_charge(table->account, size, true))
		return ERR_PTR(-ENOSPC);
	table->bytes += size;
	/* vmalloc() takes its page tables with GFP_KERNEL, which could invoke the OOM killer. */
	flags = memalloc_nofs_save();
	piece->size = size;
	piece->start = size <= PAGE_SIZE ? kmalloc(size, gfp) : __vmalloc(size, gfp);
	memalloc_nofs_restore(flags);
	if (!piece->start)
		free_piece(table, piece);
	return piece->start ?: ERR_PTR(-ENOMEM);
}

/* For the reader: frees what lbrcs_table_alloc() has returned, or does nothing for NULL. */
void lbrcs_table_free(struct lbrcs_table *table, const void *memory)
{
	if (memory)
		free_piece(table, find_piece(table, memory));
}

/* For the reader: frees all that it has allocated. */
void lbrcs_table_clear(struct lbrcs_table *table)
{
	free_memory(table);
	memset(table->memory, 0, sizeof(table->memory));
	lbrcs_quota_uncharge(table->account, table->bytes - TABLE_BYTES);
	table->bytes = TABLE_BYTES;
}

/* Sets what the result of a read means for @table, and returns its new state. */
static enum lbrcs_table_state settle(struct lbrcs_table *table, int err)
{
	/* A file that keeps changing under its samples is read at 64 MB a second at most. */
	unsigned long pause = 1 + table->size / (SZ_64M / HZ);
	enum lbrcs_table_state state = LBRCS_TABLE_FAILED;

	switch (err) {
	case 0:
		lbrcs_count(LBRCS_STAT_TABLES_LOADED, 1);
		state = LBRCS_TABLE_READY;
		break;
	case -ENOEXEC:
		lbrcs_count(LBRCS_STAT_TABLES_DAMAGED, 1);
		fallthrough;
	case -ENODATA:
		state = LBRCS_TABLE_EMPTY;
		break;
	case -ENOMEM:
		/* Room may be made at any moment, and a small file costs little to try again. */
		pause = min_t(unsigned long, 16 * pause, REFUSAL_TIME);
		break;
	case -ESTALE:
		break;
	default:
		lbrcs_count(LBRCS_STAT_TABLES_UNREADABLE, 1);
		pause = FAILURE_TIME;
	}
	WRITE_ONCE(table->retry_at, jiffies + min_t(unsigned long, pause, FAILURE_TIME));
	WRITE_ONCE(table->provisional, table->racy || state == LBRCS_TABLE_FAILED);
	return state;
}

/* The reader gives up @table. @err is as for lbrcs_table_read(), and leaves it without memory. */
void lbrcs_table_end(struct lbrcs_table *table, int err)
{
	spin_lock(&tables_lock);
	if (lbrcs_table_is_dropped(table)) {
		bury(table);
	} else {
		count(table, -1);
		/* Pairs with lbrcs_table_state(). */
		smp_store_release(&table->state, settle(table, err));
		count(table, 1);
		list_add_tail(&table->list, &lru);
	}
	spin_unlock(&tables_lock);
	wake_up_all(&read_ended);
}

/* How much of @patience is left for the table with @key, if it is being read for the first time. */
static ktime_t time_left(const void *key, ktime_t patience)
{
	const struct lbrcs_table *table;
	ktime_t left = 0;

	rcu_read_lock();
	table = lbrcs_table_find(key);
	if (table && lbrcs_table_state(table) == LBRCS_TABLE_READING && !table->retried)
		left = table->begun + patience - ktime_get();
	rcu_read_unlock();
	return left;
}

/**
 * lbrcs_table_wait() - wait for a table that is being read
 * @key: the table
 * @patience: counts from when the table was first asked for. So a file that is slow to
 *	read holds tasks up once, however many map it and however often.
 *
 * A real-time task does not wait. Any signal ends the wait, and so do the freezers.
 */
void lbrcs_table_wait(const void *key, ktime_t patience)
{
	const ktime_t left = time_left(key, patience);

	if (left > 0 && current->prio >= MAX_RT_PRIO)
		wait_event_interruptible_hrtimeout(read_ended, time_left(key, patience) <= 0, left);
}
