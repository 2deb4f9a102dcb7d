/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Where an address space has files' code, in a form that an NMI can search. A
 * list never changes, so a parent and its forked children share one. It is made
 * of chunks, so that a new list can share most of them with the old one.
 */
#ifndef LBRCS_EXEC_MAPS_H
#define LBRCS_EXEC_MAPS_H

#include <linux/range.h>
#include <linux/refcount.h>
#include <linux/types.h>

#define LBRCS_MAX_MAPPINGS	16384
#define LBRCS_NAME_SIZE		30
/* The name of generated code that is in no file which a user could open. */
#define LBRCS_ANON_NAME		"[anon]"

enum lbrcs_mapping_kind {
	/* A file's code. An address less the bias is an offset in the file. */
	LBRCS_MAP_FILE,
	/* The program's own, moved. The bias is where its first executable segment starts. */
	LBRCS_MAP_MOVED,
	/* In a file that can change at any time, and so gets no table. */
	LBRCS_MAP_GENERATED,
};

/**
 * struct lbrcs_mapping - one executable VMA. It has no padding, and is compared as bytes.
 * @start: its first address
 * @end: the address after its last
 * @bias: see &enum lbrcs_mapping_kind
 * @key: that of its file's table
 * @kind: an &enum lbrcs_mapping_kind
 * @name: the start of its file's name, for users to read
 */
struct lbrcs_mapping {
	unsigned long start, end;
	unsigned long bias;
	const void *key;
	u16 kind;
	char name[LBRCS_NAME_SIZE];
};

/**
 * struct lbrcs_map_chunk - a run of mappings
 * @users: the lists that have it
 * @account: who has paid for it
 * @rcu: to free it
 * @nr: the number of @mappings; not 0
 * @mappings: in order of address
 *
 * Constant but for @users.
 */
struct lbrcs_map_chunk {
	refcount_t users;
	unsigned int account;
	struct rcu_head rcu;
	unsigned int nr;
	struct lbrcs_mapping mappings[];
};

/**
 * struct lbrcs_exec_maps - a list of mappings. NULL is the empty one.
 * @users: references. Samples read a list under RCU and take none.
 * @account: who has paid for it
 * @generation: no other list ever has the same, and none has 0
 * @rcu: to free it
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
	unsigned int nr_mappings, nr;
	struct lbrcs_map_chunk *chunks[];
};

/* A change to a list: [@start, @end) has just these @nr @mappings. */
struct lbrcs_maps_change {
	unsigned long start, end;
	struct lbrcs_mapping *mappings;
	unsigned int nr;
};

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

/* The first mapping of @chunk that ends after @address, or the end of @chunk. */
static __always_inline const struct lbrcs_mapping *
lbrcs_chunk_search(const struct lbrcs_map_chunk *chunk, unsigned long address)
{
	const struct lbrcs_mapping *low = chunk->mappings;
	unsigned int nr;

	for (nr = chunk->nr; nr; nr /= 2) {
		const struct lbrcs_mapping *middle = low + nr / 2;

		if (address >= middle->end) {
			low = middle + 1;
			nr--;
		} else if (address >= middle->start) {
			return middle;
		}
	}
	return low;
}

/* The mapping that holds @address, or NULL. Any context. */
static __always_inline const struct lbrcs_mapping *
lbrcs_maps_find(const struct lbrcs_exec_maps *maps, unsigned long address)
{
	const struct lbrcs_map_chunk *chunk;
	const struct lbrcs_mapping *found;

	if (!maps)
		return NULL;
	chunk = *lbrcs_maps_chunk(maps, address);
	found = lbrcs_chunk_search(chunk, address);
	return found < chunk->mappings + chunk->nr && address >= found->start ? found : NULL;
}

/* Any context. */
struct range lbrcs_maps_gap(const struct lbrcs_exec_maps *maps, unsigned long address);
const struct lbrcs_mapping *lbrcs_maps_first(const struct lbrcs_exec_maps *maps,
					     unsigned long start, unsigned long end);

/* Process context; these do not sleep. */
struct lbrcs_exec_maps *lbrcs_maps_get(struct lbrcs_exec_maps *maps);
void lbrcs_maps_put(struct lbrcs_exec_maps *maps);
struct lbrcs_exec_maps *lbrcs_maps_change(struct lbrcs_exec_maps *old,
					  const struct lbrcs_maps_change *change,
					  unsigned int account);

#endif /* LBRCS_EXEC_MAPS_H */
