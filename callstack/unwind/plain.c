// SPDX-License-Identifier: GPL-2.0
/*
 * The common case, made quick: small 64-bit frames in which nothing but the
 * record's return address looks like code nearby. Anything else is left to
 * lbr_match.c, which would come to the same result for these.
 */

#include "walk.h"

#define USUAL_CALL	5
#define COST_PLAIN_FRAME	60

/* The first word from @half on whose upper half is @upper. The window ends with one. */
static __always_inline const u32 *next_neighbour(const u32 *half, u32 upper)
{
	for (;; half += 8) {
		if (half[1] == upper)
			return half;
		if (half[3] == upper)
			return half + 2;
		if (half[5] == upper)
			return half + 4;
		if (half[7] == upper)
			return half + 6;
	}
}

enum word_kind { WORD_OTHER, WORD_RETURN, WORD_SUSPECT };

/* What a word that is near the call at @from is, where only the instruction can tell. */
static enum word_kind classify(struct lbrcs_walk *w, u64 word, u64 from, u64 pc, struct call *call)
{
	if (!call->ret)
		lbrcs_code_call_at(w, from, call);
	if (call->span != 1)
		return WORD_SUSPECT;
	if (word == call->ret)
		return WORD_RETURN;
	return call->entry && word - call->entry < own_code(call, pc) ? WORD_SUSPECT : WORD_OTHER;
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

/* Goes on from @half, which is no plain hit. Returns the return address's word, or NULL. */
static noinline const u32 *look_closer(struct lbrcs_walk *w, const u32 *half, u64 sp, u64 from,
				       u64 pc)
{
	const u32 *const window = w->window.words32;
	struct call call = {};

	for (;; half = next_neighbour(half, upper_32_bits(from))) {
		u64 slot = w->window_base + 4 * (half - window), word = *(const u64 *)half;

		charge(w, COST_PLAIN_FRAME / 2);
		if (slot - sp > NEAR_FRAME || !may_search(w))
			return NULL;
		if (half == window + WINDOW / 4) {
			if (!lbrcs_walk_focus(w, slot))
				return NULL;
			half = window;
			continue;
		}
		if (word == from + USUAL_CALL && slot != sp && !call.ret)
			return half;
		if (is_near(word, from, SAME_BINARY)) {
			enum word_kind kind = classify(w, word, from, pc, &call);

			if (kind != WORD_OTHER)
				return kind == WORD_RETURN ? half : NULL;
		}
		half += 2;
	}
}

/* Adds as many frames as are plain. Returns false if the first is not. */
bool lbrcs_take_plain_frames(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	const unsigned int nr = min(w->nr_calls - at->next, w->chain->max - at->nr);
	const u64 *const first = &w->sample->records->from[at->next];
	const u64 stack_end = at->stack_end ?: at->sp + 8 * LBRCS_MAX_FRAME;
	u64 *const ips = &w->chain->ips[at->nr - 1];
	u32 *const window = w->window.words32;
	const u64 first_sp = at->sp;
	u64 sp = at->sp, bp = at->bp;
	unsigned int n, fp_run = at->fp_run;
	const u32 *half;

	if (w->careful || w->word != 8 || !nr || !may_search(w) || !lbrcs_walk_focus(w, sp))
		return false;
	half = window + (sp - w->window_base) / 4;

	for (n = 0; n < nr; n++) {
		const u64 from = first[n];
		const u32 *start = half;
		u64 slot, saved;

		if (unlikely(!is_user(from)))
			break;
		window[WINDOW / 4 + 1] = upper_32_bits(from);
		half = next_neighbour(half, upper_32_bits(from));
		/* What was pushed last may be from a call that does nothing else. */
		if (likely(*half == (u32)(from + USUAL_CALL) && half != start &&
			   half != window + WINDOW / 4)) {
			slot = sp + 4 * (half - start);
			saved = *(const u64 *)(half - 2);
		} else {
			half = look_closer(w, half, sp, from, ips[n]);
			if (!half)
				break;
			slot = w->window_base + 4 * (half - window);
			if (slot == sp)
				saved = bp;
			else if (half > window)
				saved = *(const u64 *)(half - 2);
			else
				saved = lbrcs_walk_word(w, slot - 8);
		}
		if (unlikely(slot >= stack_end))
			break;

		ips[n + 1] = *(const u64 *)half;
		if (likely(bp < sp || bp >= stack_end)) {
			bp = saved;
			fp_run = 0;
		} else if (bp + 8 == slot) {
			bp = saved;
			fp_run++;
		} else if (!link_interferes(w, sp, bp)) {
			bp = bp < slot ? saved : bp;
			fp_run = 0;
		} else {
			break;
		}
		sp = slot + 8;
		half += 2;
	}
	if (!n)
		return false;

	if (w->chain->sites)
		memcpy(&w->chain->sites[at->nr], first, n * sizeof(*first));
	charge(w, n * COST_PLAIN_FRAME + (sp - first_sp) / 2);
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
