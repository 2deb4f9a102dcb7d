/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_BACKLOG_H
#define LBRCTL_BACKLOG_H

#include <lbr_callstack.h>
#include <stdbool.h>

#define MAX_BACKLOG	256
/* A backlog this long takes no more guesses. */
#define MAX_GUESSING	8

/* A page that a process wants: where it has it, and where that lies in the image. */
struct request {
	struct lbrcs_ticket ticket;
	__u64 address, offset;
};

/* The least urgent comes first. */
struct backlog {
	unsigned int count;
	struct request requests[MAX_BACKLOG];
};

bool backlog_same_page(const struct request *a, const struct request *b);

/* Makes @request the next, in place of an earlier one for that page, or of the last if full. */
void backlog_add(struct backlog *backlog, const struct request *request);

/* Makes it the last, unless the page is wanted already or the backlog is long. */
void backlog_add_guess(struct backlog *backlog, const struct request *request);

/* Returns false if there is none. */
bool backlog_take(struct backlog *backlog, struct request *request);

#endif
