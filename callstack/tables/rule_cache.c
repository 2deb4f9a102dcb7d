// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the rule for an address, and keeps it in a cache. The key is a table and
 * an address in its file, so all processes that run the file share its rules,
 * and a change to the mappings need not touch any cache.
 *
 * Frame sizes are learnt from a process's own stack, and are never shared.
 */

#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "rule_cache.h"
#include "util/stats.h"

/* In instructions: to enter a rule into the cache. */
#define COST_MISS	400
/* A look-up leaves this much of the budget for crossing the frame by the LBR, if it fails. */
#define KEPT_FOR_LBR	26000
/* But it may always take what suffices for most functions. */
#define USUAL_WORK	2000

DEFINE_PER_CPU(struct lbrcs_rule_cache *, lbrcs_rule_cache);

/* Gives each CPU a cache, unless it has one. */
int lbrcs_rule_caches_alloc(void)
{
	/* Without __GFP_FS, not even vmalloc()'s page tables can invoke the OOM killer. */
	const unsigned int flags = memalloc_nofs_save();
	const gfp_t gfp = GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
	struct lbrcs_rule_cache *cache;
	int cpu, err = 0;

	for_each_possible_cpu(cpu) {
		cache = per_cpu(lbrcs_rule_cache, cpu) ?:
			kvzalloc_node(sizeof(*cache), gfp, cpu_to_node(cpu));
		WRITE_ONCE(per_cpu(lbrcs_rule_cache, cpu), cache);
		if (!cache)
			err = -ENOMEM;
	}
	memalloc_nofs_restore(flags);
	if (err)
		lbrcs_rule_caches_free();
	return err;
}

void lbrcs_rule_caches_free(void)
{
	struct lbrcs_rule_cache *cache;
	int cpu;

	for_each_possible_cpu(cpu) {
		cache = xchg(per_cpu_ptr(&lbrcs_rule_cache, cpu), NULL);
		if (cache)
			kvfree_rcu(cache, rcu);
	}
}

/* Turns *@address, in @mapping, into an ELF virtual address. Returns false if it has none. */
static bool to_elf_address(const struct lbrcs_elf *elf, const struct lbrcs_mapping *mapping,
			   u64 *address)
{
	const u64 offset = *address - mapping->bias;
	const struct lbrcs_segment *segment;

	/* Segments may share a page of the file, but no byte. */
	for (segment = elf->segments; segment < elf->segments + elf->nr_segments; segment++) {
		if (!segment->executable)
			continue;
		if (mapping->kind == LBRCS_MAP_MOVED) {
			*address = segment->address + offset;
			return true;
		}
		if (offset - segment->offset < segment->size) {
			*address = segment->address + (offset - segment->offset);
			return true;
		}
	}
	return false;
}

static int affordable_work(const struct lbrcs_sample *sample)
{
	return min(sample->budget,
		   clamp(sample->budget - KEPT_FOR_LBR, USUAL_WORK, LBRCS_CFI_MAX_WORK));
}

/* The work doubles each time, so all the tries together take little more than the last. */
static bool is_worth_retrying(const struct lbrcs_frame_rule *rule,
			      const struct lbrcs_sample *sample)
{
	return unlikely(rule->tried) &&
	       affordable_work(sample) >= min(2 * rule->tried, LBRCS_CFI_MAX_WORK);
}

/* Fills in @rule. Returns false if it is not to be kept. */
static bool resolve(struct lbrcs_lookup *lookup, struct lbrcs_sample *sample, u64 address,
		    struct lbrcs_frame_rule *rule)
{
	const struct lbrcs_elf *elf = &lookup->table->elf;
	const int max_work = affordable_work(sample);
	const struct lbrcs_frame_size *size;
	u64 in_file = address, function;
	int work;

	if (max_work <= 0 || !to_elf_address(elf, lookup->keyed, &in_file))
		return false;
	work = lbrcs_cfi_find(&elf->cfi, in_file, max_work, &rule->row, &function);
	sample->budget -= COST_MISS + work;
	if (function)
		rule->into_function = min_t(u64, in_file - function, LBRCS_NO_FUNCTION);
	if (rule->row.kind == LBRCS_RULE_NONE) {
		if (work >= max_work && max_work < LBRCS_CFI_MAX_WORK)
			rule->tried = max_work;
		return true;
	}

	if (lbrcs_rule_is_simple(&rule->row, sample->is32 ? 4 : 8))
		rule->flags |= LBRCS_RULE_SIMPLE;
	/* No record can name the caller of a root. */
	if (rule->row.kind == LBRCS_RULE_ROOT) {
		rule->row.base = LBRCS_NO_REG;
		rule->flags |= LBRCS_RULE_CHECKED;
	}
	if (likely(!lookup->cache || !lookup->cache->has_contradictions))
		return true;
	size = lbrcs_lookup_size(lookup, address, false);
	if (size && size->contradicted)
		lbrcs_rule_dispute(rule);
	return true;
}

static struct lbrcs_frame_rule *no_rule(struct lbrcs_lookup *lookup)
{
	lookup->uncached = (struct lbrcs_frame_rule){ .into_function = LBRCS_NO_FUNCTION };
	return &lookup->uncached;
}

static __always_inline void set_changing(struct lbrcs_rule_cache *cache, bool changing)
{
	barrier();
	WRITE_ONCE(cache->changing, changing);
	barrier();
}

/* Copies the rule from the cache that an interrupted sample has, if it is there. */
static noinline bool borrow(struct lbrcs_lookup *lookup, u64 address)
{
	struct lbrcs_rule_cache *cache = this_cpu_read(lbrcs_rule_cache);
	struct lbrcs_rule_slot *slot;

	if (!cache || READ_ONCE(cache->changing) ||
	    !lbrcs_rule_cached(cache, lookup->key, address, &slot))
		return false;
	lookup->uncached = slot->rule;
	return true;
}

static struct lbrcs_frame_rule *insert(struct lbrcs_lookup *lookup, u64 address)
{
	struct lbrcs_rule_slot *set = lbrcs_rule_ways(lookup->cache, lookup->key, address), *slot;

	for (slot = set; slot < set + LBRCS_CACHE_WAYS && slot->key; slot++)
		;
	if (slot == set + LBRCS_CACHE_WAYS)
		slot = set + 1 + lookup->cache->next_victim++ % (LBRCS_CACHE_WAYS - 1);
	set_changing(lookup->cache, true);
	*slot = (struct lbrcs_rule_slot){ address, lookup->key, lookup->uncached };
	set_changing(lookup->cache, false);
	lbrcs_count(LBRCS_STAT_CACHE_MISSES, 1);
	return &slot->rule;
}

/*
 * Moves @rule, from lbrcs_lookup_rule(), to the first way of its set, and returns its
 * new place. Callers come up again and again, and most leaves do not.
 */
struct lbrcs_frame_rule *lbrcs_lookup_promote(struct lbrcs_lookup *lookup,
					      struct lbrcs_frame_rule *rule)
{
	struct lbrcs_rule_slot *slot, *first;

	if (rule == &lookup->uncached)
		return rule;
	rule->flags |= LBRCS_RULE_PROMOTED;
	slot = container_of(rule, struct lbrcs_rule_slot, rule);
	first = lbrcs_rule_ways(lookup->cache, slot->key, slot->address);
	if (slot != first) {
		set_changing(lookup->cache, true);
		swap(*slot, *first);
		set_changing(lookup->cache, false);
	}
	return &first->rule;
}

/* As &lbrcs_sample.rule. */
struct lbrcs_frame_rule *lbrcs_lookup_rule(struct lbrcs_lookup *lookup,
					   struct lbrcs_sample *sample, u64 address)
{
	const struct lbrcs_mapping *mapping = lbrcs_lookup_table(lookup, address, sample->is32);
	struct lbrcs_rule_slot *slot;

	if (!mapping)
		return no_rule(lookup);
	if (unlikely(!lookup->cache)) {
		if (borrow(lookup, address - mapping->bias))
			return &lookup->uncached;
	} else if (lbrcs_rule_cached(lookup->cache, lookup->key, address - mapping->bias, &slot)) {
		if (!is_worth_retrying(&slot->rule, sample))
			return &slot->rule;
		WRITE_ONCE(slot->key, 0);
	}
	if (!resolve(lookup, sample, address, no_rule(lookup)) || !lookup->cache)
		return &lookup->uncached;
	return insert(lookup, address - mapping->bias);
}

/* As &lbrcs_sample.size. */
struct lbrcs_frame_size *lbrcs_lookup_size(struct lbrcs_lookup *lookup, u64 address, bool create)
{
	struct lbrcs_rule_cache *cache = lookup->cache;
	struct lbrcs_size_slot *set, *slot;
	u64 generation, space;

	if (!cache)
		return NULL;
	generation = lookup->maps->generation;
	space = lookup->space->id;
	set = cache->sizes[hash_64(address + (space << 20), LBRCS_SIZE_BITS)];
	for (slot = set; slot < set + LBRCS_CACHE_WAYS; slot++) {
		if (slot->address == address && slot->generation == generation &&
		    slot->space == space)
			return &slot->size;
	}
	if (!create)
		return NULL;
	/* The oldest goes, as a size may not be learnt again for a long time. */
	memmove(set + 1, set, (LBRCS_CACHE_WAYS - 1) * sizeof(*set));
	*set = (struct lbrcs_size_slot){ address, generation, space };
	return &set->size;
}
