// SPDX-License-Identifier: GPL-2.0
/* Finds the table for an address and the rule in it, and gives each CPU a rule cache. */

#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "lookup.h"
#include "util/stats.h"

/* The steps that a look-up takes, and how many of its CFI instructions take one more. */
#define STEPS_TO_FIND		4
#define CFI_PER_STEP		3

DEFINE_PER_CPU(struct lbrcs_cpu_cache *, lbrcs_cpu_cache);

/* Gives each CPU a cache, unless it has one. */
int lbrcs_rule_caches_alloc(void)
{
	/* Without __GFP_FS, not even vmalloc()'s page tables can invoke the OOM killer. */
	const unsigned int flags = memalloc_nofs_save();
	const gfp_t gfp = GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
	struct lbrcs_cpu_cache *cache;
	int cpu, err = 0;

	for_each_possible_cpu(cpu) {
		cache = per_cpu(lbrcs_cpu_cache, cpu) ?:
			kvzalloc_node(sizeof(*cache), gfp, cpu_to_node(cpu));
		WRITE_ONCE(per_cpu(lbrcs_cpu_cache, cpu), cache);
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
	struct lbrcs_cpu_cache *cache;
	int cpu;

	for_each_possible_cpu(cpu) {
		cache = xchg(per_cpu_ptr(&lbrcs_cpu_cache, cpu), NULL);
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

/* @address as addr2line takes it. If the file's headers have not been read, its offset there. */
u64 lbrcs_elf_address(const struct lbrcs_mapping *mapping, u64 address)
{
	const struct lbrcs_table *table = lbrcs_table_find(mapping->key);
	const enum lbrcs_table_state state = table ? lbrcs_table_state(table) : LBRCS_TABLE_READING;

	if ((state == LBRCS_TABLE_READY || state == LBRCS_TABLE_EMPTY) &&
	    to_elf_address(&table->elf, mapping, &address))
		return address;
	return address - mapping->bias;
}

/* The table of @mapping, if it holds. One that is missing or outdated is asked for. */
static __always_inline const struct lbrcs_table *
table_of(struct lbrcs_lookup *lookup, const struct lbrcs_mapping *mapping, u64 address)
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

static __always_inline const struct lbrcs_table *
usable_table(struct lbrcs_lookup *lookup, const struct lbrcs_mapping *mapping, u64 address)
{
	const struct lbrcs_table *table;

	if (unlikely(mapping->kind == LBRCS_MAP_GENERATED || !READ_ONCE(lbrcs_tables_in_use)))
		return NULL;
	table = table_of(lookup, mapping, address);
	return likely(table && table->elf.cfi.is32 == lookup->sample.text.is32) ? table : NULL;
}

void lbrcs_region_at(struct lbrcs_sample *sample, u64 address, struct lbrcs_region *region)
{
	struct lbrcs_lookup *lookup = container_of(sample, struct lbrcs_lookup, sample);
	const struct lbrcs_mapping *mapping = lbrcs_lookup_mapping(lookup, address);
	const struct lbrcs_table *table;

	sample->text.steps--;
	if (unlikely(!mapping)) {
		const struct range gap = lbrcs_maps_gap(lookup->maps, address);

		*region = (struct lbrcs_region){ gap.start, gap.end - gap.start };
		return;
	}
	region->start = mapping->start;
	region->size = mapping->end - mapping->start;
	region->offset = mapping->start - mapping->bias;
	table = usable_table(lookup, mapping, address);
	/* The two kinds count addresses differently, so their rules are kept apart. */
	region->key = likely(table) ? table->id + mapping->kind : 0;
}

bool lbrcs_table_rule(struct lbrcs_sample *sample, u64 address, struct lbrcs_rule *rule,
		      u64 *function)
{
	struct lbrcs_lookup *lookup = container_of(sample, struct lbrcs_lookup, sample);
	const struct lbrcs_mapping *mapping = lbrcs_lookup_mapping(lookup, address);
	const struct lbrcs_table *table = mapping ? usable_table(lookup, mapping, address) : NULL;
	u64 in_file = address;

	if (lbrcs_spare_steps(sample) <= 0 || !table ||
	    !to_elf_address(&table->elf, mapping, &in_file))
		return false;
	sample->text.steps -= STEPS_TO_FIND +
			      lbrcs_cfi_find(&table->elf.cfi, in_file, rule, function) /
			      CFI_PER_STEP;
	if (*function)
		*function += address - in_file;
	lbrcs_count(LBRCS_STAT_CACHE_MISSES, 1);
	return true;
}
