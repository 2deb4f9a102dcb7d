/* SPDX-License-Identifier: GPL-2.0 */
#undef __always_inline
#define __always_inline	inline
#define likely(x)	(x)
#define unlikely(x)	(x)
