/* SPDX-License-Identifier: GPL-2.0 */
/* Where one sample gets its mappings, their tables and the rule cache. */
#ifndef LBRCS_LOOKUP_H
#define LBRCS_LOOKUP_H

#include <linux/percpu.h>

#include "address_space.h"
#include "background.h"
#include "table.h"
#include "unwind/sample.h"

/* Used by its own CPU alone. @cache is written by the one sample that has set @in_use. */
struct lbrcs_cpu_cache {
	struct rcu_head rcu;
	bool in_use;
	struct lbrcs_rule_cache cache ____cacheline_aligned;
};

/* Written while there is no space, and freed by RCU. Read by samples that have a space. */
DECLARE_PER_CPU(struct lbrcs_cpu_cache *, lbrcs_cpu_cache);

/**
 * struct lbrcs_lookup - where one sample gets its rules
 * @sample: that sample
 * @space: the current address space, or NULL
 * @maps: its mappings
 * @recent: the last two that were found in the list of @generation, or NULL
 * @generation: see @recent. They are kept for the next sample, which may have the same list.
 * @wanted: an address whose table is to be read, or 0
 * @incomplete: the list of mappings or a table is yet to come
 *
 * Belongs to one sample at a time, which keeps preemption off while it uses it.
 */
struct lbrcs_lookup {
	struct lbrcs_sample sample;
	struct lbrcs_space *space;
	const struct lbrcs_exec_maps *maps;
	const struct lbrcs_mapping *recent[2];
	u64 generation;
	u64 wanted;
	bool incomplete;
};

/* Process context; may sleep. */
int lbrcs_rule_caches_alloc(void);
void lbrcs_rule_caches_free(void);

/* All below: any context, with preemption off from begin to end. */

/* For the current task. Sets the sample's @cache, @owns_cache and @own_key. */
static __always_inline void lbrcs_lookup_begin(struct lbrcs_lookup *lookup)
{
	struct lbrcs_space *space = lbrcs_space_find(current->mm);
	struct lbrcs_sample *sample = &lookup->sample;
	struct lbrcs_cpu_cache *cpu = NULL;
	u64 generation = 0;

	lookup->space = space;
	lookup->maps = space ? rcu_dereference_raw_check(space->maps) : NULL;
	lookup->wanted = 0;
	lookup->incomplete = space && !lbrcs_space_is_scanned(space);
	if (likely(lookup->maps)) {
		generation = lookup->maps->generation;
		cpu = this_cpu_read(lbrcs_cpu_cache);
		sample->own_key = READ_ONCE(space->key);
	}
	if (unlikely(generation != lookup->generation)) {
		lookup->generation = generation;
		lookup->recent[0] = NULL;
		lookup->recent[1] = NULL;
	}
	sample->cache = cpu ? &cpu->cache : NULL;
	/* A sample that interrupts this one is over before this one goes on. */
	sample->owns_cache = cpu && !READ_ONCE(cpu->in_use);
	if (likely(sample->owns_cache))
		WRITE_ONCE(cpu->in_use, true);
	barrier();
}

static __always_inline void lbrcs_lookup_end(struct lbrcs_lookup *lookup)
{
	barrier();
	if (likely(lookup->sample.owns_cache))
		WRITE_ONCE(container_of(lookup->sample.cache, struct lbrcs_cpu_cache,
					cache)->in_use,
			   false);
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
	lookup->sample.text.steps -= 2;
	mapping = lbrcs_maps_find(lookup->maps, address);
	if (mapping) {
		lookup->recent[1] = lookup->recent[0];
		lookup->recent[0] = mapping;
	}
	return mapping;
}

u64 lbrcs_elf_address(const struct lbrcs_mapping *mapping, u64 address);

/* As those of &struct lbrcs_sample, which is that of a &struct lbrcs_lookup. */
void lbrcs_region_at(struct lbrcs_sample *sample, u64 address, struct lbrcs_region *region);
bool lbrcs_table_rule(struct lbrcs_sample *sample, u64 address, struct lbrcs_rule *rule,
		      u64 *function);

#endif /* LBRCS_LOOKUP_H */
