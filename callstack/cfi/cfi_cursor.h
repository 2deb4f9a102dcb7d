/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Reads DWARF's numbers from a buffer. Every read of CFI is checked against a cursor.
 *
 * A read that does not fit gives 0, marks the cursor as failed and moves it to
 * the end. Callers may therefore make several reads and check once.
 */
#ifndef LBRCS_CFI_CURSOR_H
#define LBRCS_CFI_CURSOR_H

#include <linux/compiler.h>
#include <linux/types.h>

/* The bytes of @data from offset @at up to @end are left to read. */
struct cfi_cursor {
	const u8 *data;
	u32 at, end;
	bool failed;
};

/* A little-endian number of 2, 4 or 8 bytes. With a constant @size, compilers make it one load. */
static __always_inline u64 cfi_load(const u8 *p, unsigned int size)
{
	if (size < 4)
		return p[0] | p[1] << 8;
	if (size < 8)
		return p[0] | p[1] << 8 | p[2] << 16 | (u32)p[3] << 24;
	return p[0] | p[1] << 8 | p[2] << 16 | (u64)p[3] << 24 | (u64)p[4] << 32 |
	       (u64)p[5] << 40 | (u64)p[6] << 48 | (u64)p[7] << 56;
}

/* Field by field, which the prover follows better than a copy of the whole. */
static inline void cfi_point(struct cfi_cursor *c, const u8 *data, u32 at, u32 end)
{
	c->data = data;
	c->at = at;
	c->end = end;
	c->failed = false;
}

static inline u32 cfi_left(const struct cfi_cursor *c)
{
	return c->end - c->at;
}

static inline u64 cfi_fail(struct cfi_cursor *c)
{
	c->at = c->end;
	c->failed = true;
	return 0;
}

static __always_inline u8 cfi_byte(struct cfi_cursor *c)
{
	return likely(c->at < c->end) ? c->data[c->at++] : cfi_fail(c);
}

/* Consumes the next byte if it equals @byte. */
static inline bool cfi_accept(struct cfi_cursor *c, u8 byte)
{
	if (c->at == c->end || c->data[c->at] != byte)
		return false;
	c->at++;
	return true;
}

/* As cfi_load(). */
static __always_inline u64 cfi_fixed(struct cfi_cursor *c, unsigned int size)
{
	const u32 at = c->at;

	if (unlikely(cfi_left(c) < size))
		return cfi_fail(c);
	c->at += size;
	return cfi_load(c->data + at, size);
}

/* A LEB128 number of at most ten bytes. A signed one is returned in two's complement. */
static inline u64 cfi_leb(struct cfi_cursor *c, bool is_signed)
{
	unsigned int shift = 0;
	u64 value = 0;
	u8 byte = 0x80;

	/*@ READING(c) LOOP(70 - shift, c->at, c->failed, shift, value, byte) */
	for (; byte & 0x80; shift += 7) {
		if (unlikely(shift >= 64 || c->at == c->end))
			return cfi_fail(c);
		byte = c->data[c->at++];
		value |= (u64)(byte & 0x7f) << shift;
	}
	if (is_signed && (byte & 0x40) && shift < 64)
		value |= ~0ULL << shift;
	return value;
}

static __always_inline u64 cfi_uleb(struct cfi_cursor *c)
{
	if (likely(c->at < c->end && c->data[c->at] < 0x80))
		return c->data[c->at++];
	return cfi_leb(c, false);
}

static __always_inline u64 cfi_sleb(struct cfi_cursor *c)
{
	return cfi_leb(c, true);
}

static __always_inline void cfi_skip(struct cfi_cursor *c, u64 size)
{
	if (unlikely(size > cfi_left(c)))
		cfi_fail(c);
	else
		c->at += size;
}

/* Consumes @size bytes, and returns a cursor over them. */
static __always_inline struct cfi_cursor cfi_take(struct cfi_cursor *c, u64 size)
{
	const u32 at = c->at;

	cfi_skip(c, size);
	return (struct cfi_cursor){ c->data, c->failed ? c->at : at, c->at, c->failed };
}

/* The same for a block that starts with its length. */
static __always_inline struct cfi_cursor cfi_block(struct cfi_cursor *c)
{
	return cfi_take(c, cfi_uleb(c));
}

/* Numbers are computed in u64, where overflow is defined, and checked before they are narrowed. */
static inline bool cfi_fits_s32(u64 value)
{
	return value + (1ULL << 31) < (1ULL << 32);
}

#endif /* LBRCS_CFI_CURSOR_H */
