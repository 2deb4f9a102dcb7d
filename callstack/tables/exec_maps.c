// SPDX-License-Identifier: GPL-2.0
/* Sorted lists of executable mappings. A change makes a new list. */

#include <linux/slab.h>

#include "compat.h"
#include "exec_maps.h"
#include "quota.h"
#include "table.h"
#include "util/stats.h"

#define CHUNK_MAPPINGS \
	((PAGE_SIZE - sizeof(struct lbrcs_map_chunk)) / sizeof(struct lbrcs_mapping))

static atomic64_t last_generation;

/* The index of the first mapping of @chunk that ends after @address, or its size. */
static unsigned int first_after(const struct lbrcs_map_chunk *chunk, unsigned long address)
{
	return lbrcs_chunk_search(chunk, address) - chunk->mappings;
}

/* The addresses between the two mappings on either side of @address, which none holds. */
struct range lbrcs_maps_gap(const struct lbrcs_exec_maps *maps, unsigned long address)
{
	struct lbrcs_map_chunk *const *chunk;
	const struct lbrcs_mapping *above;
	struct range gap = { 0, ULONG_MAX };

	if (!maps)
		return gap;
	chunk = lbrcs_maps_chunk(maps, address);
	above = lbrcs_chunk_search(*chunk, address);
	if (above > (*chunk)->mappings)
		gap.start = above[-1].end;
	if (above < (*chunk)->mappings + (*chunk)->nr)
		gap.end = above->start;
	else if (chunk + 1 < maps->chunks + maps->nr)
		gap.end = chunk[1]->mappings[0].start;
	return gap;
}

/* The first mapping that ends after @start and starts before @end, or NULL. */
const struct lbrcs_mapping *lbrcs_maps_first(const struct lbrcs_exec_maps *maps,
					     unsigned long start, unsigned long end)
{
	struct lbrcs_map_chunk *const *chunk;
	unsigned int n;

	if (!maps)
		return NULL;
	chunk = lbrcs_maps_chunk(maps, start);
	n = first_after(*chunk, start);
	if (n == (*chunk)->nr) {
		if (++chunk == maps->chunks + maps->nr)
			return NULL;
		n = 0;
	}
	return (*chunk)->mappings[n].start < end ? &(*chunk)->mappings[n] : NULL;
}

static size_t chunk_bytes(unsigned int nr)
{
	return kmalloc_size_roundup(sizeof(struct lbrcs_map_chunk) +
				    nr * sizeof(struct lbrcs_mapping));
}

static size_t list_bytes(unsigned int nr)
{
	return kmalloc_size_roundup(sizeof(struct lbrcs_exec_maps) +
				    nr * sizeof(struct lbrcs_map_chunk *));
}

/* Memory that @account has paid for, or an error pointer. */
static void *allocate(size_t bytes, unsigned int account)
{
	void *memory;

	if (!lbrcs_tables_charge(account, bytes, false))
		return ERR_PTR(-ENOSPC);
	memory = kmalloc(bytes, GFP_NOWAIT | __GFP_NOWARN);
	if (memory)
		return memory;
	lbrcs_quota_uncharge(account, bytes);
	return ERR_PTR(-ENOMEM);
}

static void free_chunk(struct lbrcs_map_chunk *chunk)
{
	lbrcs_quota_uncharge(chunk->account, chunk_bytes(chunk->nr));
	kfree_rcu(chunk, rcu);
}

struct lbrcs_exec_maps *lbrcs_maps_get(struct lbrcs_exec_maps *maps)
{
	if (maps)
		refcount_inc(&maps->users);
	return maps;
}

/* Frees a list that has room for @room chunks. */
static void free_list(struct lbrcs_exec_maps *maps, unsigned int room)
{
	unsigned int n;

	for (n = 0; n < maps->nr; n++) {
		if (refcount_dec_and_test(&maps->chunks[n]->users))
			free_chunk(maps->chunks[n]);
	}
	lbrcs_quota_uncharge(maps->account, list_bytes(room));
	kfree_rcu(maps, rcu);
}

void lbrcs_maps_put(struct lbrcs_exec_maps *maps)
{
	if (maps && refcount_dec_and_test(&maps->users))
		free_list(maps, maps->nr);
}

static bool changes_nothing(const struct lbrcs_exec_maps *maps,
			    const struct lbrcs_maps_change *change)
{
	const struct lbrcs_mapping *mapping = lbrcs_maps_first(maps, change->start, change->end);
	unsigned int n;

	for (n = 0; n < change->nr; n++) {
		if (!mapping || memcmp(mapping, &change->mappings[n], sizeof(*mapping)))
			return false;
		mapping = lbrcs_maps_first(maps, mapping->end, change->end);
	}
	return !mapping;
}

/**
 * struct run - the mappings that a change puts into new chunks
 * @change: those in the middle
 * @below: the old ones that start below it, in its first chunk
 * @above: the old ones that end above it, in its last chunk
 * @nr_below: how many of @below
 * @nr: how many in all
 */
struct run {
	const struct lbrcs_maps_change *change;
	const struct lbrcs_mapping *below, *above;
	unsigned int nr_below, nr;
};

static void copy_mapping(struct lbrcs_mapping *to, const struct run *run, unsigned int n)
{
	const struct lbrcs_maps_change *change = run->change;

	if (n < run->nr_below) {
		*to = run->below[n];
		to->end = min(to->end, change->start);
	} else if (n - run->nr_below < change->nr) {
		*to = change->mappings[n - run->nr_below];
	} else {
		*to = run->above[n - run->nr_below - change->nr];
		to->start = max(to->start, change->end);
	}
}

static void share_chunks(struct lbrcs_exec_maps *maps, const struct lbrcs_exec_maps *old,
			 unsigned int first, unsigned int end)
{
	for (; first < end; first++) {
		refcount_inc(&old->chunks[first]->users);
		maps->chunks[maps->nr++] = old->chunks[first];
	}
}

/* Spreads @run evenly over @nr_chunks new chunks. */
static int add_chunks(struct lbrcs_exec_maps *maps, const struct run *run, unsigned int nr_chunks)
{
	struct lbrcs_map_chunk *chunk;
	unsigned int done, nr, n;

	for (done = 0; nr_chunks; nr_chunks--, done += nr) {
		nr = (run->nr - done) / nr_chunks;
		chunk = allocate(chunk_bytes(nr), maps->account);
		if (IS_ERR(chunk))
			return PTR_ERR(chunk);
		refcount_set(&chunk->users, 1);
		chunk->account = maps->account;
		chunk->nr = nr;
		for (n = 0; n < nr; n++)
			copy_mapping(&chunk->mappings[n], run, done + n);
		maps->chunks[maps->nr++] = chunk;
	}
	return 0;
}

/* Sets up @run, and the range [*@first, *@end) of the chunks of @old that it replaces. */
static void find_run(const struct lbrcs_exec_maps *old, struct run *run, unsigned int *first,
		     unsigned int *end)
{
	const struct lbrcs_maps_change *change = run->change;
	const struct lbrcs_map_chunk *low, *high;
	unsigned int n;

	*first = lbrcs_maps_chunk(old, change->start) - old->chunks;
	*end = lbrcs_maps_chunk(old, change->end - 1) - old->chunks + 1;
	low = old->chunks[*first];
	high = old->chunks[*end - 1];

	n = first_after(low, change->start);
	run->below = low->mappings;
	run->nr_below = n + (n < low->nr && low->mappings[n].start < change->start);
	n = first_after(high, change->end);
	run->above = high->mappings + n;
	run->nr += run->nr_below + high->nr - n;
}

/* How many mappings @old has outside its chunks [@first, @end). */
static unsigned int nr_outside(const struct lbrcs_exec_maps *old, unsigned int first,
			       unsigned int end)
{
	unsigned int nr = old ? old->nr_mappings : 0;

	while (first < end)
		nr -= old->chunks[first++]->nr;
	return nr;
}

/* A reference to a list like @old but for @change, or an error pointer. */
struct lbrcs_exec_maps *lbrcs_maps_change(struct lbrcs_exec_maps *old,
					  const struct lbrcs_maps_change *change,
					  unsigned int account)
{
	struct run run = { .change = change, .nr = change->nr };
	const unsigned int old_nr = old ? old->nr : 0;
	unsigned int first = 0, end = 0, nr_mappings, nr_new, room;
	struct lbrcs_exec_maps *maps;
	int err;

	if (changes_nothing(old, change))
		return lbrcs_maps_get(old);
	if (old)
		find_run(old, &run, &first, &end);
	nr_mappings = nr_outside(old, first, end) + run.nr;
	if (nr_mappings > LBRCS_MAX_MAPPINGS) {
		lbrcs_count(LBRCS_STAT_TABLES_REFUSED, 1);
		return ERR_PTR(-E2BIG);
	}
	nr_new = DIV_ROUND_UP(run.nr, CHUNK_MAPPINGS);
	room = first + nr_new + old_nr - end;
	maps = room ? allocate(list_bytes(room), account) : NULL;
	if (IS_ERR_OR_NULL(maps))
		return maps;

	refcount_set(&maps->users, 1);
	maps->account = account;
	maps->generation = atomic64_inc_return(&last_generation);
	maps->nr_mappings = nr_mappings;
	maps->nr = 0;
	share_chunks(maps, old, 0, first);
	err = add_chunks(maps, &run, nr_new);
	if (err) {
		free_list(maps, room);
		return ERR_PTR(err);
	}
	share_chunks(maps, old, end, old_nr);
	return maps;
}
