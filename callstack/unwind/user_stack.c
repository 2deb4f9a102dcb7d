// SPDX-License-Identifier: GPL-2.0
/* Reads user memory for a walk, and charges the budget for it. */

#include "walk.h"

/* The cost of a search, of each window that it goes through, and of each word taken singly. */
#define COST_SEARCH	170
#define COST_WINDOW	60
#define COST_WORD	8
/* By each instruction of a memset() that does not use REP. */
#define BYTES_CLEARED	6

/* Returns how many bytes were read. */
static __always_inline unsigned int read_user(struct lbrcs_walk *w, void *to, u64 from,
					      unsigned int size, bool code)
{
	struct lbrcs_sample *sample = w->sample;
	unsigned int got = 0;

	if (likely(sample->budget > 0 && is_user(from))) {
		charge(w, LBRCS_COST_READ);
		got = (code ? sample->read_code : sample->read)(sample, to, from, size);
		if (likely(got == size))
			return size;
	}
	charge(w, LBRCS_COST_READ / 2);
	return got;
}

/* The same for code. The rest of @to is zeroed. */
unsigned int lbrcs_walk_read_code(struct lbrcs_walk *w, void *to, u64 from, unsigned int size)
{
	const unsigned int got = read_user(w, to, from, size, true);

	if (unlikely(got < size)) {
		charge(w, (size - got) / BYTES_CLEARED);
		memset((u8 *)to + got, 0, size - got);
	}
	return got;
}

static __always_inline bool load_window(struct lbrcs_walk *w, u64 base)
{
	if (likely(w->window_base == base))
		return true;
	w->window_base = read_user(w, &w->window, base, WINDOW, false) == WINDOW ? base : 1;
	return w->window_base == base;
}

/* Brings the words around @address into the window, if they can be read. */
bool lbrcs_walk_focus(struct lbrcs_walk *w, u64 address)
{
	return load_window(w, address & ~(WINDOW - 1ULL));
}

/* The word at @address, or 0 if it cannot be read. It leaves the window where it is. */
u64 lbrcs_walk_word(struct lbrcs_walk *w, u64 address)
{
	u64 word = 0;

	if (in_window(w, address) && !(address & (w->word - 1)))
		return window_word(w, address);
	return read_user(w, &word, address, w->word, false) == w->word ? word : 0;
}

/* Passes over every @stride-th word from @word on, eight at a time, if none is in the range. */
static __always_inline const u64 *skip_others(const u64 *word, const u64 *stop, u64 low, u64 span,
					      unsigned int stride)
{
#define OTHER(n) (word[(n) * stride] - low >= span)
	while (word + 7 * stride < stop && OTHER(0) && OTHER(1) && OTHER(2) && OTHER(3) &&
	       OTHER(4) && OTHER(5) && OTHER(6) && OTHER(7))
		word += 8 * stride;
#undef OTHER
	return word;
}

/* The offset of the first of those in the window's [@start, @end) that is in the range, if any. */
static __always_inline u64 find_word64(struct lbrcs_walk *w, u64 start, u64 end, u64 low, u64 span,
				       unsigned int stride)
{
	const u64 *words = w->window.words64, *first = words + start / 8;
	const u64 *stop = words + (end + 7) / 8;
	/* With a constant span, the test of a word is one comparison. */
	const u64 *word = span == 1 ? skip_others(first, stop, low, 1, stride) :
				      skip_others(first, stop, low, span, stride);

	charge(w, COST_WINDOW + (word - first) / (8 * stride) * (span == 1 ? 20 : 36));
	for (; word < stop && *word - low >= span; word += stride)
		charge(w, COST_WORD);
	return 8 * (word - words);
}

static u64 find_word32(struct lbrcs_walk *w, u64 start, u64 end, u64 low, u64 span)
{
	u64 offset = start;

	while (offset < end && w->window.words32[offset / 4] - low >= span)
		offset += 4;
	charge(w, COST_WINDOW + (offset - start) / 4 * COST_WORD);
	return offset;
}

/*
 * The first slot in [@from, @to) that holds one of the @span values from @low
 * on, or 0. @from is aligned. Large frames have pages that were never touched,
 * so one that cannot be read does not end the search.
 *
 * The 64-bit ABI puts a return address 8 bytes below a multiple of 16. Compilers
 * depart from that only for small functions, so slots from @far on are held to it.
 */
u64 lbrcs_walk_search(struct lbrcs_walk *w, u64 from, u64 far, u64 to, u64 low, u64 span)
{
	charge(w, COST_SEARCH);
	while (from < to && may_search(w)) {
		u64 base = from & ~(WINDOW - 1ULL), start = from - base, end, found;

		if (unlikely(!load_window(w, base))) {
			w->holes = true;
			from = (from | (LBRCS_PAGE_SIZE - 1)) + 1;
			continue;
		}
		end = min_t(u64, (from < far ? min(to, far) : to) - base, WINDOW);
		if (w->word == 4)
			found = find_word32(w, start, end, low, span);
		else if (from < far)
			found = find_word64(w, start, end, low, span, 1);
		else
			found = find_word64(w, start | 8, end, low, span, 2);
		if (found < end)
			return base + found;
		from = base + end;
	}
	return 0;
}

/* Takes up a stack pointer that may be on another stack than the last. */
void lbrcs_walk_move(struct lbrcs_walk *w, u64 sp)
{
	const struct lbrcs_sample *sample = w->sample;
	struct position *at = &w->at;

	at->sp = is_user(sp) ? sp & ~(w->word - 1ULL) : 0;
	at->exact = at->sp == sp;
	at->fiber_end = 0;
	if (sp >= sample->main_stack[0] && sp <= sample->main_stack[1])
		at->stack_end = sample->main_stack[1];
	else if (sample->thread_stack - sp < LBRCS_THREAD_STACK)
		at->stack_end = sample->thread_stack;
	else
		at->stack_end = 0;
}
