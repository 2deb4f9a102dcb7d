/* SPDX-License-Identifier: GPL-2.0 */
/* builder.c has the rest. */
#define u64_to_user_ptr(address)	((void *)(address))
