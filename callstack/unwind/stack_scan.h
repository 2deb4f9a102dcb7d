/* SPDX-License-Identifier: GPL-2.0 */
/* Searches a stack for a value. */
#ifndef LBRCS_STACK_SCAN_H
#define LBRCS_STACK_SCAN_H

#include "frame.h"

/* Most frames are smaller. A slot farther away may be on another fiber's stack. */
#define LBRCS_NEAR_FRAME	2048
/* The stack is copied in aligned pieces of this size, so that none spans two pages. */
#define LBRCS_STACK_WINDOW	1024

/**
 * struct lbrcs_scanner - a piece of one sample's stack
 * @sample: whose
 * @base: the address of @words, or 1
 * @holes: a search has passed over stack that could not be read
 * @words: the piece
 * @words32: the same, for 32-bit code
 */
struct lbrcs_scanner {
	struct lbrcs_sample *sample;
	u64 base;
	bool holes;
	union {
		u64 words[LBRCS_STACK_WINDOW / 8];
		u32 words32[LBRCS_STACK_WINDOW / 4];
	};
};

/* All: any context in which the sample's functions may be called. */
u64 lbrcs_scan_limit(const struct lbrcs_sample *sample, u64 sp, u64 distance);
u64 lbrcs_scan(struct lbrcs_scanner *scanner, u64 from, u64 to, u64 low, u64 span);
bool lbrcs_scan_return(struct lbrcs_scanner *scanner, u64 to, struct lbrcs_frame *found);
bool lbrcs_no_return_below(struct lbrcs_scanner *scanner, const struct lbrcs_frame *frame, u64 end);

#endif /* LBRCS_STACK_SCAN_H */
