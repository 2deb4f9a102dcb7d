// SPDX-License-Identifier: GPL-2.0
/* Keeps the tables that are loaded, and evicts those that nothing maps when memory is short. */

#include <linux/hashtable.h>
#include <linux/slab.h>
#include <linux/spinlock.h>
#include <linux/vmalloc.h>

#include "quota.h"
#include "table.h"
#include "util/stats.h"

#define TABLE_BYTES	roundup_pow_of_two(sizeof(struct lbrcs_table))

/* Protects the three below. Taken in process context only. */
static DEFINE_SPINLOCK(tables_lock);
static DEFINE_HASHTABLE(tables, 10);
static LIST_HEAD(lru);
static unsigned int nr_with_cfi;

void lbrcs_table_key_of(const struct inode *inode, struct lbrcs_table_key *key)
{
	*key = (struct lbrcs_table_key){
		.ino = inode->i_ino,
		.dev = inode->i_sb->s_dev,
		.generation = inode->i_generation,
		.size = i_size_read(inode),
		.ctime = inode_get_ctime(inode),
		.mtime = inode_get_mtime(inode),
		.fs_magic = inode->i_sb->s_magic,
	};
}

/* All versions of a file share a bucket. */
static u64 hash_of(u32 dev, u64 ino)
{
	return ino ^ (u64)dev << 32;
}

static void free_memory(struct lbrcs_table *table)
{
	unsigned int n;

	for (n = 0; n < ARRAY_SIZE(table->memory); n++)
		kvfree(table->memory[n]);
}

static void free_table(struct rcu_head *rcu)
{
	struct lbrcs_table *table = container_of(rcu, struct lbrcs_table, rcu);

	free_memory(table);
	kfree(table);
}

static bool is_unused(struct lbrcs_table *table)
{
	/* Pairs with lbrcs_table_put(). */
	return !atomic_read_acquire(&table->users);
}

static void evict(struct lbrcs_table *table)
{
	lockdep_assert_held(&tables_lock);
	hash_del(&table->node);
	list_del(&table->lru);
	WRITE_ONCE(nr_with_cfi, nr_with_cfi - lbrcs_table_has_cfi(table));
	lbrcs_quota_uncharge(table->account, table->bytes);
	call_rcu(&table->rcu, free_table);
}

/* As lbrcs_quota_charge(), but evicts tables to make room, and counts a refusal. */
bool lbrcs_tables_charge(unsigned int account, size_t bytes, bool for_table)
{
	int err = lbrcs_quota_charge(account, bytes, for_table);
	struct lbrcs_table *table, *next;

	if (!err)
		return true;
	spin_lock(&tables_lock);
	list_for_each_entry_safe(table, next, &lru, lru) {
		if (!err || err == -E2BIG)
			break;
		if (!is_unused(table) || (err == -EDQUOT && table->account != account))
			continue;
		lbrcs_count(LBRCS_STAT_TABLES_EVICTED, lbrcs_table_has_cfi(table));
		evict(table);
		err = lbrcs_quota_charge(account, bytes, for_table);
	}
	spin_unlock(&tables_lock);
	if (err)
		lbrcs_count(LBRCS_STAT_TABLES_REFUSED, 1);
	return !err;
}

/* Evicts every table that nothing maps. */
void lbrcs_tables_flush(void)
{
	struct lbrcs_table *table, *next;

	spin_lock(&tables_lock);
	list_for_each_entry_safe(table, next, &lru, lru) {
		if (is_unused(table))
			evict(table);
	}
	spin_unlock(&tables_lock);
}

/* An empty table that only the caller knows, or NULL. */
struct lbrcs_table *lbrcs_table_new(const struct lbrcs_table_key *key, unsigned int account)
{
	static atomic64_t last_id;
	struct lbrcs_table *table;

	if (!lbrcs_tables_charge(account, TABLE_BYTES, true))
		return NULL;
	table = kzalloc(sizeof(*table), GFP_KERNEL | __GFP_NOWARN);
	if (!table) {
		lbrcs_quota_uncharge(account, TABLE_BYTES);
		return NULL;
	}
	table->id = atomic64_inc_return(&last_id);
	table->key = *key;
	table->account = account;
	table->bytes = TABLE_BYTES;
	return table;
}

/* Memory that is freed with a new table, or NULL. */
void *lbrcs_table_alloc(struct lbrcs_table *table, size_t size)
{
	const gfp_t gfp = GFP_KERNEL | __GFP_NOWARN;
	unsigned int n = 0;

	while (n < ARRAY_SIZE(table->memory) && table->memory[n])
		n++;
	/* kvmalloc() would round a large table up to a power of two. */
	size = size < PAGE_SIZE ? kmalloc_size_roundup(size) : PAGE_ALIGN(size);
	if (n == ARRAY_SIZE(table->memory) || !lbrcs_tables_charge(table->account, size, true))
		return NULL;
	table->bytes += size;
	table->memory[n] = size <= PAGE_SIZE ? kmalloc(size, gfp) : __vmalloc(size, gfp);
	return table->memory[n];
}

/* Makes a new table say that its file has no CFI. */
void lbrcs_table_clear(struct lbrcs_table *table)
{
	free_memory(table);
	memset(table->memory, 0, sizeof(table->memory));
	memset(&table->elf, 0, sizeof(table->elf));
	table->sums = NULL;
	lbrcs_quota_uncharge(table->account, table->bytes - TABLE_BYTES);
	table->bytes = TABLE_BYTES;
}

/* Frees a new table. */
void lbrcs_table_discard(struct lbrcs_table *table)
{
	lbrcs_quota_uncharge(table->account, table->bytes);
	free_table(&table->rcu);
}

static struct lbrcs_table *find_locked(const struct lbrcs_table_key *key)
{
	struct lbrcs_table *table;

	hash_for_each_possible(tables, table, node, hash_of(key->dev, key->ino)) {
		if (!memcmp(&table->key, key, sizeof(*key)))
			return table;
	}
	return NULL;
}

/* Takes over a new table. If another task has read the same file meanwhile, that copy stays. */
void lbrcs_table_add(struct lbrcs_table *table)
{
	spin_lock(&tables_lock);
	list_add_tail(&table->lru, &lru);
	WRITE_ONCE(nr_with_cfi, nr_with_cfi + lbrcs_table_has_cfi(table));
	if (find_locked(&table->key)) {
		evict(table);
	} else {
		hash_add(tables, &table->node, hash_of(table->key.dev, table->key.ino));
		lbrcs_count(LBRCS_STAT_TABLES_LOADED, lbrcs_table_has_cfi(table));
	}
	spin_unlock(&tables_lock);
}

/* A reference to the table with @key, or NULL. */
struct lbrcs_table *lbrcs_table_find(const struct lbrcs_table_key *key)
{
	struct lbrcs_table *table;

	spin_lock(&tables_lock);
	table = find_locked(key);
	if (table) {
		atomic_inc(&table->users);
		list_move_tail(&table->lru, &lru);
	}
	spin_unlock(&tables_lock);
	return table;
}

/* For a file that may now change without its times doing so. */
void lbrcs_tables_outdate(const struct inode *inode)
{
	const u32 dev = inode->i_sb->s_dev;
	struct lbrcs_table *table;
	struct hlist_node *next;

	spin_lock(&tables_lock);
	hash_for_each_possible_safe(tables, table, next, node, hash_of(dev, inode->i_ino)) {
		if (table->key.dev == dev && table->key.ino == inode->i_ino) {
			WRITE_ONCE(table->outdated, true);
			hash_del(&table->node);
		}
	}
	spin_unlock(&tables_lock);
}

unsigned int lbrcs_tables_count(void)
{
	return READ_ONCE(nr_with_cfi);
}
