// SPDX-License-Identifier: GPL-2.0
/* Turns misses, one at a time, into the pages that the module does not have yet. */
#include <syslog.h>

#include "child.h"
#include "clock.h"
#include "device.h"
#include "given.h"
#include "inspector.h"
#include "misses.h"
#include "supply.h"

#define INSPECTOR_LIMIT_MS	5000
/* A miss this soon after its page was supplied has crossed with the answer. */
#define CROSSING_MS		100
#define REMEMBERED_STALLS	64

static struct {
	int device;
	struct child inspector;
	struct inspection current;
	/* When the inspector was given @current, or 0 if it has answered. */
	__u64 asked_at;
	struct code_page pages[MAX_WANTED_PAGES];
	/* It forgets on a collision, which costs only repeated work. */
	__u64 stalled_spaces[REMEMBERED_STALLS];
} *misses;

void misses_init(int device)
{
	misses = child_hidden_memory(sizeof(*misses));
	misses->device = device;
}

static __u64 *stall_of(const struct lbrcs_ticket *ticket)
{
	return &misses->stalled_spaces[ticket->space % REMEMBERED_STALLS];
}

static bool ask_inspector(void)
{
	struct child *inspector = &misses->inspector;

	if (!inspector->running && !child_start(inspector, "lbrctl-inspect", inspector_run, NULL))
		return false;
	if (child_send(inspector, &misses->current, sizeof(misses->current)))
		return true;
	child_stop(inspector);
	return false;
}

static void take_miss(void)
{
	struct lbrcs_ticket *ticket = &misses->current.ticket;
	__u64 page, when;

	if (!device_next_miss(&misses->current.miss, ticket))
		return;
	page = PAGE_OF(misses->current.miss.address);
	when = given_at(ticket, page);
	if (when && clock_ms() - when < CROSSING_MS)
		return;

	if (*stall_of(ticket) == ~ticket->space)
		device_answer_none(ticket, page);
	else if (ask_inspector())
		misses->asked_at = clock_ms();
}

static void take_findings(void)
{
	size_t size = child_receive(&misses->inspector, misses->pages, sizeof(misses->pages));
	const struct lbrcs_ticket *ticket = &misses->current.ticket;

	misses->asked_at = 0;
	if (!size)
		child_stop(&misses->inspector);

	for (size_t i = 0; i < size / sizeof(*misses->pages); i++) {
		const struct code_page *page = &misses->pages[i];

		/* The first was missed, so the module lacks it whatever we remember. */
		if (!i || !given_at(ticket, page->address))
			supply_page(ticket, page);
	}
}

static void abandon_process(void)
{
	const struct lbrcs_ticket *ticket = &misses->current.ticket;

	syslog(LOG_WARNING, "no more rules for the process of thread %d: reading it took too long",
	       ticket->tid);
	/* Inverted, so that an empty place names no space. */
	*stall_of(ticket) = ~ticket->space;
	child_stop(&misses->inspector);
	misses->asked_at = 0;
}

bool misses_prepare_poll(struct pollfd *wait)
{
	*wait = (struct pollfd){
		.fd = misses->asked_at ? misses->inspector.socket : misses->device,
		.events = POLLIN,
	};
	return misses->asked_at;
}

void misses_after_poll(const struct pollfd *wait)
{
	if (!misses->asked_at) {
		if (wait->revents)
			take_miss();
	} else if (wait->revents) {
		take_findings();
	} else if (clock_ms() - misses->asked_at >= INSPECTOR_LIMIT_MS) {
		abandon_process();
	}
}
