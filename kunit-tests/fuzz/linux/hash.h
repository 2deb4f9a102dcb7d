/* SPDX-License-Identifier: GPL-2.0 */
#define hash_32(value, bits)	((u32)(value) * 0x61c88647U >> (32 - (bits)))
#define hash_64(value, bits)	((u32)((value) * 0x61c8864680b583ebULL >> (64 - (bits))))
