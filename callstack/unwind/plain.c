// SPDX-License-Identifier: GPL-2.0
/*
 * The common case of lbr_match.c, made quick: small 64-bit frames whose records
 * are taken on trust, and which no frame pointer has a say in.
 */

#include "walk.h"

#define USUAL_CALL		5
/* Two calls in a row seldom add up to one of these, so the code is not read for them. */
#define USUAL_LENGTHS		(BIT(2) | BIT(3) | BIT(USUAL_CALL) | BIT(6))
/* A search that has come this far is not taken into another window. */
#define PLAIN_FRAME		512
/* A walk that has spent this much has met large frames, which would be searched twice. */
#define MAX_SPENT		15000
#define COST_PLAIN_FRAME	70

/* The first word from @word on that may follow a short call at @from. The window ends with one. */
static __always_inline const u64 *next_candidate(const u64 *word, u64 from)
{
	for (;; word += 4) {
		if (lbrcs_is_short_call(from, word[0]))
			return word;
		if (lbrcs_is_short_call(from, word[1]))
			return word + 1;
		if (lbrcs_is_short_call(from, word[2]))
			return word + 2;
		if (lbrcs_is_short_call(from, word[3]))
			return word + 3;
	}
}

/* The slot near @sp that holds the return address of the call at @from, or 0. */
static __always_inline u64 find_slot(struct lbrcs_walk *w, u64 sp, u64 from)
{
	u64 *const window = w->window.words64, slot = sp;
	const u64 *word;
	struct call call;

	for (;;) {
		if (unlikely(!in_window(w, slot)) &&
		    (slot - sp > PLAIN_FRAME || !lbrcs_walk_focus(w, slot)))
			return 0;
		window[WINDOW / 8] = from + USUAL_CALL;
		word = next_candidate(window + (slot - w->window_base) / 8, from);
		charge(w, (w->window_base + 8 * (word - window) - slot) * 5 / 8);
		slot = w->window_base + 8 * (word - window);
		if (likely(word < window + WINDOW / 8))
			break;
	}
	/* What was pushed last may be from a call that does nothing else. */
	if (likely(USUAL_LENGTHS & BIT(*word - from) && slot != sp))
		return slot;
	lbrcs_code_call_at(w, from, &call);
	return call.span == 1 && call.ret == *word ? slot : 0;
}

/* Whether the frame pointer may lead to a return address. */
static bool link_interferes(struct lbrcs_walk *w, u64 sp, u64 bp)
{
	struct fp_frame *link;

	w->at.sp = sp;
	w->at.bp = bp;
	link = lbrcs_link_load(w);
	if (!link)
		return false;
	lbrcs_link_decode(w, link);
	return link->site != SITE_OTHER || link->next > link->bp;
}

/* Adds as many frames as are plain. Returns false if the first is not. */
bool lbrcs_take_plain_frames(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	const unsigned int nr = min(w->nr_calls - at->next, w->chain->max - at->nr);
	const u64 *const first = &w->sample->records->from[at->next];
	const u64 stack_end = at->stack_end ?: at->sp + 8 * LBRCS_MAX_FRAME;
	u64 *const ips = &w->chain->ips[at->nr - 1];
	u64 sp = at->sp, bp = at->bp;
	unsigned int n, fp_run = at->fp_run;

	if (w->careful || w->word != 8 || w->sample->budget < LBRCS_BUDGET - MAX_SPENT)
		return false;

	for (n = 0; n < nr && may_search(w); n++) {
		const u64 slot = is_user(first[n]) ? find_slot(w, sp, first[n]) : 0;
		const u64 *word = w->window.words64 + slot % WINDOW / 8;
		u64 saved = bp;

		charge(w, COST_PLAIN_FRAME);
		if (unlikely(!slot || slot >= stack_end))
			break;
		ips[n + 1] = *word;
		if (slot != sp)
			saved = likely(slot != w->window_base) ? word[-1] :
								  lbrcs_walk_word(w, slot - 8);
		if (likely(bp < sp || bp >= stack_end)) {
			bp = saved;
			fp_run = 0;
		} else if (bp + 8 == slot) {
			if (unlikely(!n && is_at_edge(w)))
				break;
			bp = saved;
			fp_run++;
		} else if (!link_interferes(w, sp, bp)) {
			bp = bp < slot ? saved : bp;
			fp_run = 0;
		} else {
			break;
		}
		sp = slot + 8;
	}
	if (!n)
		return false;

	if (w->chain->sites)
		memcpy(&w->chain->sites[at->nr], first, n * sizeof(*first));
	at->pc = ips[n];
	at->sp = sp;
	at->bp = bp;
	at->fp_run = fp_run;
	at->exact = fp_run;
	at->interrupted = false;
	at->next += n;
	at->nr += n;
	at->nr_confirmed = at->nr;
	at->frames[LBRCS_FROM_LBR] += n;
	return true;
}
