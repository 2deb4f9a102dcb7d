/* SPDX-License-Identifier: GPL-2.0 */
/* A task's machine code, and the count that bounds one sample's work on it. */
#ifndef LBRCS_TEXT_H
#define LBRCS_TEXT_H

#include <linux/types.h>

/**
 * struct lbrcs_text - where machine code comes from
 * @read: copies from executable memory, and returns how many bytes it could
 * @is32: the code is 32-bit
 * @steps: how many are left. A step is the decoding of one instruction.
 *
 * The bytes are the user's: they may be anything, and change between two reads.
 */
struct lbrcs_text {
	unsigned int (*read)(struct lbrcs_text *text, void *to, u64 from, unsigned int size);
	bool is32;
	int steps;
};

static inline unsigned int lbrcs_word_size(const struct lbrcs_text *text)
{
	return text->is32 ? 4 : 8;
}

/* @address plus @offset, as the CPU adds them. */
static inline u64 lbrcs_relative(const struct lbrcs_text *text, u64 address, s32 offset)
{
	return text->is32 ? (u32)(address + offset) : address + offset;
}

#endif /* LBRCS_TEXT_H */
