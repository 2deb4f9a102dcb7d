/* SPDX-License-Identifier: GPL-2.0 */
/* The calls around a non-local exit. The includer defines leave(), which makes one. */
#ifndef SELFTESTS_FLOW_EXITS_H
#define SELFTESTS_FLOW_EXITS_H

#include "flow.h"

static void leave(void);

DEFINE_PATH_WITH(doomed, leave())
DEFINE_PATH(after)

/* Its frame covers those of doomed_outer() and its callees, and leaves them as they were. */
static FRAME void after_hollow(long rounds)
{
	char unused[1024];

	keep(unused);
	burn(250 * rounds);
	after_outer(rounds);
	burn(100 * rounds);
}

#endif
