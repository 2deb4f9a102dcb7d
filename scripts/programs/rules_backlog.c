// SPDX-License-Identifier: GPL-2.0
/*
 * Fills a parser's backlog, and prints it in the order of service. An argument is
 * "need" or "guess", and then "=SPACE,GENERATION,ADDRESS,TID".
 */
#include <err.h>
#include <stdio.h>

#include "../../tools/backlog.c"

int main(int argc, char **argv)
{
	static struct backlog backlog;
	struct request request = { };
	struct lbrcs_ticket *ticket = &request.ticket;
	char kind[6];

	for (int n = 1; n < argc; n++) {
		if (sscanf(argv[n], "%5[a-z]=%llu,%llu,%llu,%d", kind, &ticket->space,
			   &ticket->generation, &request.address, &ticket->tid) != 5)
			errx(2, "cannot read %s", argv[n]);
		if (!strcmp(kind, "guess"))
			backlog_add_guess(&backlog, &request);
		else
			backlog_add(&backlog, &request);
	}
	while (backlog_take(&backlog, &request))
		printf("%llu,%llu,%llu,%d\n", ticket->space, ticket->generation, request.address,
		       ticket->tid);
	return 0;
}
