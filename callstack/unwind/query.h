/* SPDX-License-Identifier: GPL-2.0 */
/* The search for one frame's caller, and what every source needs for it. */
#ifndef LBRCS_QUERY_H
#define LBRCS_QUERY_H

#include "code/reader.h"
#include "lbr_match.h"

/* In place of an &enum lbrcs_source. */
#define LBRCS_NO_CALLER		LBRCS_SOURCES
#define LBRCS_NO_STEPS		(LBRCS_SOURCES + 1)	/* and more might have found one */
#define LBRCS_AT_ROOT		(LBRCS_SOURCES + 2)

/**
 * struct lbrcs_query - the search for one frame's caller
 * @sample: the task
 * @lbr: its records
 * @reader: scratch space
 * @frame: the frame
 * @caller: the result of the last rule that was tried
 * @pc: the address that is looked up
 * @table: what its table says; the key is 0 if it has none
 * @own: what else is known of it in this address space
 * @source: which source the result is to the credit of
 * @table_failed: the table's rule has given no return address
 * @returns_nowhere: a rule has found a return address of 0, or a table's one that
 *	follows no call. Runtimes start a fiber so.
 * @record_has_waited: a doubtful record has let the other ways go first
 */
struct lbrcs_query {
	struct lbrcs_sample *sample;
	struct lbrcs_matcher *lbr;
	struct lbrcs_reader *reader;
	const struct lbrcs_frame *frame;
	struct lbrcs_frame *caller;
	u64 pc;
	struct lbrcs_cached table, own;
	unsigned int source;
	bool table_failed;
	bool returns_nowhere;
	bool record_has_waited;
};

/* All: any context in which the sample's functions may be called. */
bool lbrcs_query_recall(const struct lbrcs_query *q, struct lbrcs_cached *entry, u64 key,
			u64 address);
void lbrcs_query_recall_own(struct lbrcs_query *q);
void lbrcs_query_put(struct lbrcs_query *q, struct lbrcs_cached *entry);
void lbrcs_query_remember(struct lbrcs_query *q, struct lbrcs_cached *entry, unsigned int flags);
void lbrcs_query_adopt(struct lbrcs_query *q, const struct lbrcs_rule *rule, u64 function,
		       u64 witness, unsigned int flags);
bool lbrcs_query_try(struct lbrcs_query *q, const struct lbrcs_rule *rule);
bool lbrcs_query_meets_hole(struct lbrcs_query *q);
bool lbrcs_query_calls(struct lbrcs_query *q, u64 function);
enum lbrcs_verdict lbrcs_query_ask_record(struct lbrcs_query *q);
bool lbrcs_query_trusts_record(struct lbrcs_query *q);

#endif /* LBRCS_QUERY_H */
