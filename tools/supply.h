/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_SUPPLY_H
#define LBRCTL_SUPPLY_H

#include <poll.h>

#include "code.h"

#define MAX_PARSERS	32

void supply_init(void);

/* Answers for @page, at once or when its parser has. If all are busy, it does nothing. */
void supply_page(const struct lbrcs_ticket *ticket, const struct code_page *page);

/* Says what to wait for. Returns whether a time limit is running. */
bool supply_prepare_poll(struct pollfd waits[MAX_PARSERS]);

/* Takes the parsers' answers, and ends those that are late or idle. */
void supply_after_poll(const struct pollfd waits[MAX_PARSERS]);

#endif
