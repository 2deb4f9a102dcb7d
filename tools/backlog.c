// SPDX-License-Identifier: GPL-2.0
/*
 * The pages that wait for one parser. The newest is served first: it tells where
 * the program is now, and it may never return to the code of an older one.
 */
#include <string.h>

#include "backlog.h"

/* Any thread's ticket will do for its process. */
bool backlog_same_page(const struct request *a, const struct request *b)
{
	return a->address == b->address && a->ticket.space == b->ticket.space &&
	       a->ticket.generation == b->ticket.generation;
}

static unsigned int position_of(const struct backlog *backlog, const struct request *request)
{
	unsigned int i = 0;

	while (i < backlog->count && !backlog_same_page(&backlog->requests[i], request))
		i++;
	return i;
}

void backlog_add(struct backlog *backlog, const struct request *request)
{
	unsigned int replaced = position_of(backlog, request) % MAX_BACKLOG;
	struct request *place = &backlog->requests[replaced];

	if (replaced < backlog->count)
		memmove(place, place + 1, (--backlog->count - replaced) * sizeof(*place));
	backlog->requests[backlog->count++] = *request;
}

void backlog_add_guess(struct backlog *backlog, const struct request *request)
{
	if (backlog->count >= MAX_GUESSING || position_of(backlog, request) < backlog->count)
		return;
	memmove(backlog->requests + 1, backlog->requests, backlog->count++ * sizeof(*request));
	backlog->requests[0] = *request;
}

bool backlog_take(struct backlog *backlog, struct request *request)
{
	if (!backlog->count)
		return false;
	*request = backlog->requests[--backlog->count];
	return true;
}
