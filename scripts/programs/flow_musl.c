// SPDX-License-Identifier: GPL-2.0
/* A callback from musl, which is built without CFI. flow_depth.h puts it in a stack. */
#include "flow_depth.h"

static FRAME int compare(const void *key, const void *element)
{
	burn(100);
	inward();
	return *(const long *)key - *(const long *)element;
}

static FRAME void searcher(long size)
{
	keep(bsearch(&size, &size, 1, sizeof(size), compare));
}

DEFINE_SCENARIO(musl, searcher)

DEFINE_MAIN(SCENARIO(musl))
