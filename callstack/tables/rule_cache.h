/* SPDX-License-Identifier: GPL-2.0 */
/* Each CPU's cache of the rules of recent addresses, and of frame sizes that the LBR has shown. */
#ifndef LBRCS_RULE_CACHE_H
#define LBRCS_RULE_CACHE_H

#include <linux/hash.h>
#include <linux/percpu.h>

#include "address_space.h"
#include "background.h"
#include "table.h"
#include "unwind/chain.h"

#define LBRCS_RULE_BITS		10
#define LBRCS_SIZE_BITS		7
/* With one way, two frames of a deep stack would evict each other in every sample. */
#define LBRCS_CACHE_WAYS	4
/* In instructions: one step of a binary search of the mappings. */
#define LBRCS_COST_BISECT	10

/* The rule at @address, less its mapping's bias, in the table that @key stands for. */
struct lbrcs_rule_slot {
	u64 address;
	u64 key;
	struct lbrcs_frame_rule rule;
};

struct lbrcs_size_slot {
	u64 address;
	u64 generation;
	u64 space;
	struct lbrcs_frame_size size;
};

/*
 * Used by its own CPU alone, and written by the one sample that has set @in_use. A
 * sample that interrupts that one may read @rules, unless @changing is set.
 * @has_contradictions says that one of @sizes may be of a contradicted rule.
 */
struct lbrcs_rule_cache {
	struct rcu_head rcu;
	struct lbrcs_rule_slot rules[1 << LBRCS_RULE_BITS][LBRCS_CACHE_WAYS] ____cacheline_aligned;
	struct lbrcs_size_slot sizes[1 << LBRCS_SIZE_BITS][LBRCS_CACHE_WAYS];
	unsigned int next_victim;
	bool has_contradictions;
	bool in_use;
	bool changing;
};

/* Written while there is no space, and freed by RCU. Read by samples that have a space. */
DECLARE_PER_CPU(struct lbrcs_rule_cache *, lbrcs_rule_cache);

/**
 * struct lbrcs_lookup - where one sample gets its rules
 * @budget: that of the sample
 * @space: the current address space, or NULL
 * @maps: its mappings
 * @cache: this CPU's cache, or NULL if there is none or an interrupted sample has it
 * @recent: the last two that were found in the list of @generation, or NULL
 * @generation: see @recent. They are kept for the next sample, which may have the same list.
 * @keyed: the last mapping whose table was found to hold, or NULL
 * @table: that table
 * @key: what stands for it in @cache
 * @wanted: an address whose table is to be read, or 0
 * @incomplete: the list of mappings or a table is yet to come
 * @uncached: room for a rule that is not in @cache
 *
 * Belongs to one sample at a time, which keeps preemption off while it uses it.
 */
struct lbrcs_lookup {
	int *budget;
	struct lbrcs_space *space;
	const struct lbrcs_exec_maps *maps;
	struct lbrcs_rule_cache *cache;
	const struct lbrcs_mapping *recent[2], *keyed;
	const struct lbrcs_table *table;
	u64 generation;
	u64 key;
	u64 wanted;
	bool incomplete;
	struct lbrcs_frame_rule uncached;
};

/* Process context; may sleep. */
int lbrcs_rule_caches_alloc(void);
void lbrcs_rule_caches_free(void);

/* All below: any context, with preemption off from begin to end. */

/* For the current task. */
static __always_inline void lbrcs_lookup_begin(struct lbrcs_lookup *lookup)
{
	struct lbrcs_space *space = lbrcs_space_find(current->mm);
	struct lbrcs_rule_cache *cache;
	u64 generation;

	lookup->space = space;
	lookup->maps = space ? rcu_dereference_raw_check(space->maps) : NULL;
	generation = lookup->maps ? lookup->maps->generation : 0;
	if (unlikely(generation != lookup->generation)) {
		lookup->generation = generation;
		lookup->recent[0] = NULL;
		lookup->recent[1] = NULL;
	}
	lookup->keyed = NULL;
	lookup->wanted = 0;
	lookup->incomplete = space && !lbrcs_space_is_scanned(space);
	lookup->cache = NULL;

	/* A sample that interrupts this one is over before this one goes on. */
	cache = lookup->maps ? this_cpu_read(lbrcs_rule_cache) : NULL;
	if (cache && !READ_ONCE(cache->in_use)) {
		WRITE_ONCE(cache->in_use, true);
		barrier();
		lookup->cache = cache;
	}
}

static __always_inline void lbrcs_lookup_end(struct lbrcs_lookup *lookup)
{
	barrier();
	if (lookup->cache)
		WRITE_ONCE(lookup->cache->in_use, false);
	if (unlikely(lookup->incomplete || lookup->wanted))
		lbrcs_background_sampled(lookup->space, lookup->wanted);
}

static __always_inline bool lbrcs_mapping_holds(const struct lbrcs_mapping *mapping, u64 address)
{
	return mapping && address >= mapping->start && address < mapping->end;
}

static __always_inline const struct lbrcs_mapping *
lbrcs_lookup_mapping(struct lbrcs_lookup *lookup, u64 address)
{
	const struct lbrcs_mapping *mapping;

	if (lbrcs_mapping_holds(lookup->recent[0], address))
		return lookup->recent[0];
	if (lbrcs_mapping_holds(lookup->recent[1], address))
		return lookup->recent[1];
	if (!lookup->maps)
		return NULL;
	*lookup->budget -= fls(lookup->maps->nr_mappings) * LBRCS_COST_BISECT;
	mapping = lbrcs_maps_find(lookup->maps, address);
	if (mapping) {
		lookup->recent[1] = lookup->recent[0];
		lookup->recent[0] = mapping;
	}
	return mapping;
}

/* The table of @mapping, if it holds. One that is missing or outdated is asked for. */
static __always_inline const struct lbrcs_table *
lbrcs_mapping_table(struct lbrcs_lookup *lookup, const struct lbrcs_mapping *mapping, u64 address)
{
	struct lbrcs_table *table = lbrcs_table_find(mapping->key);
	enum lbrcs_table_state state = LBRCS_TABLE_READING;

	if (likely(table && !lbrcs_table_is_overwritten(table))) {
		state = lbrcs_table_state(table);
		/* Written seldom, so that the CPUs go on sharing the cache line. */
		if (unlikely(time_after(jiffies, READ_ONCE(table->busy_until))))
			WRITE_ONCE(table->busy_until, jiffies + HZ);
		if (likely(state == LBRCS_TABLE_READY && !READ_ONCE(table->provisional)))
			return table;
		if (!READ_ONCE(table->provisional))
			return NULL;
	}
	if (!lookup->wanted && (!table || time_after_eq(jiffies, READ_ONCE(table->retry_at))))
		lookup->wanted = address;
	lookup->incomplete |= state == LBRCS_TABLE_READING;
	return state == LBRCS_TABLE_READY ? table : NULL;
}

/* The mapping of @address, if it has a table that holds. @lookup->key then stands for that. */
static __always_inline const struct lbrcs_mapping *lbrcs_lookup_table(struct lbrcs_lookup *lookup,
								      u64 address, bool is32)
{
	const struct lbrcs_mapping *mapping = lookup->keyed;
	const struct lbrcs_table *table;

	if (lbrcs_mapping_holds(mapping, address))
		return mapping;
	mapping = lbrcs_lookup_mapping(lookup, address);
	if (unlikely(!mapping || mapping->kind == LBRCS_MAP_GENERATED))
		return NULL;
	table = lbrcs_mapping_table(lookup, mapping, address);
	if (unlikely(!table || table->elf.cfi.is32 != is32))
		return NULL;
	lookup->keyed = mapping;
	lookup->table = table;
	/* The two kinds count addresses differently, so their rules are kept apart. */
	lookup->key = table->id + mapping->kind;
	return mapping;
}

static __always_inline struct lbrcs_rule_slot *lbrcs_rule_ways(struct lbrcs_rule_cache *cache,
							       u64 key, u64 address)
{
	return cache->rules[hash_32(address + key, LBRCS_RULE_BITS)];
}

static __always_inline bool lbrcs_slot_holds(struct lbrcs_rule_slot **slot, unsigned int advance,
					     u64 key, u64 address)
{
	*slot += advance;
	/* Or the compiler works the slot's address out again for each field. */
	OPTIMIZER_HIDE_VAR(*slot);
	return (*slot)->address == address && (*slot)->key == key;
}

/* Whether the rule is in the cache. It is then in *@slot. */
static __always_inline bool lbrcs_rule_cached(struct lbrcs_rule_cache *cache, u64 key, u64 address,
					      struct lbrcs_rule_slot **slot)
{
	BUILD_BUG_ON(LBRCS_CACHE_WAYS != 4);
	*slot = lbrcs_rule_ways(cache, key, address);
	return likely(lbrcs_slot_holds(slot, 0, key, address)) ||
	       lbrcs_slot_holds(slot, 1, key, address) || lbrcs_slot_holds(slot, 1, key, address) ||
	       lbrcs_slot_holds(slot, 1, key, address);
}

struct lbrcs_frame_rule *lbrcs_lookup_rule(struct lbrcs_lookup *lookup,
					   struct lbrcs_sample *sample, u64 address);
struct lbrcs_frame_rule *lbrcs_lookup_promote(struct lbrcs_lookup *lookup,
					      struct lbrcs_frame_rule *rule);
struct lbrcs_frame_size *lbrcs_lookup_size(struct lbrcs_lookup *lookup, u64 address, bool create);

#endif /* LBRCS_RULE_CACHE_H */
