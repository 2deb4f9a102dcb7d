/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The executable mappings of an address space, as an NMI can search them. A
 * list never changes, so a parent and its forked children share one. It is made
 * of chunks, so that a new list can share most of them with the old one.
 */
#ifndef LBRCS_EXEC_MAPS_H
#define LBRCS_EXEC_MAPS_H

#include <linux/refcount.h>

#include "table.h"

#define LBRCS_MAX_MAPPINGS	16384
#define LBRCS_NAME_SIZE		30

/**
 * struct lbrcs_mapping - one executable VMA
 * @start: its first address
 * @end: the address after its last
 * @bias: an address in it, less the ELF virtual address of the same byte
 * @table: a reference to its table, which has CFI; or NULL
 * @inode: the file that it maps, if @table is that file's. It is not pinned,
 *	so it may be read only in a way that cannot fault.
 * @id: no other mapping ever has the same, except a part of this one
 * @generated: it holds no file's code, as far as the VMA shows
 * @pending: its table has yet to be read
 * @name: the start of its file's name, for users to read
 */
struct lbrcs_mapping {
	unsigned long start, end;
	unsigned long bias;
	struct lbrcs_table *table;
	const struct inode *inode;
	u64 id;
	bool generated;
	bool pending;
	char name[LBRCS_NAME_SIZE];
};

/**
 * struct lbrcs_map_chunk - a run of mappings
 * @users: the lists that have it
 * @account: who has paid for it
 * @rcu: to free it
 * @all_have_tables: no mapping is without one
 * @nr: the number of @mappings; not 0
 * @mappings: in order of address
 *
 * Constant but for @users.
 */
struct lbrcs_map_chunk {
	refcount_t users;
	unsigned int account;
	struct rcu_head rcu;
	bool all_have_tables;
	unsigned int nr;
	struct lbrcs_mapping mappings[];
};

/**
 * struct lbrcs_exec_maps - a list of mappings. NULL is the empty one.
 * @users: references. Samples read a list under RCU and take none.
 * @account: who has paid for it
 * @generation: no other list ever has the same, and none has 0
 * @rcu: to free it
 * @all_have_tables: no mapping is without one
 * @nr_mappings: how many it has
 * @nr: the number of @chunks; not 0
 * @chunks: in order of address
 *
 * Constant but for @users.
 */
struct lbrcs_exec_maps {
	refcount_t users;
	unsigned int account;
	u64 generation;
	struct rcu_head rcu;
	bool all_have_tables;
	unsigned int nr_mappings, nr;
	struct lbrcs_map_chunk *chunks[];
};

/* A change to a list: [@start, @end) has just these @nr @mappings, whose IDs do not count. */
struct lbrcs_maps_change {
	unsigned long start, end;
	struct lbrcs_mapping *mappings;
	unsigned int nr;
};

/* Any context. */
const struct lbrcs_mapping *lbrcs_maps_next(const struct lbrcs_exec_maps *maps,
					    const struct lbrcs_mapping *after,
					    unsigned long start, unsigned long end);

/* The place of the last chunk that starts at or below @address, or of the first. */
static __always_inline struct lbrcs_map_chunk *const *
lbrcs_maps_chunk(const struct lbrcs_exec_maps *maps, unsigned long address)
{
	struct lbrcs_map_chunk *const *chunk = maps->chunks;
	unsigned int nr;

	for (nr = maps->nr; unlikely(nr > 1); nr -= nr / 2) {
		if (chunk[nr / 2]->mappings[0].start <= address)
			chunk += nr / 2;
	}
	return chunk;
}

/* The mapping that holds @address, or NULL. */
static __always_inline const struct lbrcs_mapping *
lbrcs_maps_find(const struct lbrcs_exec_maps *maps, unsigned long address)
{
	const struct lbrcs_map_chunk *chunk;
	const struct lbrcs_mapping *low;
	unsigned int nr;

	if (!maps)
		return NULL;
	chunk = *lbrcs_maps_chunk(maps, address);
	for (low = chunk->mappings, nr = chunk->nr; nr; nr /= 2) {
		const struct lbrcs_mapping *middle = low + nr / 2;

		if (address >= middle->end) {
			low = middle + 1;
			nr--;
		} else if (address >= middle->start) {
			return middle;
		}
	}
	return NULL;
}

/* Process context; these sleep only if @gfp allows it. */
struct lbrcs_exec_maps *lbrcs_maps_get(struct lbrcs_exec_maps *maps);
void lbrcs_maps_put(struct lbrcs_exec_maps *maps);
struct lbrcs_exec_maps *lbrcs_maps_change(struct lbrcs_exec_maps *old,
					  const struct lbrcs_maps_change *change,
					  unsigned int account, gfp_t gfp);

#endif /* LBRCS_EXEC_MAPS_H */
