/* SPDX-License-Identifier: GPL-2.0 */
/* Finds the caller of a frame that the walker's inner loop cannot take. */
#ifndef LBRCS_SOURCES_H
#define LBRCS_SOURCES_H

#include "query.h"

/* Scratch space for one sample, from lbrcs_sources_begin() on. It belongs to sources.c. */
struct lbrcs_sources {
	struct lbrcs_findings found;
	struct lbrcs_scanner scanner;
	struct lbrcs_matcher matcher;
	struct lbrcs_reader reader;
};

/* Both: any context in which the sample's functions may be called. */
void lbrcs_sources_begin(struct lbrcs_sources *sources, struct lbrcs_sample *sample,
			 const struct lbrcs_chain *chain);
unsigned int lbrcs_find_caller(struct lbrcs_sources *sources, const struct lbrcs_frame *frame,
			       const struct lbrcs_region *region, struct lbrcs_frame *caller);

#endif /* LBRCS_SOURCES_H */
