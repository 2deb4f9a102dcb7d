// SPDX-License-Identifier: GPL-2.0
/* Keeps account of the records: which are used, which are next, and which are stale. */

#include "walk.h"

/* Makes one of &lbrcs_walk.calls valid, for a step that needs no other. */
const struct call *lbrcs_record_decode(struct lbrcs_walk *w, unsigned int index)
{
	const u64 from = w->sample->records->from[index];
	struct call *call = &w->calls[index];

	if (index >= w->first_decoded)
		return call;
	if (likely(is_user(from)))
		lbrcs_code_call_at(w, from, call);
	else if ((from & LBRCS_MARKER) == LBRCS_MARKER)
		*call = (struct call){ .ret = from & ~(LBRCS_MARKER | LBRCS_MARKER_KIND),
				       .marker = from & LBRCS_MARKER_KIND };
	else
		*call = (struct call){ .marker = LBRCS_PADDING };
	return call;
}

/* Decodes the records from the next one on. Most walks never need to. */
static void decode(struct lbrcs_walk *w)
{
	const struct lbrcs_records *records = w->sample->records;
	unsigned int n, same;

	for (n = w->at.next; n < w->first_decoded; n++) {
		/* A recursion repeats its records, and so does a loop that leaves stale ones. */
		for (same = w->at.next; records->from[same] != records->from[n]; same++)
			;
		charge(w, (same - w->at.next) * COST_RECORD / 2);
		if (same < n)
			w->calls[n] = w->calls[same];
		else
			lbrcs_record_decode(w, n);
	}
	w->first_decoded = w->at.next;
}

/* Gives up the records before @index as stale. */
void lbrcs_records_pass(struct lbrcs_walk *w, unsigned int index)
{
	struct position *at = &w->at;

	for (; at->next < index; at->next++) {
		if (is_padding(&w->calls[at->next]))
			continue;
		at->stale |= 1U << at->next;
		w->chain->irregular = true;
	}
}

static void use_record(struct lbrcs_walk *w, unsigned int index, u64 ret)
{
	if (unlikely(index != w->at.next))
		lbrcs_records_pass(w, index);
	w->at.next = index + 1;
	append(w, ret, w->sample->records->from[index], LBRCS_FROM_LBR);
}

/* Makes &lbrcs_walk.calls valid from the next record on, which is then not padding. */
void lbrcs_records_ready(struct lbrcs_walk *w)
{
	struct position *at = &w->at;

	if (at->next < w->first_decoded)
		decode(w);
	for (; at->next < w->nr_calls && unlikely(is_padding(&w->calls[at->next])); at->next++) {
		/* The newest may be about to be used; any other has had its turn. */
		if (at->next && !at->interrupted)
			at->stale |= 1U << at->next;
	}
}

/* Whether the next record is of the call that returns to @ret. If not, the records are ready. */
bool lbrcs_next_record_names(struct lbrcs_walk *w, u64 ret)
{
	if (likely(next_record_is_short_call(w, ret)))
		return true;
	lbrcs_records_ready(w);
	return w->at.next < w->nr_calls && returns_to(&w->calls[w->at.next], ret);
}

/* Adds a return address that was found otherwise, to the credit of a record that names it. */
void lbrcs_walk_return(struct lbrcs_walk *w, u64 ret, enum lbrcs_source source)
{
	unsigned int n;

	charge(w, COST_STEP);
	if (lbrcs_next_record_names(w, ret)) {
		use_record(w, w->at.next, ret);
		return;
	}
	for (n = w->at.next; n < w->nr_calls; n++) {
		if (returns_to(&w->calls[n], ret)) {
			use_record(w, n, ret);
			return;
		}
	}
	charge(w, (n - w->at.next) * COST_RECORD);
	append(w, ret, ret - 1, source);
}

/* Moves past a return address at @slot, in a frame whose layout is not known. */
void lbrcs_walk_past(struct lbrcs_walk *w, u64 slot)
{
	struct position *at = &w->at;
	const bool linked = slot == at->bp + w->word;

	at->exact = linked;
	at->fp_run = linked ? at->fp_run + 1 : 0;
	/* A callee that had other uses for the frame pointer may have saved it there too. */
	if (linked || (slot > at->sp && (at->bp < slot || !bp_is_above(w, at->bp))))
		at->bp = lbrcs_walk_word(w, slot - w->word);
	at->sp = slot + w->word;
}

/* Adds the frame of record @index, whose return address is at @slot. */
bool lbrcs_record_take(struct lbrcs_walk *w, unsigned int index, u64 slot)
{
	const struct call *call = &w->calls[index];
	struct position *at = &w->at;
	u64 ret = call->span == 1 ? call->ret : lbrcs_walk_word(w, slot);

	/* Another thread may have changed the slot since it was found. */
	if (!returns_to(call, ret))
		return false;
	/* A frame with a link needs no size. */
	if (!at->interrupted && slot != at->bp + w->word) {
		w->crossed[index] = (struct crossing){ inside(w), at->sp, slot + w->word, ret,
						       at->exact };
		at->crossed |= 1U << index;
	}
	lbrcs_walk_past(w, slot);
	use_record(w, index, ret);
	return true;
}

/* The first record that is not on the stack in its turn, if all before it are taken on trust. */
unsigned int lbrcs_first_missing(struct lbrcs_walk *w)
{
	u64 slot = w->at.sp - w->word;
	unsigned int n;

	lbrcs_records_ready(w);
	for (n = w->at.next; n < w->nr_calls; n++) {
		if (is_padding(&w->calls[n]))
			continue;
		if (!w->calls[n].span)
			return w->calls[n].ret > slot ? w->nr_calls : n;
		slot = find_record(w, n, slot + w->word,
				   reach(w, slot - w->at.sp + LBRCS_MAX_FRAME));
		if (!slot)
			break;
	}
	return n;
}
