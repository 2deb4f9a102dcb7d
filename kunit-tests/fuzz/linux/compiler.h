/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCS_FUZZ_COMPILER_H
#define LBRCS_FUZZ_COMPILER_H

/* For __always_inline. */
#include <sys/cdefs.h>

#define likely(x)		__builtin_expect(!!(x), 1)
#define unlikely(x)		__builtin_expect(!!(x), 0)

#endif
