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
#include <linux/string.h>
#include <linux/types.h>

struct cfi_cursor {
	const u8 *at;
	const u8 *end;
	bool failed;
};

static inline struct cfi_cursor cfi_cursor(const u8 *data, size_t size)
{
	return (struct cfi_cursor){ .at = data, .end = data + size };
}

static inline size_t cfi_left(const struct cfi_cursor *c)
{
	return c->end - c->at;
}

static inline u64 cfi_fail(struct cfi_cursor *c)
{
	c->at = c->end;
	c->failed = true;
	return 0;
}

static inline u8 cfi_byte(struct cfi_cursor *c)
{
	return likely(c->at < c->end) ? *c->at++ : cfi_fail(c);
}

/* Consumes the next byte if it equals @byte. */
static inline bool cfi_accept(struct cfi_cursor *c, u8 byte)
{
	if (c->at == c->end || *c->at != byte)
		return false;
	c->at++;
	return true;
}

/* A little-endian number. @size is a constant, at most 8. */
static __always_inline u64 cfi_fixed(struct cfi_cursor *c, size_t size)
{
	u64 value = 0;

	if (unlikely(cfi_left(c) < size))
		return cfi_fail(c);
	memcpy(&value, c->at, size);
	c->at += size;
	return value;
}

/* A LEB128 number of at most ten bytes. A signed one is returned in two's complement. */
static __always_inline u64 cfi_leb(struct cfi_cursor *c, bool is_signed)
{
	unsigned int shift = 0;
	u64 value = 0;
	u8 byte;

	if (likely(!is_signed && c->at < c->end && *c->at < 0x80))
		return *c->at++;

	do {
		if (unlikely(shift >= 64 || c->at == c->end))
			return cfi_fail(c);
		byte = *c->at++;
		value |= (u64)(byte & 0x7f) << shift;
		shift += 7;
	} while (byte & 0x80);

	if (is_signed && (byte & 0x40) && shift < 64)
		value |= ~0ULL << shift;
	return value;
}

static __always_inline u64 cfi_uleb(struct cfi_cursor *c)
{
	return cfi_leb(c, false);
}

static __always_inline u64 cfi_sleb(struct cfi_cursor *c)
{
	return cfi_leb(c, true);
}

/* Consumes @size bytes, and returns a cursor over them. */
static inline struct cfi_cursor cfi_take(struct cfi_cursor *c, u64 size)
{
	struct cfi_cursor part = *c;

	if (unlikely(size > cfi_left(c))) {
		cfi_fail(c);
		return *c;
	}
	c->at += size;
	part.end = c->at;
	return part;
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
