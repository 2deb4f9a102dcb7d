/* SPDX-License-Identifier: GPL-2.0 */
/* Finds a frame's caller by its unwind table. */
#ifndef LBRCS_TABLE_RULE_H
#define LBRCS_TABLE_RULE_H

#include "query.h"

bool lbrcs_by_table(struct lbrcs_query *q, const struct lbrcs_region *region);

#endif /* LBRCS_TABLE_RULE_H */
