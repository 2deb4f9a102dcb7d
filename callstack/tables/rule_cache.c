// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the rule for an address, and keeps it in a direct-mapped cache. The
 * key has the generation of the list of mappings, so a change to the mappings
 * invalidates without touching any cache.
 *
 * Forked processes share a list, and so its rules. Frame sizes are learnt from
 * a process's own stack, and are never shared.
 */

#include <linux/hash.h>
#include <linux/jhash.h>
#include <linux/percpu.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "background.h"
#include "rule_cache.h"
#include "util/stats.h"

#define RULE_BITS	11
#define SIZE_BITS	7
/* Sizes cannot be read again from a file, so a collision should not lose one. */
#define SIZE_WAYS	4
/* What it takes from the walk's budget to find a mapping, and an FDE. */
#define COST_MAPPING	4
#define COST_FDE	64

struct rule_slot {
	u64 address;
	u64 generation;
	const struct lbrcs_mapping *mapping;
	struct lbrcs_frame_rule rule;
};

struct size_slot {
	u64 address;
	u64 generation;
	u64 space;
	struct lbrcs_frame_size size;
};

/* Used by its own CPU alone, and there by the one sample that has set @in_use. */
struct lbrcs_rule_cache {
	bool in_use;
	unsigned int next_victim;
	struct rule_slot rules[1 << RULE_BITS];
	struct size_slot sizes[1 << SIZE_BITS][SIZE_WAYS];
};

/* Written by the next two functions, while there is no space. Read by samples that have one. */
static DEFINE_PER_CPU(struct lbrcs_rule_cache *, caches);

int lbrcs_rule_caches_alloc(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		per_cpu(caches, cpu) = vzalloc_node(sizeof(struct lbrcs_rule_cache),
						    cpu_to_node(cpu));
		if (!per_cpu(caches, cpu)) {
			lbrcs_rule_caches_free();
			return -ENOMEM;
		}
	}
	return 0;
}

void lbrcs_rule_caches_free(void)
{
	int cpu;

	/* For samples that found a space before the last one was removed. */
	synchronize_rcu();
	for_each_possible_cpu(cpu) {
		vfree(per_cpu(caches, cpu));
		per_cpu(caches, cpu) = NULL;
	}
}

/* For the current task. The caller sets the device's rules. */
void lbrcs_lookup_begin(struct lbrcs_lookup *lookup)
{
	const struct lbrcs_space *space = lbrcs_space_find(current->mm);
	struct lbrcs_rule_cache *cache;

	lookup->space = space;
	lookup->maps = space ? rcu_dereference_raw_check(space->maps) : NULL;
	lookup->unchanged = NULL;
	lookup->incomplete = space && !READ_ONCE(space->scanned);
	lookup->cache = NULL;

	/* A sample that interrupts this one is over before this one goes on. */
	cache = lookup->maps ? this_cpu_read(caches) : NULL;
	if (cache && !READ_ONCE(cache->in_use)) {
		WRITE_ONCE(cache->in_use, true);
		barrier();
		lookup->cache = cache;
	}
}

void lbrcs_lookup_end(struct lbrcs_lookup *lookup)
{
	barrier();
	if (lookup->cache)
		WRITE_ONCE(lookup->cache->in_use, false);
	if (unlikely(lookup->incomplete))
		lbrcs_background_sampled(lookup->space);
}

/*
 * A library can be overwritten while it is mapped. A mapping leaves the list
 * before its inode is freed, except in a child that did not inherit it. No code
 * runs there, so whatever is read in its place does no harm.
 */
static bool is_unchanged(struct lbrcs_lookup *lookup, const struct lbrcs_mapping *mapping)
{
	struct timespec64 mtime;

	if (likely(mapping == lookup->unchanged) || !mapping || !mapping->inode)
		return true;
	if (READ_ONCE(mapping->table->outdated) || !compat_mtime_nofault(mapping->inode, &mtime) ||
	    !timespec64_equal(&mtime, &mapping->table->key.mtime)) {
		lookup->incomplete = true;
		return false;
	}
	lookup->unchanged = mapping;
	return true;
}

/* Whether the code around @address in moved text is the file's. */
static noinline bool matches_sum(const struct lbrcs_mapping *mapping,
				 const struct lbrcs_sample *sample, u64 address)
{
	const struct lbrcs_elf *elf = &mapping->table->elf;
	const u32 *sums = mapping->table->sums;
	const struct lbrcs_segment *segment;
	u8 code[LBRCS_SUM_SIZE];
	u64 start, size;

	address -= mapping->bias;
	for (segment = elf->segments; segment < elf->segments + elf->nr_segments; segment++) {
		if (!segment->executable || address - segment->address >= segment->size) {
			sums += lbrcs_segment_sums(segment);
			continue;
		}
		sums += (segment->address % sizeof(code) + (address - segment->address)) /
			sizeof(code);
		start = address - min(address % sizeof(code), address - segment->address);
		size = min(sizeof(code) - start % sizeof(code),
			   segment->size - (start - segment->address));
		return sample->read(sample, code, start + mapping->bias, size) == size &&
		       jhash(code, size, 0) == *sums;
	}
	return false;
}

/* Fills in @rule. Returns false if the answer may be another next time. */
static bool resolve(struct lbrcs_lookup *lookup, const struct lbrcs_mapping *mapping,
		    const struct lbrcs_sample *sample, u64 address, struct lbrcs_frame_rule *rule,
		    int *budget)
{
	const struct lbrcs_table *table = mapping ? mapping->table : NULL;
	u64 function;

	*rule = (struct lbrcs_frame_rule){ .into_function = LBRCS_NO_FUNCTION };
	if (!mapping) {
		if (lookup->maps && !lookup->incomplete)
			rule->code = LBRCS_CODE_NONE;
		return !lookup->incomplete;
	}
	rule->code = mapping->generated ? LBRCS_CODE_GENERATED : LBRCS_CODE_FILE;
	lookup->incomplete |= mapping->pending;
	if (!table || table->elf.cfi.is32 != sample->is32)
		return !table && !mapping->pending;
	if (*budget <= 0 || !sample->has_rules || !is_unchanged(lookup, mapping))
		return false;
	if (table->sums) {
		*budget -= LBRCS_SUM_SIZE;
		if (!matches_sum(mapping, sample, address))
			return false;
		rule->code = LBRCS_CODE_FILE;
	}

	*budget -= COST_FDE;
	*budget -= lbrcs_cfi_find(&table->elf.cfi, address - mapping->bias, &rule->row, &function);
	if (function)
		rule->into_function = min_t(u64, address - mapping->bias - function,
					    LBRCS_NO_FUNCTION);
	return true;
}

static noinline struct lbrcs_frame_rule *miss(struct lbrcs_lookup *lookup, struct rule_slot *slot,
					      const struct lbrcs_sample *sample, u64 address,
					      int *budget)
{
	const struct lbrcs_mapping *mapping = lbrcs_maps_find(lookup->maps, address);

	*budget -= COST_MAPPING;
	/* Only what took a look at the CFI is worth a slot. */
	if (!resolve(lookup, mapping, sample, address, &lookup->uncached, budget) || !slot ||
	    !mapping || !mapping->table)
		return &lookup->uncached;
	lbrcs_count(LBRCS_STAT_CACHE_MISSES, 1);
	*slot = (struct rule_slot){ address, lookup->maps->generation, mapping, lookup->uncached };
	return &slot->rule;
}

static noinline struct lbrcs_frame_rule *ask_device(struct lbrcs_lookup *lookup,
						    const struct lbrcs_frame_rule *without,
						    u64 address)
{
	struct lbrcs_frame_rule *rule = &lookup->uncached;

	*rule = *without;
	rule->requested = !lbrcs_rules_find(lookup->device_rules, address, &rule->row);
	return rule;
}

/* As &lbrcs_sample.rule. */
struct lbrcs_frame_rule *lbrcs_lookup_rule(struct lbrcs_lookup *lookup,
					   const struct lbrcs_sample *sample, u64 address,
					   int *budget)
{
	struct lbrcs_frame_rule *rule;
	struct rule_slot *slot = NULL;
	u64 generation = 0;

	if (likely(lookup->cache)) {
		generation = lookup->maps->generation;
		slot = &lookup->cache->rules[hash_64(address + (generation << 20), RULE_BITS)];
	}
	if (likely(slot && slot->address == address && slot->generation == generation &&
		   is_unchanged(lookup, slot->mapping)))
		rule = &slot->rule;
	else
		rule = miss(lookup, slot, sample, address, budget);

	if (unlikely(lookup->has_device) && rule->row.kind == LBRCS_ROW_NONE)
		return ask_device(lookup, rule, address);
	return rule;
}

/* As &lbrcs_sample.size. */
struct lbrcs_frame_size *lbrcs_lookup_size(struct lbrcs_lookup *lookup, u64 address, bool create)
{
	struct lbrcs_rule_cache *cache = lookup->cache;
	struct size_slot *set, *slot;
	u64 generation, space;

	if (!cache)
		return NULL;
	generation = lookup->maps->generation;
	space = lookup->space->id;
	set = cache->sizes[hash_64(address + (space << 20), SIZE_BITS)];
	for (slot = set; slot < set + SIZE_WAYS; slot++) {
		if (slot->address == address && slot->generation == generation &&
		    slot->space == space)
			return &slot->size;
	}
	if (!create)
		return NULL;
	slot = set + cache->next_victim++ % SIZE_WAYS;
	*slot = (struct size_slot){ address, generation, space };
	return &slot->size;
}
