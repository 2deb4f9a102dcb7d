// SPDX-License-Identifier: GPL-2.0
/* Asks the sources for a frame's caller in turn. The first whose rule holds is the answer. */

#include <linux/kernel.h>

#include "frame_pointer.h"
#include "own_rule.h"
#include "signal_frame.h"
#include "sources.h"
#include "table_rule.h"

/* For asking the sources at all, and for weighing a link against the others. */
#define STEPS_PER_FRAME		5
#define STEPS_PER_LINK		6
/* A program's entry point has a frame no larger than this. */
#define ENTRY_FRAME		128
/* Most threads have less than this of their own data above their first frame. */
#define THREAD_DATA		(16 * 1024)

/* Whether a frame that has no table is the first of a program or of a thread. */
static bool is_first_frame(struct lbrcs_query *q)
{
	const struct lbrcs_frame *frame = q->frame;
	const u64 top = q->sample->main_stack;
	const unsigned int word = lbrcs_word_size(&q->sample->text);
	u64 slot, callee;

	if (!frame->callees)
		return false;
	if (top - frame->sp <= ENTRY_FRAME) {
		/* No return address lies above it. */
		for (slot = frame->sp; slot < top; slot += word) {
			if (lbrcs_site_of(q->sample, lbrcs_stack_word(q->sample, slot), &callee) ==
			    LBRCS_SITE_CALL)
				return false;
		}
		return true;
	}
	return !frame->bp && q->sample->thread_stack - frame->sp < THREAD_DATA &&
	       lbrcs_code_halts(&q->sample->text, q->frame->pc);
}

/* Whether the frame has only just been called, and its code cannot say so. */
static bool by_entry_rule(struct lbrcs_query *q)
{
	struct lbrcs_sample *sample = q->sample;
	const struct lbrcs_rule rule = lbrcs_entry_rule(sample);
	u8 code;

	if (q->frame->callees)
		return false;
	/* A uprobe hides the first instruction, or a call through a bad pointer has faulted. */
	if (q->frame->context ? !sample->code_at(sample, q->pc) : sample->at_entry)
		return lbrcs_query_try(q, &rule);
	/* Code on a page that is not mapped has yet to run, and most often a call has led to it. */
	return sample->reads_code && !(q->pc % LBRCS_FUNCTION_ALIGN) &&
	       !sample->text.read(&sample->text, &code, q->pc, sizeof(code)) &&
	       lbrcs_query_try(q, &rule) && q->caller->site == LBRCS_SITE_CALL &&
	       (!q->caller->callee || lbrcs_query_calls(q, q->pc));
}

static bool by_signal_frame(struct lbrcs_query *q)
{
	struct lbrcs_rule rule;
	const u64 start = lbrcs_signal_rule(q->sample, q->frame, &rule);

	if (!start || !lbrcs_rule_apply(q->sample, q->frame, &rule, q->caller))
		return false;
	lbrcs_lbr_pass_signal(q->lbr, q->frame, start);
	q->source = LBRCS_FROM_SIGNAL;
	return true;
}

/* For a frame that has no table, no rule yet and no return close by. */
static bool by_dearer_ways(struct lbrcs_query *q)
{
	const bool generated = q->sample->code_at(q->sample, q->pc) == LBRCS_CODE_GENERATED;
	bool searched = q->own.flags & LBRCS_TRIED_SEARCH;
	struct lbrcs_frame linked, *link;

	link = lbrcs_link_read(q->sample, q->frame, &linked) ? &linked : NULL;
	if (link) {
		q->sample->text.steps -= STEPS_PER_LINK;
		/* The search below a link to another stack is short, and so is always made. */
		searched &= lbrcs_on_same_stack(q->sample, q->frame->sp, link->sp);
	}
	/* A JIT's code often has no prologue, so the long search for one is put off. */
	if (lbrcs_by_close_link(q, link) || (!generated && lbrcs_by_prologue(q)))
		return true;
	q->lbr->found->needs_lbr |= lbrcs_spare_steps(q->sample) > 0;
	if (lbrcs_by_record(q, link) || (!searched && lbrcs_by_search(q, link)) ||
	    lbrcs_by_prologue(q))
		return true;
	/* These take most of a sample's steps. They would seldom add to a JIT's own link. */
	if ((!generated || !link || lbrcs_link_seems_outer(q->sample, q->frame, link)) &&
	    (lbrcs_by_return(q, LBRCS_TO_ANY_RETURN) || lbrcs_by_return(q, LBRCS_TO_RETURN)))
		return true;
	if (q->record_has_waited && lbrcs_spare_steps(q->sample) > 0 && lbrcs_by_record(q, link))
		return true;
	/* Another stack may show more. That comes last, so that it starves no other way. */
	return link ? lbrcs_by_link(q, link) : searched && lbrcs_by_search(q, NULL);
}

/* What it means that no source has found a caller. */
static unsigned int without_caller(struct lbrcs_query *q)
{
	const struct lbrcs_frame *frame = q->frame;
	const struct lbrcs_rule link = lbrcs_link_rule(q->sample);

	if (frame->linked && frame->bp)
		lbrcs_query_try(q, &link);
	if (lbrcs_link_ends_fiber(q->sample, frame) ||
	    (q->returns_nowhere && lbrcs_stack_top(q->sample, frame->sp) != q->sample->main_stack))
		return LBRCS_AT_ROOT;
	/* The last way of reading the code is given up only after all the others. */
	return lbrcs_spare_steps(q->sample) > 0 || q->own.flags & LBRCS_TRIED(LBRCS_TO_RETURN) ?
	       LBRCS_NO_CALLER : LBRCS_NO_STEPS;
}

static unsigned int ask_sources(struct lbrcs_query *q, const struct lbrcs_region *region)
{
	const struct lbrcs_frame *frame = q->frame;

	/* A fiber's stack begins with an address that follows no call. */
	if (frame->callees && (frame->site == LBRCS_SITE_ENTRY ||
			       (frame->site == LBRCS_SITE_OTHER && !frame->bp)))
		return LBRCS_AT_ROOT;
	if (frame->site >= LBRCS_SITE_SIGRETURN)
		return by_signal_frame(q) ? q->source : LBRCS_NO_CALLER;
	if (lbrcs_by_table(q, region))
		return q->source;
	lbrcs_query_recall_own(q);
	/* On a thread's own stack a wrong table is likelier than a root, so the others go on. */
	if (is_first_frame(q) || (q->returns_nowhere && !lbrcs_stack_top(q->sample, frame->sp)))
		return LBRCS_AT_ROOT;
	if ((!frame->callees && by_signal_frame(q)) || by_entry_rule(q) || lbrcs_by_own_rule(q) ||
	    lbrcs_by_return(q, LBRCS_TO_NEAR_RETURN) || lbrcs_by_entry(q) || lbrcs_by_neighbour(q))
		return q->source;
	if (!by_dearer_ways(q))
		return without_caller(q);
	if (q->own.rule.kind != LBRCS_RULE_NONE)
		lbrcs_tell_neighbours(q);
	return q->source;
}

/**
 * lbrcs_find_caller() - find a frame's caller
 * @sources: scratch space
 * @frame: the last frame of the chain
 * @region: the region of its address
 * @caller: the result
 *
 * Return: the &enum lbrcs_source that gave it, or one of the three values in its place.
 */
unsigned int lbrcs_find_caller(struct lbrcs_sources *sources, const struct lbrcs_frame *frame,
			       const struct lbrcs_region *region, struct lbrcs_frame *caller)
{
	struct lbrcs_query q;
	unsigned int source;

	q.sample = sources->scanner.sample;
	q.lbr = &sources->matcher;
	q.reader = &sources->reader;
	q.frame = frame;
	q.caller = caller;
	q.pc = lbrcs_lookup_pc(frame);
	q.own.address = 0;
	q.table_failed = false;
	q.returns_nowhere = false;
	q.record_has_waited = false;
	q.source = LBRCS_FROM_RULES;
	q.sample->text.steps -= STEPS_PER_FRAME;
	source = ask_sources(&q, region);
	if (source < LBRCS_FROM_SIGNAL)
		caller->linked = caller->sp == frame->bp + 2 * lbrcs_word_size(&q.sample->text);
	/* If the task has run since the registers were saved, its stack holds other frames. */
	if (unlikely(q.sample->outdated) && source < LBRCS_FROM_SIGNAL &&
	    lbrcs_lbr_check(q.lbr, frame, caller->pc) == LBRCS_RECORD_DIFFERS)
		return LBRCS_NO_CALLER;
	return source;
}

/* Before the first call of lbrcs_find_caller() for a @sample and its @chain. */
void lbrcs_sources_begin(struct lbrcs_sources *sources, struct lbrcs_sample *sample,
			 const struct lbrcs_chain *chain)
{
	sources->found = (struct lbrcs_findings){};
	sources->scanner.sample = sample;
	sources->scanner.base = 1;
	sources->scanner.holes = false;
	sources->matcher.scanner = &sources->scanner;
	sources->matcher.chain = chain;
	sources->matcher.found = &sources->found;
	sources->matcher.records = NULL;
	sources->matcher.interrupted = 0;
	sources->matcher.signal_frame = 0;
	sources->reader.text = &sample->text;
}
