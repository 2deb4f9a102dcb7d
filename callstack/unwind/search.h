/* SPDX-License-Identifier: GPL-2.0 */
/* Makes a rule for a frame whose code tells none, from a return address on the stack. */
#ifndef LBRCS_SEARCH_H
#define LBRCS_SEARCH_H

#include "code/reader.h"
#include "stack_scan.h"

#define LBRCS_PROLOGUE_STEPS	(LBRCS_READING_STEPS / 4)
/* In place of a function's entry: whichever a call through a pointer has led to. */
#define LBRCS_ANY_FUNCTION	1

/* All: any context in which the sample's functions may be called. */
bool lbrcs_read_frame(struct lbrcs_reader *reader, const struct lbrcs_frame *frame,
		      enum lbrcs_goal goal, u64 entry, int steps, struct lbrcs_reading *reading);
struct lbrcs_rule lbrcs_rule_for_slot(struct lbrcs_reader *reader, const struct lbrcs_frame *frame,
				      u64 slot, u64 entry);
u64 lbrcs_search_caller(struct lbrcs_scanner *scanner, struct lbrcs_reader *reader,
			const struct lbrcs_frame *frame, const struct lbrcs_frame *link,
			struct lbrcs_rule *rule);

#endif /* LBRCS_SEARCH_H */
