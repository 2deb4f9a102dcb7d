/* SPDX-License-Identifier: GPL-2.0 */
/* What the walker builds. */
#ifndef LBRCS_CHAIN_H
#define LBRCS_CHAIN_H

#include <linux/types.h>

enum lbrcs_source {
	LBRCS_FROM_LBR,
	LBRCS_FROM_RULES,
	LBRCS_FROM_FP,
	LBRCS_FROM_SIGNAL,
	LBRCS_SOURCES
};

/* Documentation/ABI/ says what each means. */
enum lbrcs_end {
	LBRCS_END_ROOT,
	LBRCS_END_DEPTH,
	LBRCS_END_EXHAUSTED,
	LBRCS_END_STALE,
	LBRCS_END_UNREADABLE,
	LBRCS_END_BUDGET,
	/* Only the walker's caller knows these. It puts them in place of the last four. */
	LBRCS_END_SWAPPED,
	LBRCS_END_LOADING,
	LBRCS_ENDS
};

/**
 * struct lbrcs_findings - what a walk has met besides believed rules
 * @frames: the callers by source. Those of believed rules are not counted.
 * @nr_confirmed: the length of the chain up to the last caller that a record named
 * @contradicted: how many rules of tables were shown to be wrong
 * @stale: bit n says that record n is of a call that will never return
 * @irregular: the records and the stack disagreed
 * @needs_lbr: a frame had no believed rule, so its record could have helped
 */
struct lbrcs_findings {
	unsigned int frames[LBRCS_SOURCES];
	unsigned int nr_confirmed;
	unsigned int contradicted;
	u32 stale;
	bool irregular;
	bool needs_lbr;
};

/**
 * struct lbrcs_chain - the sampled IP and then return addresses
 * @ips: the caller's room for them
 * @sites: optional room, as large, for the address of each frame's call
 * @max: how many fit; at least 1
 * @nr: how many there are
 * @links: how many came from a frame pointer that the cache had found to be followed
 * @end: why there are no more
 * @found: NULL if believed rules gave all of it. Valid until the walker's next use.
 */
struct lbrcs_chain {
	u64 *ips;
	u64 *sites;
	unsigned int max;
	unsigned int nr;
	unsigned int links;
	enum lbrcs_end end;
	const struct lbrcs_findings *found;
};

#endif /* LBRCS_CHAIN_H */
