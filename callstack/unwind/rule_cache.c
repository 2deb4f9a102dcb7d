// SPDX-License-Identifier: GPL-2.0
/* Writes the rule cache. */

#include <linux/kernel.h>
#include <linux/string.h>

#include "rule_cache.h"

/* Makes @entry quick if its rule needs only %rsp, %rbp and the stack from the red zone up. */
static void make_quick(struct lbrcs_cached *entry, unsigned int word)
{
	const struct lbrcs_rule *rule = &entry->rule;
	const unsigned int bp = rule->saved[0], below = (bp & LBRCS_SAVED_MASK) * word;

	entry->size = ~0U;
	if (rule->kind != LBRCS_RULE_ROOT) {
		if (rule->kind != LBRCS_RULE_REG || rule->ret != LBRCS_NO_REG ||
		    (rule->base != LBRCS_SP && rule->base != LBRCS_BP) || rule->offset <= 0 ||
		    rule->offset & (word - 1))
			return;
		if (bp != LBRCS_SAVED_UNCHANGED &&
		    ((bp & ~LBRCS_SAVED_MASK) != LBRCS_SAVED_BELOW_CFA ||
		     below - 1 >= min(rule->offset + 0U + LBRCS_RED_ZONE, 0x7fffU)))
			return;
		if (rule->base == LBRCS_SP)
			entry->size = rule->offset;
		entry->bp = -below;
	} else {
		entry->rule.base = LBRCS_NO_REG;
	}
	entry->flags |= LBRCS_CACHED_QUICK;
}

/* A sample that interrupts this finds the old entry, the new one or none. */
static void replace(struct lbrcs_cached *to, const struct lbrcs_cached *from)
{
	const size_t rest = offsetof(struct lbrcs_cached, address);

	WRITE_ONCE(to->key, 0);
	barrier();
	memcpy((u8 *)to + rest, (const u8 *)from + rest, sizeof(*to) - rest);
	barrier();
	WRITE_ONCE(to->key, from->key);
}

/* Adds @entry or updates it, and decides whether it is quick with a @word of that size. */
void lbrcs_cache_put(struct lbrcs_rule_cache *cache, struct lbrcs_cached *entry, unsigned int word)
{
	struct lbrcs_cached *set = lbrcs_cache_set(cache, entry->address), *way;

	entry->flags &= ~LBRCS_CACHED_QUICK;
	if (entry->flags & LBRCS_CACHED_BELIEVED)
		make_quick(entry, word);

	way = lbrcs_cache_find(cache, entry->key, entry->address);
	if (!way) {
		for (way = set; way < set + LBRCS_CACHE_WAYS && way->key; way++)
			;
		if (way == set + LBRCS_CACHE_WAYS)
			way = set + 1 + cache->next_victim++ % (LBRCS_CACHE_WAYS - 1);
		/* Callers come up again and again, and most leaves do not. They go first. */
		if (entry->flags & LBRCS_CACHED_RETURN && way != set) {
			replace(way, set);
			way = set;
		}
	}
	replace(way, entry);
}
