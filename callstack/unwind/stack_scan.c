// SPDX-License-Identifier: GPL-2.0
/* Searches a stack for a value, for as long as the sample has steps to spare. */

#include <linux/kernel.h>

#include "stack_scan.h"

#define WORDS_PER_STEP	18

/* The end of the stack within @distance of @sp. */
u64 lbrcs_scan_limit(const struct lbrcs_sample *sample, u64 sp, u64 distance)
{
	const u64 top = lbrcs_stack_top(sample, sp);

	return top && top - sp < distance ? top : sp + distance;
}

static bool load_window(struct lbrcs_scanner *scanner, u64 base)
{
	struct lbrcs_sample *sample = scanner->sample;

	if (scanner->base != base) {
		sample->text.steps--;
		scanner->base = lbrcs_is_user(base) &&
				sample->read_stack(sample, scanner->words, base,
						   LBRCS_STACK_WINDOW) == LBRCS_STACK_WINDOW ?
				base : 1;
	}
	return scanner->base == base;
}

/* The offset of the first of every @stride-th word from offset @n on that is in the range. */
static unsigned int scan_window(const struct lbrcs_scanner *scanner, unsigned int n,
				unsigned int end, unsigned int stride, u64 low, u64 span)
{
	const u64 *word = scanner->words + n / 8, *stop = scanner->words + (end + 7) / 8;

	if (scanner->sample->text.is32) {
		while (n < end && scanner->words32[n / 4] - low >= span)
			n += 4;
		return n;
	}
	/* Most searches are for one value. Four comparisons in a row halve their cost. */
	while (span == 1 && word + 3 * stride < stop && word[0] != low && word[stride] != low &&
	       word[2 * stride] != low && word[3 * stride] != low)
		word += 4 * stride;
	while (word < stop && *word - low >= span)
		word += stride;
	return 8 * (word - scanner->words);
}

/*
 * The first slot in [@from, @to) that holds one of the @span values from @low on,
 * or 0. Large frames have pages that were never touched, so one that cannot be read
 * does not end the search.
 *
 * The 64-bit ABI puts a return address 8 bytes below a multiple of 16. Compilers
 * depart from that only for small functions, so far slots are held to it.
 */
u64 lbrcs_scan(struct lbrcs_scanner *scanner, u64 from, u64 to, u64 low, u64 span)
{
	struct lbrcs_sample *sample = scanner->sample;
	const unsigned int word = lbrcs_word_size(&sample->text);
	const u64 far = word == 8 ? from + LBRCS_NEAR_FRAME : to;
	const unsigned int per_step = word * WORDS_PER_STEP * (span == 1 && word == 8 ? 2 : 1);

	from = round_down(from, word);
	while (from < to && lbrcs_spare_steps(sample) > 0) {
		const u64 base = round_down(from, LBRCS_STACK_WINDOW);
		const unsigned int end = min_t(u64, to - base, LBRCS_STACK_WINDOW);
		const unsigned int stride = from < far ? 1 : 2;
		const unsigned int start = (from - base) | (stride - 1) * 8;
		unsigned int found;

		if (unlikely(!load_window(scanner, base))) {
			scanner->holes = true;
			from = (from | (LBRCS_PAGE_SIZE - 1)) + 1;
			continue;
		}
		found = scan_window(scanner, start, end, stride, low, span);
		sample->text.steps -= 1 + (found - start) / (stride * per_step);
		if (found < end)
			return base + found;
		from = base + LBRCS_STACK_WINDOW;
	}
	return 0;
}

/*
 * Finds the next word that follows a call, from @found->sp up to @to. Sets @found's
 * @pc, @callee and @site, and moves its @sp past that word.
 */
bool lbrcs_scan_return(struct lbrcs_scanner *scanner, u64 to, struct lbrcs_frame *found)
{
	struct lbrcs_sample *sample = scanner->sample;
	u64 slot;

	while ((slot = lbrcs_scan(scanner, found->sp, to, LBRCS_PAGE_SIZE, 1ULL << 56))) {
		const unsigned int offset = slot - scanner->base;

		found->sp = slot + lbrcs_word_size(&sample->text);
		found->pc = sample->text.is32 ? scanner->words32[offset / 4] :
						scanner->words[offset / 8];
		found->site = lbrcs_site_of(sample, found->pc, &found->callee);
		if (found->site >= LBRCS_SITE_CALL)
			return true;
	}
	return false;
}

/* Whether it is sure that no return address, live or dead, lies in @frame below @end. */
bool lbrcs_no_return_below(struct lbrcs_scanner *scanner, const struct lbrcs_frame *frame, u64 end)
{
	struct lbrcs_frame found = { .sp = frame->sp };

	return !lbrcs_scan_return(scanner, end, &found) && lbrcs_spare_steps(scanner->sample) > 0;
}
