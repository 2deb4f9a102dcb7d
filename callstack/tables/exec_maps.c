// SPDX-License-Identifier: GPL-2.0
/* Sorted lists of executable mappings. A change makes a new list. */

#include <linux/slab.h>

#include "exec_maps.h"
#include "quota.h"
#include "util/stats.h"

static atomic64_t last_generation;

/* The index of the first mapping that ends after @address. */
static unsigned int first_after(const struct lbrcs_exec_maps *maps, unsigned long address)
{
	unsigned int low = 0, high = maps ? maps->nr : 0;

	while (low < high) {
		unsigned int middle = (low + high) / 2;

		if (maps->mappings[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The first mapping that overlaps [@start, @end), or the one that follows @after; or NULL. */
const struct lbrcs_mapping *lbrcs_maps_next(const struct lbrcs_exec_maps *maps,
					    const struct lbrcs_mapping *after,
					    unsigned long start, unsigned long end)
{
	unsigned int n = after ? after + 1 - maps->mappings : first_after(maps, start);

	return maps && n < maps->nr && maps->mappings[n].start < end ? &maps->mappings[n] : NULL;
}

static size_t list_bytes(unsigned int nr)
{
	return kmalloc_size_roundup(sizeof(struct lbrcs_exec_maps) +
				    nr * sizeof(struct lbrcs_mapping));
}

struct lbrcs_exec_maps *lbrcs_maps_get(struct lbrcs_exec_maps *maps)
{
	if (maps)
		refcount_inc(&maps->users);
	return maps;
}

/* The tables are freed by RCU too, so a sample that has found the list can still read them. */
void lbrcs_maps_put(struct lbrcs_exec_maps *maps)
{
	unsigned int n;

	if (!maps || !refcount_dec_and_test(&maps->users))
		return;
	for (n = 0; n < maps->nr; n++)
		lbrcs_table_put(maps->mappings[n].table);
	lbrcs_quota_uncharge(maps->account, list_bytes(maps->nr));
	kvfree_rcu(maps, rcu);
}

static bool is_same(const struct lbrcs_mapping *a, const struct lbrcs_mapping *b)
{
	return a->start == b->start && a->end == b->end && a->bias == b->bias &&
	       a->table == b->table && a->inode == b->inode && a->generated == b->generated &&
	       a->pending == b->pending;
}

static bool changes_nothing(const struct lbrcs_exec_maps *maps,
			    const struct lbrcs_maps_change *change)
{
	const struct lbrcs_mapping *mapping = NULL;
	unsigned int n = 0;

	while ((mapping = lbrcs_maps_next(maps, mapping, change->start, change->end))) {
		if (n == change->nr || !is_same(mapping, &change->mappings[n++]))
			return false;
	}
	return n == change->nr;
}

/* Appends the part of @mapping that lies in [@start, @end). */
static void append_part(struct lbrcs_exec_maps *maps, const struct lbrcs_mapping *mapping,
			unsigned long start, unsigned long end)
{
	struct lbrcs_mapping *copy = &maps->mappings[maps->nr++];

	*copy = *mapping;
	copy->start = max(copy->start, start);
	copy->end = min(copy->end, end);
	lbrcs_table_get(copy->table);
	maps->all_have_tables &= !!copy->table;
}

/* A reference to a list like @old but for @change, or an error pointer. */
struct lbrcs_exec_maps *lbrcs_maps_change(struct lbrcs_exec_maps *old,
					  const struct lbrcs_maps_change *change,
					  unsigned int account, gfp_t gfp)
{
	const unsigned int old_nr = old ? old->nr : 0, above = first_after(old, change->end);
	unsigned int below = first_after(old, change->start), nr, n;
	struct lbrcs_exec_maps *maps;
	size_t bytes;

	if (changes_nothing(old, change))
		return lbrcs_maps_get(old);
	below += below < old_nr && old->mappings[below].start < change->start;
	nr = below + change->nr + old_nr - above;
	if (nr > LBRCS_MAX_MAPPINGS) {
		lbrcs_count(LBRCS_STAT_TABLES_REFUSED, 1);
		return ERR_PTR(-E2BIG);
	}

	bytes = list_bytes(nr);
	if (!lbrcs_tables_charge(account, bytes, false))
		return ERR_PTR(-ENOSPC);
	maps = gfpflags_allow_blocking(gfp) ? kvmalloc(bytes, gfp) : kmalloc(bytes, gfp);
	if (!maps) {
		lbrcs_quota_uncharge(account, bytes);
		return ERR_PTR(-ENOMEM);
	}
	refcount_set(&maps->users, 1);
	maps->account = account;
	maps->generation = atomic64_inc_return(&last_generation);
	maps->all_have_tables = true;
	maps->nr = 0;

	for (n = 0; n < below; n++)
		append_part(maps, &old->mappings[n], 0, change->start);
	for (n = 0; n < change->nr; n++)
		append_part(maps, &change->mappings[n], change->start, change->end);
	for (n = above; n < old_nr; n++)
		append_part(maps, &old->mappings[n], change->end, ULONG_MAX);
	return maps;
}
