/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_DEVICE_H
#define LBRCTL_DEVICE_H

#include <lbr_callstack.h>
#include <stdbool.h>
#include <stddef.h>

/* Exits with the cause if it cannot. Returns the descriptor, to poll. */
int device_open(void);

/* Called in the process that will answer. */
void device_init(void);

/* Takes a miss and its ticket. Fails if there is none, or its thread is gone. */
bool device_next_miss(struct lbrcs_miss *miss, struct lbrcs_ticket *ticket);

/*
 * Gives the module one page's rules, whose starts count from the beginning of
 * the page. Fails only if they are malformed.
 */
bool device_answer(const struct lbrcs_ticket *ticket, __u64 page, const struct lbrcs_rule *rules,
		   size_t count);

/* Tells the module not to ask for this page again. */
void device_answer_none(const struct lbrcs_ticket *ticket, __u64 page);

#endif
