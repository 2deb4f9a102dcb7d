/* SPDX-License-Identifier: GPL-2.0 */
#include <linux/compiler.h>

#define BIT(n)				(1UL << (n))
#define min(a, b)			((a) < (b) ? (a) : (b))
#define min_t(type, a, b)		min((type)(a), (type)(b))
#define sizeof_field(type, member)	sizeof(((type *)0)->member)
