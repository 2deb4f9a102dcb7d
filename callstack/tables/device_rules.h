/* SPDX-License-Identifier: GPL-2.0 */
/* Ties the device's rules to address spaces, and to the mappings that they describe. */
#ifndef LBRCS_DEVICE_RULES_H
#define LBRCS_DEVICE_RULES_H

#include <linux/mm_types.h>

#include "rule_set.h"

/* Any context, with preemption off. */
const struct lbrcs_rules *lbrcs_rules_of(const struct mm_struct *mm);

/* Process context; these do not sleep. They must be called from start to stop. */
void lbrcs_device_rules_mapped(const struct mm_struct *mm, u64 start, u64 end);
void lbrcs_device_rules_exit_mm(const struct mm_struct *mm);

/* Process context; may sleep. The last two only between start and stop, with @mm in use. */
int lbrcs_device_rules_start(void);
void lbrcs_device_rules_stop(void);
int lbrcs_device_rules_begin(struct mm_struct *mm, struct lbrcs_ticket *ticket);
int lbrcs_device_rules_add(struct mm_struct *mm, const struct lbrcs_ticket *ticket,
			   const struct lbrcs_rule *rules, unsigned int nr);

#endif /* LBRCS_DEVICE_RULES_H */
