/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCS_FUZZ_SORT_H
#define LBRCS_FUZZ_SORT_H

/* qsort_r() needs _GNU_SOURCE. */
#include <stdlib.h>

static inline void sort_r(void *base, size_t nr, size_t size,
			  int (*compare)(const void *, const void *, const void *), void *swap,
			  const void *priv)
{
	(void)swap;
	qsort_r(base, nr, size, (__compar_d_fn_t)compare, (void *)priv);
}

#endif
