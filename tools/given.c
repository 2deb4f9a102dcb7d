// SPDX-License-Identifier: GPL-2.0
/* Remembers which pages the module has. It forgets on a collision, which only repeats work. */
#include "child.h"
#include "clock.h"
#include "given.h"

#define PLACES	16381

static struct given_page {
	__u64 space, generation, address;
	__u64 when;
} *given;

void given_init(void)
{
	given = child_hidden_memory(PLACES * sizeof(*given));
}

static struct given_page *place_of(const struct lbrcs_ticket *ticket, __u64 page)
{
	return &given[(ticket->space * 4099 + page / LBRCS_PAGE_SIZE) % PLACES];
}

void given_note(const struct lbrcs_ticket *ticket, __u64 page)
{
	*place_of(ticket, page) = (struct given_page){
		ticket->space, ticket->generation, page, clock_ms()
	};
}

__u64 given_at(const struct lbrcs_ticket *ticket, __u64 page)
{
	const struct given_page *known = place_of(ticket, page);

	if (known->space != ticket->space || known->generation != ticket->generation ||
	    known->address != page)
		return 0;
	return known->when;
}
