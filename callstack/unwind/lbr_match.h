/* SPDX-License-Identifier: GPL-2.0 */
/* Matches the LBR's records with the chain so far, and with the stack that is left. */
#ifndef LBRCS_LBR_MATCH_H
#define LBRCS_LBR_MATCH_H

#include "chain.h"
#include "stack_scan.h"

/**
 * struct lbrcs_matcher - how far one sample's records have been used
 * @scanner: the sample and its stack
 * @chain: the chain that is being built
 * @found: its findings
 * @records: NULL until they are needed, as reading them is dear
 * @next: the first record that is neither used nor passed over
 * @matched: how much of the chain has been compared with them
 * @interrupted: the place in the chain where the last signal came, which is no return address
 * @signal_frame: that signal's frame, until its marker has been passed; else 0
 * @decoded: bit n says that @calls has an entry for record n
 * @placed: bit n says that @slots has
 * @verify: records may be stale, so none is taken on trust
 * @calls: the records' calls. @ret is 1 for a call that cannot be read.
 * @slots: where their return addresses were found
 */
struct lbrcs_matcher {
	struct lbrcs_scanner *scanner;
	const struct lbrcs_chain *chain;
	struct lbrcs_findings *found;
	const struct lbrcs_records *records;
	unsigned int next, matched, interrupted;
	u64 signal_frame;
	u32 decoded, placed;
	bool verify;
	struct lbrcs_call calls[LBRCS_MAX_RECORDS];
	u64 slots[LBRCS_MAX_RECORDS];
};

enum lbrcs_verdict { LBRCS_NO_RECORD, LBRCS_RECORD_AGREES, LBRCS_RECORD_DIFFERS };

/* All: any context in which the sample's functions may be called. @frame ends the chain. */
bool lbrcs_lbr_catch_up(struct lbrcs_matcher *m, const struct lbrcs_frame *frame);
enum lbrcs_verdict lbrcs_lbr_check(struct lbrcs_matcher *m, const struct lbrcs_frame *frame,
				   u64 ret);
u64 lbrcs_lbr_slot(struct lbrcs_matcher *m, const struct lbrcs_frame *frame);
u64 lbrcs_lbr_next_entry(struct lbrcs_matcher *m);
bool lbrcs_lbr_fits_above(struct lbrcs_matcher *m, u64 sp);
bool lbrcs_lbr_may_follow(const struct lbrcs_matcher *m, u64 ret);
bool lbrcs_lbr_names(struct lbrcs_matcher *m, u64 ret);
void lbrcs_lbr_pass_signal(struct lbrcs_matcher *m, const struct lbrcs_frame *frame,
			   u64 signal_frame);
void lbrcs_lbr_finish(struct lbrcs_matcher *m, const struct lbrcs_frame *frame, bool at_root);

#endif /* LBRCS_LBR_MATCH_H */
