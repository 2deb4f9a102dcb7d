/* SPDX-License-Identifier: GPL-2.0 */
#define hash_32(value, bits)	((u32)(value) * 0x61c88647U >> (32 - (bits)))
