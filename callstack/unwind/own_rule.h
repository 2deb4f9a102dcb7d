/* SPDX-License-Identifier: GPL-2.0 */
/* Finds the caller of a frame that has no usable table. */
#ifndef LBRCS_OWN_RULE_H
#define LBRCS_OWN_RULE_H

#include "query.h"

/* @link is the caller that the frame pointer gives, or NULL. */
bool lbrcs_by_own_rule(struct lbrcs_query *q);
bool lbrcs_by_return(struct lbrcs_query *q, enum lbrcs_goal goal);
bool lbrcs_by_neighbour(struct lbrcs_query *q);
void lbrcs_tell_neighbours(struct lbrcs_query *q);
bool lbrcs_by_entry(struct lbrcs_query *q);
bool lbrcs_by_prologue(struct lbrcs_query *q);
bool lbrcs_by_record(struct lbrcs_query *q, const struct lbrcs_frame *link);
bool lbrcs_by_search(struct lbrcs_query *q, const struct lbrcs_frame *link);
bool lbrcs_by_close_link(struct lbrcs_query *q, const struct lbrcs_frame *link);
bool lbrcs_by_link(struct lbrcs_query *q, const struct lbrcs_frame *link);

#endif /* LBRCS_OWN_RULE_H */
