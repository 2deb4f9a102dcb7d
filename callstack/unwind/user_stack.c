// SPDX-License-Identifier: GPL-2.0
/* Reads user memory for a walk, and charges the budget for it. */

#include "walk.h"

/* A thread's stack may be larger. It then counts as a foreign one, which only costs work. */
#define THREAD_STACK	(16 << 20)

/* Returns how many bytes were read. The rest of @to is zeroed. */
unsigned int lbrcs_walk_read(struct lbrcs_walk *w, void *to, u64 from, unsigned int size)
{
	unsigned int got = 0;

	if (likely(w->budget > 0 && is_user(from))) {
		w->budget -= LBRCS_COST_READ;
		got = w->sample->read(w->sample, to, from, size);
		if (likely(got == size))
			return size;
		w->budget -= LBRCS_COST_FAULT;
	}
	memset((u8 *)to + got, 0, size - got);
	return got;
}

static __always_inline bool load_window(struct lbrcs_walk *w, u64 base)
{
	if (likely(w->window_base == base))
		return true;
	w->window_base = lbrcs_walk_read(w, &w->window, base, WINDOW) == WINDOW ? base : 1;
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
	u64 offset = address - w->window_base, word = 0;

	if (offset < WINDOW && !((address | w->window_base) & (w->word - 1)))
		return w->word == 8 ? w->window.words64[offset / 8] : w->window.words32[offset / 4];
	return lbrcs_walk_read(w, &word, address, w->word) == w->word ? word : 0;
}

/* The offset of the first word in the window's [@start, @end) that is in the range, or @end. */
static __always_inline u64 find_in_window(const struct lbrcs_walk *w, u64 start, u64 end, u64 low,
					  u64 span)
{
	const u8 *base = (const u8 *)&w->window, *word = base + start, *stop = base + end;

	if (w->word == 8) {
		while (word < stop && *(const u64 *)word - low >= span)
			word += 8;
	} else {
		while (word < stop && *(const u32 *)word - low >= span)
			word += 4;
	}
	return word - base;
}

/*
 * The first slot in [@from, @to) that holds one of the @span values from @low
 * on, or 0. @from is aligned. Large frames have pages that were never touched,
 * so one that cannot be read does not end the search.
 */
u64 lbrcs_walk_find(struct lbrcs_walk *w, u64 from, u64 to, u64 low, u64 span)
{
	while (from < to && may_search(w)) {
		u64 base = from & ~(WINDOW - 1ULL), start = from - base, end, found;

		if (unlikely(!load_window(w, base))) {
			w->holes = true;
			w->budget--;
			from = (from | (LBRCS_PAGE_SIZE - 1)) + 1;
			continue;
		}
		end = min_t(u64, to - base, WINDOW);
		found = find_in_window(w, start, end, low, span);
		w->budget -= ((found - start) >> (w->word == 8 ? 3 : 2)) + 1;
		if (found < end)
			return base + found;
		from = base + WINDOW;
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
	if (sp >= sample->main_stack[0] && sp <= sample->main_stack[1])
		at->stack_end = sample->main_stack[1];
	else if (sample->thread_stack - sp < THREAD_STACK)
		at->stack_end = sample->thread_stack;
	else
		at->stack_end = 0;
}
