/* SPDX-License-Identifier: GPL-2.0 */
/* Builds the chain of a sample. Documentation/design.rst tells how, in a page. */
#ifndef LBRCS_WALKER_H
#define LBRCS_WALKER_H

#include "sources.h"

void lbrcs_walk(struct lbrcs_sample *sample, struct lbrcs_sources *sources,
		struct lbrcs_chain *chain);

#endif /* LBRCS_WALKER_H */
