/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCS_FUZZ_SORT_H
#define LBRCS_FUZZ_SORT_H

/* qsort_r() needs _GNU_SOURCE. */
#include <stdlib.h>

#define sort_r(base, nr, size, compare, swap, priv) \
	qsort_r(base, nr, size, (__compar_d_fn_t)(compare), priv)

#endif
