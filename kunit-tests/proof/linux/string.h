/* SPDX-License-Identifier: GPL-2.0 */
/* The prover has no casts between pointers, so this takes bytes. */
#include <linux/types.h>

/*@ requires INPUT(a, size) && INPUT(b, size); PURE; */
int memcmp(const u8 *a, const u8 *b, size_t size);
