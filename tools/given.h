/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_GIVEN_H
#define LBRCTL_GIVEN_H

#include <lbr_callstack.h>

void given_init(void);

/* The module has taken the rules of @page. */
void given_note(const struct lbrcs_ticket *ticket, __u64 page);

/* When it did so for these very mappings, by clock_ms(), or 0. */
__u64 given_at(const struct lbrcs_ticket *ticket, __u64 page);

#endif
