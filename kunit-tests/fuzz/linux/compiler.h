/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCS_FUZZ_COMPILER_H
#define LBRCS_FUZZ_COMPILER_H

/* For __always_inline. */
#include <sys/cdefs.h>

#define likely(x)		__builtin_expect(!!(x), 1)
#define unlikely(x)		__builtin_expect(!!(x), 0)
#define __aligned(n)		__attribute__((aligned(n)))
#define __force
#define __user
#define barrier()		__atomic_signal_fence(__ATOMIC_SEQ_CST)
#define OPTIMIZER_HIDE_VAR(x)	asm("" : "+r" (x))
#define WRITE_ONCE(x, value)	__atomic_store_n(&(x), value, __ATOMIC_RELAXED)

#endif
