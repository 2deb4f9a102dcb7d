/* SPDX-License-Identifier: GPL-2.0 */
/* This folder has the little of the kernel's headers that the pure code and its tests use. */
#ifndef LBRCS_FUZZ_TYPES_H
#define LBRCS_FUZZ_TYPES_H

#include_next <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

#define u8	__u8
#define u16	__u16
#define u32	__u32
#define u64	__u64
#define s8	__s8
#define s16	__s16
#define s32	__s32
#define s64	__s64

#endif
