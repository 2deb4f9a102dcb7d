/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_INSPECTOR_H
#define LBRCTL_INSPECTOR_H

#include "code.h"

#define MAX_WANTED_PAGES	256

struct inspection {
	struct lbrcs_miss miss;
	struct lbrcs_ticket ticket;
};

/*
 * The body of the inspector process. It answers each struct inspection with an
 * array of struct code_page, most urgent first: the page that was missed, the
 * pages that the stack points into, and then the neighbours of the first.
 */
void inspector_run(const void *unused);

#endif
