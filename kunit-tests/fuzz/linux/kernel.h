/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCS_FUZZ_KERNEL_H
#define LBRCS_FUZZ_KERNEL_H

#include <linux/compiler.h>

#define noinline
#define S32_MAX			0x7fffffff
#define upper_32_bits(x)	((u32)((x) >> 32))
#define BIT(n)			(1UL << (n))
#define BIT_ULL(n)		(1ULL << (n))
#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#define sizeof_field(type, member)	sizeof(((type *)0)->member)
#define container_of(p, type, member)	((type *)((char *)(p) - offsetof(type, member)))
#define round_down(x, unit)	((x) & ~((unit) - 1ULL))

#define pick(a, op, b) \
	({ __auto_type x_ = (a); __auto_type y_ = (b); x_ op y_ ? x_ : y_; })
#define min(a, b)		pick(a, <, b)
#define max(a, b)		({ __auto_type u_ = (a); __auto_type v_ = (b); pick(u_, >, v_); })
#define min_t(type, a, b)	min((type)(a), (type)(b))
#define swap(a, b) \
	({ __auto_type a_ = &(a); __auto_type b_ = &(b); __auto_type t_ = *a_; \
	   *a_ = *b_; *b_ = t_; })

#endif
