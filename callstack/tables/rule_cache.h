/* SPDX-License-Identifier: GPL-2.0 */
/* Each CPU's cache of the rules of recent addresses, and of frame sizes that the LBR has shown. */
#ifndef LBRCS_RULE_CACHE_H
#define LBRCS_RULE_CACHE_H

#include "address_space.h"
#include "rule_set.h"
#include "unwind/chain.h"

struct lbrcs_rule_cache;

/**
 * struct lbrcs_lookup - where one sample gets its rules
 * @space: the current address space, or NULL
 * @maps: its mappings
 * @cache: this CPU's cache, or NULL if there is none or an interrupted sample has it
 * @device_rules: the rules from /dev/lbr_callstack
 * @has_device: that is open
 * @unchanged: the last mapping whose file was found to be as it was read
 * @incomplete: a mapping or a table was missing
 * @uncached: room for a rule that is not in @cache
 *
 * Belongs to one sample, which keeps preemption off while it uses it.
 */
struct lbrcs_lookup {
	const struct lbrcs_space *space;
	const struct lbrcs_exec_maps *maps;
	struct lbrcs_rule_cache *cache;
	const struct lbrcs_rules *device_rules;
	bool has_device;
	const struct lbrcs_mapping *unchanged;
	bool incomplete;
	struct lbrcs_frame_rule uncached;
};

/* Process context; may sleep. */
int lbrcs_rule_caches_alloc(void);
void lbrcs_rule_caches_free(void);

/* Any context, with preemption off from begin to end. */
void lbrcs_lookup_begin(struct lbrcs_lookup *lookup);
struct lbrcs_frame_rule *lbrcs_lookup_rule(struct lbrcs_lookup *lookup,
					   const struct lbrcs_sample *sample, u64 address,
					   int *budget);
struct lbrcs_frame_size *lbrcs_lookup_size(struct lbrcs_lookup *lookup, u64 address, bool create);
void lbrcs_lookup_end(struct lbrcs_lookup *lookup);

#endif /* LBRCS_RULE_CACHE_H */
