/* SPDX-License-Identifier: GPL-2.0 */
/* The unwind tables that are loaded: one for each file, shared by all processes. */
#ifndef LBRCS_TABLE_H
#define LBRCS_TABLE_H

#include <linux/fs.h>

#include "compat.h"
#include "unwind/elf.h"

/* The code of a file is checksummed in aligned pieces of this size. */
#define LBRCS_SUM_SIZE	256

/* One version of one file. It has no padding, and is compared as bytes. */
struct lbrcs_table_key {
	u64 ino;
	u32 dev;
	u32 generation;
	u64 size;
	struct timespec64 ctime, mtime;
	u32 fs_magic;
	u32 with_sums;
};

/**
 * struct lbrcs_table - the CFI of one file, or the fact that it has none
 * @node: its place in the hash table, until it is outdated
 * @lru: its place among all tables, least recently mapped first
 * @users: the mappings that refer to it. It is raised from 0 only under the
 *	lock in table.c, which also protects @node and @lru.
 * @outdated: the file has been mapped shared and writable. Set under that lock.
 * @id: no other table ever has the same, and none has 0
 * @key: the file
 * @account: who has paid for it
 * @bytes: how much
 * @memory: what it has allocated
 * @sums: with @key.with_sums, the checksums of the executable segments in turn
 * @elf: the CFI. It has no segments if the file has no usable CFI.
 * @rcu: to free it. Samples read tables under RCU and take no reference.
 *
 * The fields from @id on are constant once the table has been added.
 */
struct lbrcs_table {
	struct hlist_node node;
	struct list_head lru;
	atomic_t users;
	bool outdated;
	u64 id;
	struct lbrcs_table_key key;
	unsigned int account;
	size_t bytes;
	void *memory[LBRCS_ELF_MAX_ALLOCS + 1];
	u32 *sums;
	struct lbrcs_elf elf;
	struct rcu_head rcu;
};

static inline bool lbrcs_table_has_cfi(const struct lbrcs_table *table)
{
	return table->elf.nr_segments;
}

/* How many checksums @segment has. */
static inline u64 lbrcs_segment_sums(const struct lbrcs_segment *segment)
{
	if (!segment->executable)
		return 0;
	return DIV_ROUND_UP(segment->address % LBRCS_SUM_SIZE + segment->size, LBRCS_SUM_SIZE);
}

/* The caller has a reference already. Any context. */
static inline void lbrcs_table_get(struct lbrcs_table *table)
{
	if (table)
		atomic_inc(&table->users);
}

/* The table stays loaded until its memory is needed. Any context. */
static inline void lbrcs_table_put(struct lbrcs_table *table)
{
	/* Pairs with atomic_read_acquire() in is_unused(). */
	if (table)
		atomic_dec_return_release(&table->users);
}

/* Process context; may sleep. */
struct lbrcs_table *lbrcs_table_new(const struct lbrcs_table_key *key, unsigned int account);
void *lbrcs_table_alloc(struct lbrcs_table *table, size_t size);
void lbrcs_table_clear(struct lbrcs_table *table);
void lbrcs_table_discard(struct lbrcs_table *table);

/* Process context; these do not sleep. */
void lbrcs_table_key_of(const struct inode *inode, struct lbrcs_table_key *key);
void lbrcs_table_add(struct lbrcs_table *table);
struct lbrcs_table *lbrcs_table_find(const struct lbrcs_table_key *key);
void lbrcs_tables_outdate(const struct inode *inode);
bool lbrcs_tables_charge(unsigned int account, size_t bytes, bool for_table);
void lbrcs_tables_flush(void);

/* Any context. */
unsigned int lbrcs_tables_count(void);

#endif /* LBRCS_TABLE_H */
