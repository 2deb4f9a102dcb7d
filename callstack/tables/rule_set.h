/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The rules that the device has given for one address space. A set never changes,
 * so a parent and its forked children share one, and an NMI can read it under RCU.
 */
#ifndef LBRCS_RULE_SET_H
#define LBRCS_RULE_SET_H

#include "uapi/lbr_callstack.h"
#include "unwind/row.h"

/* Where a set is expected, NULL is the empty one. */
struct lbrcs_rules;

/* Any context. */
bool lbrcs_rules_find(const struct lbrcs_rules *set, u64 address, struct lbrcs_row *row);
unsigned long lbrcs_rules_bytes(void);
bool lbrcs_rules_charge(unsigned long bytes);
void lbrcs_rules_uncharge(unsigned long bytes);

/* Process context; these do not sleep. */
struct lbrcs_rules *lbrcs_rules_get(struct lbrcs_rules *set);
void lbrcs_rules_put(struct lbrcs_rules *set);
struct lbrcs_rules *lbrcs_rules_without(struct lbrcs_rules *set, u64 start, u64 end);

/* Process context; may sleep. */
int lbrcs_rules_check(const struct lbrcs_rule *rules, unsigned int nr);
struct lbrcs_rules *lbrcs_rules_with(struct lbrcs_rules *set, const struct lbrcs_rule *rules,
				     unsigned int nr);

#endif /* LBRCS_RULE_SET_H */
