/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Remembers the rules of recent addresses.
 *
 * A table's rule is kept under the table's key and an offset in its file, so all
 * processes that run the file share it. Any other comes from a process's own memory or
 * LBR, which that process can forge. It is kept under the key of that address space.
 */
#ifndef LBRCS_RULE_CACHE_H
#define LBRCS_RULE_CACHE_H

#include <linux/compiler.h>
#include <linux/hash.h>
#include <linux/kernel.h>

#include "rule.h"

#define LBRCS_CACHE_BITS	10
/* With one way, two frames of a deep stack would evict each other in every sample. */
#define LBRCS_CACHE_WAYS	4

/* An epilogue's rule may still point at a slot that it has popped, this far below the stack. */
#define LBRCS_RED_ZONE		128

#define LBRCS_CACHED_RETURN	0x0001	/* the next address is a return address */
#define LBRCS_CACHED_QUICK	0x0002	/* the rule is believed, and simple enough for that loop */
#define LBRCS_CACHED_VOLATILE	0x0004	/* the code may change, so compare the checksum */
#define LBRCS_CACHED_BELIEVED	0x0008	/* the rule needs no further check */
#define LBRCS_CACHED_LEARNT	0x0010	/* it is from a search of the stack */
#define LBRCS_CACHED_LINK	0x0100	/* it is the frame pointer's */
#define LBRCS_CACHED_OVERRULES	0x0200	/* the table is wrong here */
/* These have been tried here, and are not worth repeating. */
#define LBRCS_TRIED_PROLOGUE	0x0400
#define LBRCS_TRIED_SEARCH	0x0800
#define LBRCS_TRIED(goal)	(0x1000 << (goal))

/**
 * struct lbrcs_cached - what is known of one address
 * @key: 0 if the entry is free
 * @address: the address, or with a table's @key the offset
 * @rule: its kind is none if there is no rule
 * @into_function: how far the address is past its function's entry, if that is known;
 *	else %LBRCS_NO_FUNCTION
 * @witness: how far &lbrcs_reading.witness is past the address
 * @checksum: of the code at both, if it is %LBRCS_CACHED_VOLATILE
 * @size: for the inner loop: the CFA less %rsp if the rule tells that, else more than any stack
 * @bp: likewise: where %rbp is saved, in bytes from the CFA, or 0 if it is not
 * @flags: LBRCS_CACHED_* and LBRCS_TRIED_*
 */
struct lbrcs_cached {
	u64 key, address;
	struct lbrcs_rule rule;
	u64 into_function;
	s32 witness;
	u32 checksum;
	u32 size;
	s16 bp;
	u16 flags;
};

#define LBRCS_NO_FUNCTION	BIT_ULL(63)

/* One CPU's. One sample at a time writes it, and a sample that interrupts that one may read it. */
struct lbrcs_rule_cache {
	struct lbrcs_cached sets[1 << LBRCS_CACHE_BITS][LBRCS_CACHE_WAYS];
	unsigned int next_victim;
};

/* All: any context. */
static __always_inline u32 lbrcs_code_sum(u64 at_address, u64 at_witness)
{
	return hash_64(at_address + 3 * at_witness, 32);
}

static __always_inline struct lbrcs_cached *lbrcs_cache_set(struct lbrcs_rule_cache *cache,
							    u64 address)
{
	return cache->sets[hash_32(address, LBRCS_CACHE_BITS)];
}

/* The entry for @key, which is not 0, or NULL. */
static __always_inline struct lbrcs_cached *lbrcs_cache_find(struct lbrcs_rule_cache *cache,
							     u64 key, u64 address)
{
	struct lbrcs_cached *entry = lbrcs_cache_set(cache, address);
	unsigned int way;

	/* Most are first in their set. This keeps the loop's count off their path. */
	if (likely(entry->address == address && entry->key == key))
		return entry;
	for (way = 1; way < LBRCS_CACHE_WAYS; way++) {
		if (entry[way].address == address && entry[way].key == key)
			return &entry[way];
	}
	return NULL;
}

void lbrcs_cache_put(struct lbrcs_rule_cache *cache, struct lbrcs_cached *entry, unsigned int word);

#endif /* LBRCS_RULE_CACHE_H */
