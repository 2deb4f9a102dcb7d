/* SPDX-License-Identifier: GPL-2.0 */
/* The cache of unwind tables: at most one for each file, shared by all processes. */
#ifndef LBRCS_TABLE_H
#define LBRCS_TABLE_H

#include <linux/fs.h>
#include <linux/hashtable.h>
#include <asm/vdso.h>

#include "compat.h"
#include "cfi/elf.h"

/* Where a table comes from: either a regular file that is open for reading, or a vDSO. */
struct lbrcs_origin {
	struct file *file;
	const struct vdso_image *vdso;
};

/* The key of @origin's table. It is only ever compared. */
static inline const void *lbrcs_origin_key(const struct lbrcs_origin *origin)
{
	return origin->file ? (const void *)file_inode(origin->file) : origin->vdso;
}

enum lbrcs_table_state {
	LBRCS_TABLE_READING,
	LBRCS_TABLE_READY,
	LBRCS_TABLE_EMPTY,	/* the file has no usable CFI */
	LBRCS_TABLE_FAILED,	/* for a reason that may pass */
};

/**
 * struct lbrcs_table - the CFI of one version of a file, or why there is none
 * @node: its place in the hash table, until it is dropped
 * @key: see lbrcs_origin_key()
 * @inode: the file, or NULL for a vDSO. It is not pinned: the table is dropped
 *	before the inode is freed, and both outlast an RCU grace period.
 * @mtime: the version of the file
 * @id: an even number that no other table ever has, and not 0
 * @state: set once by the reader, with release order. Samples use @elf if it is ready.
 * @provisional: samples ask for the table again: it is not read yet, has failed or is @racy
 * @retry_at: before this time, in jiffies, they do not
 * @busy_until: a second after this, it counts as idle. A hint that any sample may write.
 * @racy: the file was written in the clock tick in which it was read. Another write
 *	in that tick would have left its version as it is.
 * @retried: an earlier read of this version has failed, so nobody waits for this one
 * @queued: it waits for a worker. Protected by the lock in loader.c, as is @list meanwhile.
 * @ctime: the version of the file
 * @size: likewise
 * @begun: when the table was first asked for
 * @origin: valid only while it is being read
 * @list: its place in the workers' queue, then in the LRU list, then among the dead
 * @account: who has paid for it
 * @bytes: how much
 * @memory: what it has allocated
 * @elf: the CFI
 *
 * While it is being read, a table belongs to its reader, who alone writes it and
 * may free it. Afterwards only @node, @list and @busy_until change, the first two
 * under the lock in table.c. Everybody else reads it under RCU.
 */
struct lbrcs_table {
	struct hlist_node node;
	const void *key;
	struct inode *inode;
	struct timespec64 mtime;
	u64 id;
	enum lbrcs_table_state state;
	bool provisional, racy, retried, queued;
	unsigned long retry_at, busy_until;
	struct timespec64 ctime;
	loff_t size;
	ktime_t begun;
	struct lbrcs_origin origin;
	struct list_head list;
	unsigned int account;
	size_t bytes;
	struct lbrcs_piece {
		void *start;
		size_t size;
	} memory[LBRCS_ELF_MAX_ALLOCS];
	struct lbrcs_elf elf;
};

#define LBRCS_TABLE_BITS	12

/* Both are written under the lock in table.c, and read anywhere. */
extern DECLARE_HASHTABLE(lbrcs_tables, LBRCS_TABLE_BITS);
extern bool lbrcs_tables_in_use;

/* Any context, under RCU or with preemption off. */
static __always_inline struct lbrcs_table *lbrcs_table_find(const void *key)
{
	struct hlist_head *head = &lbrcs_tables[hash_min((unsigned long)key, LBRCS_TABLE_BITS)];
	struct hlist_node *node = rcu_dereference_raw(hlist_first_rcu(head));

	/* The usual iterators may call lockdep, which an NMI must not. */
	while (node && unlikely(hlist_entry(node, struct lbrcs_table, node)->key != key))
		node = rcu_dereference_raw(hlist_next_rcu(node));
	return hlist_entry_safe(node, struct lbrcs_table, node);
}

static __always_inline enum lbrcs_table_state lbrcs_table_state(const struct lbrcs_table *table)
{
	/* Pairs with lbrcs_table_end(). */
	return smp_load_acquire(&table->state);
}

/* Whether the file has been written to since it was read, even while it is mapped. */
static __always_inline bool lbrcs_table_is_overwritten(const struct lbrcs_table *table)
{
	struct timespec64 mtime;

	if (!table->inode)
		return false;
	mtime = inode_get_mtime(table->inode);
	return mtime.tv_sec != table->mtime.tv_sec || mtime.tv_nsec != table->mtime.tv_nsec;
}

/* For a table that is being read: nobody wants it any longer. */
static inline bool lbrcs_table_is_dropped(const struct lbrcs_table *table)
{
	return hlist_unhashed_lockless(&table->node);
}

/* Which tables may be evicted. Each level includes those before it. */
enum lbrcs_eviction {
	LBRCS_EVICT_UNMAPPED,
	LBRCS_EVICT_IDLE,
	LBRCS_EVICT_ANY,
};

/* Process context; these do not sleep. */
bool lbrcs_table_has_version(const struct lbrcs_table *table);
enum lbrcs_table_state lbrcs_table_touch(const void *key);
struct lbrcs_table *lbrcs_table_begin(const struct lbrcs_origin *origin);
void lbrcs_table_end(struct lbrcs_table *table, int err);
void lbrcs_table_drop(const void *key);
size_t lbrcs_tables_evict(enum lbrcs_eviction level);
bool lbrcs_tables_charge(unsigned int account, size_t bytes, bool for_table);
unsigned int lbrcs_tables_count(enum lbrcs_table_state state);

/* Process context; may sleep. */
void *lbrcs_table_alloc(struct lbrcs_table *table, size_t size, gfp_t gfp);
void lbrcs_table_free(struct lbrcs_table *table, const void *memory);
void lbrcs_table_clear(struct lbrcs_table *table);
void lbrcs_table_wait(const void *key, ktime_t patience);
void lbrcs_tables_use(bool use);
void lbrcs_tables_flush(void);
size_t lbrcs_tables_reap(void);
void lbrcs_tables_drain(void);

#endif /* LBRCS_TABLE_H */
