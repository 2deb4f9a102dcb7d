/* SPDX-License-Identifier: GPL-2.0 */
/* Reads the current task's memory for a sample. */
#ifndef LBRCS_USER_MEMORY_H
#define LBRCS_USER_MEMORY_H

#include "tables/lookup.h"

/* No user address is near it. */
#define LBRCS_NO_PAGE	BIT_ULL(63)

/**
 * struct lbrcs_view - the current task, as one sample sees it
 * @lookup: the walker's input, and the source of its mappings and rules
 * @page: the last page that was found to be ordinary memory, or %LBRCS_NO_PAGE
 * @anon_code: the last two pages that were found to be anonymous code, or 1
 * @missing: the last page of code that was found not to be mapped, or 1
 * @hidden: the last page that was found to be hidden by NUMA balancing, or 1
 * @swapped: a page of the stack was found to be in swap
 */
struct lbrcs_view {
	struct lbrcs_lookup lookup;
	u64 page, anon_code[2], missing, hidden;
	bool swapped;
};

static inline struct lbrcs_view *lbrcs_view_of(struct lbrcs_sample *sample)
{
	return container_of(sample, struct lbrcs_view, lookup.sample);
}

/* As those of &struct lbrcs_sample. Any context, with preemption and page faults off. */
enum lbrcs_code lbrcs_code_at(struct lbrcs_sample *sample, u64 address);
unsigned int lbrcs_read_stack(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size);
unsigned int lbrcs_read_code(struct lbrcs_text *text, void *to, u64 from, unsigned int size);

#endif /* LBRCS_USER_MEMORY_H */
