// SPDX-License-Identifier: GPL-2.0
/* Tries a rule on a frame, asks the witnesses, and keeps the result in the cache. */

#include <linux/kernel.h>

#include "frame_pointer.h"
#include "query.h"
#include "search.h"

#define EMPTY_ENTRY(key, address) \
	((struct lbrcs_cached){ key, address, LBRCS_EMPTY_RULE, LBRCS_NO_FUNCTION })

/* Sets @entry from the cache, or else to an empty one. Returns true for the former. */
bool lbrcs_query_recall(const struct lbrcs_query *q, struct lbrcs_cached *entry, u64 key,
			u64 address)
{
	const struct lbrcs_cached *cached = q->sample->cache ?
					    lbrcs_cache_find(q->sample->cache, key, address) : NULL;

	*entry = cached ? *cached : EMPTY_ENTRY(key, address);
	return cached;
}

/* Sets @q->own, unless it is set. Generated code may be replaced without a system call. */
void lbrcs_query_recall_own(struct lbrcs_query *q)
{
	if (!q->own.address && lbrcs_query_recall(q, &q->own, q->sample->own_key, q->pc) &&
	    q->own.flags & LBRCS_CACHED_VOLATILE &&
	    q->own.checksum != lbrcs_checksum(q->sample, &q->own))
		q->own = EMPTY_ENTRY(q->own.key, q->pc);
}

void lbrcs_query_put(struct lbrcs_query *q, struct lbrcs_cached *entry)
{
	struct lbrcs_sample *sample = q->sample;

	/* Registers that may be outdated bear nothing out. */
	if (sample->owns_cache && !sample->outdated) {
		sample->text.steps -= 2;
		lbrcs_cache_put(sample->cache, entry, lbrcs_word_size(&sample->text));
	}
}

/* The same for the frame's own entry or its table's, with more @flags. */
void lbrcs_query_remember(struct lbrcs_query *q, struct lbrcs_cached *entry, unsigned int flags)
{
	const enum lbrcs_code code = entry == &q->own ? q->sample->code_at(q->sample, q->pc) :
							LBRCS_CODE_FILE;

	entry->flags |= flags | (lbrcs_after_call(q->frame) && q->frame->site <= LBRCS_SITE_CALL ?
				 LBRCS_CACHED_RETURN : 0);
	/* A program may jump to any address, and the inner loop reads an entry's unchecked. */
	if (code == LBRCS_CODE_NONE)
		return;
	if (code != LBRCS_CODE_FILE) {
		entry->flags |= LBRCS_CACHED_VOLATILE;
		entry->checksum = lbrcs_checksum(q->sample, &q->own);
	}
	lbrcs_query_put(q, entry);
}

/* Makes @rule the address space's own for this address. @function is its entry, or 0. */
void lbrcs_query_adopt(struct lbrcs_query *q, const struct lbrcs_rule *rule, u64 function,
		       u64 witness, unsigned int flags)
{
	q->own.rule = *rule;
	q->own.into_function = function ? q->pc - function : LBRCS_NO_FUNCTION;
	q->own.witness = witness - q->pc == (u64)(s32)(witness - q->pc) ? witness - q->pc : 0;
	q->own.flags &= ~(LBRCS_CACHED_BELIEVED | LBRCS_CACHED_LEARNT | LBRCS_CACHED_LINK);
	lbrcs_query_remember(q, &q->own, flags);
}

/* Applies @rule, and returns whether it gives an address that could be returned to. */
bool lbrcs_query_try(struct lbrcs_query *q, const struct lbrcs_rule *rule)
{
	struct lbrcs_frame *caller = q->caller;

	if (!lbrcs_rule_apply(q->sample, q->frame, rule, caller)) {
		q->returns_nowhere |= caller->sp > q->frame->sp && !caller->pc && !caller->in_hole;
		return false;
	}
	/* If the stack pointer may be wrong, a right rule may find a dead frame. */
	if (unlikely(q->frame->inexact) && !q->lbr->verify &&
	    lbrcs_lbr_check(q->lbr, q->frame, caller->pc) == LBRCS_RECORD_DIFFERS &&
	    lbrcs_lbr_slot(q->lbr, q->frame) != lbrcs_slot_of(q->sample, caller) && !q->lbr->verify)
		return false;
	caller->site = lbrcs_site_of(q->sample, caller->pc, &caller->callee);
	/* A runtime may make up a call, but then it keeps the frame pointer right. */
	if (caller->site == LBRCS_SITE_OTHER && caller->bp && rule->ret == LBRCS_NO_REG &&
	    lbrcs_slot_of(q->sample, caller) != q->frame->bp + lbrcs_word_size(&q->sample->text)) {
		q->returns_nowhere |= rule == &q->table.rule;
		return false;
	}
	return caller->site != LBRCS_SITE_NONE;
}

/*
 * After lbrcs_query_try() has failed: whether the return address is on this stack, but on a page
 * that is swapped out, or being migrated or merged. Then the rule may well be right, and the chain
 * ends here. Any other source could only find a dead return address, or an outer frame's.
 */
bool lbrcs_query_meets_hole(struct lbrcs_query *q)
{
	if (!q->caller->in_hole || q->frame->inexact ||
	    !lbrcs_on_same_stack(q->sample, q->frame->sp, q->caller->sp))
		return false;
	q->source = LBRCS_NO_CALLER;
	return true;
}

/* Whether the caller has made a direct call of @function, or any other of %LBRCS_ANY_FUNCTION. */
bool lbrcs_query_calls(struct lbrcs_query *q, u64 function)
{
	const u64 callee = q->caller->callee;

	if (!callee)
		return function == LBRCS_ANY_FUNCTION && q->caller->site >= LBRCS_SITE_UNREADABLE;
	return callee == function || lbrcs_past_stub(q->sample, callee) == function;
}

enum lbrcs_verdict lbrcs_query_ask_record(struct lbrcs_query *q)
{
	const enum lbrcs_verdict verdict = lbrcs_lbr_check(q->lbr, q->frame, q->caller->pc);

	if (verdict == LBRCS_RECORD_AGREES)
		q->source = LBRCS_FROM_LBR;
	return verdict;
}

/*
 * The frame's record does not name the caller that a rule gave. The rule is wrong, or the record
 * is stale or an outer frame's. Returns true if the record can be trusted not to be stale. It is
 * then this frame's if lbrcs_lbr_next_entry() is this frame's function.
 */
bool lbrcs_query_trusts_record(struct lbrcs_query *q)
{
	return lbrcs_lbr_slot(q->lbr, q->frame) && !q->lbr->verify && !q->frame->inexact &&
	       !lbrcs_lbr_names(q->lbr, q->caller->pc);
}
