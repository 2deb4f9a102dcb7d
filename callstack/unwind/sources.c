// SPDX-License-Identifier: GPL-2.0
/*
 * Asks each source for a rule, applies it, and checks the caller that it gives. The
 * first that holds is the answer, and the cache remembers what was found on the way.
 */

#include <linux/kernel.h>

#include "frame_pointer.h"
#include "search.h"
#include "signal_frame.h"
#include "sources.h"

#define STEPS_PER_FRAME		5
/* The steps that the check of a table's rule may take. Nearly all are right. */
#define CHECK_STEPS		(LBRCS_READING_STEPS / 4)
/* A program's entry point pushes no more than this before it makes its one call. */
#define ENTRY_FRAME		48
/* Most threads have less than this of their own data above their first frame. */
#define THREAD_DATA		(16 * 1024)

/**
 * struct query - the search for one frame's caller
 * @sample: the task
 * @lbr: its records
 * @reader: scratch space
 * @frame: the frame
 * @caller: the result of the last rule that was tried
 * @pc: the address that is looked up
 * @table: what its table says; the key is 0 if it has none
 * @own: what else is known of it in this address space
 * @source: which source the result is to the credit of
 */
struct query {
	struct lbrcs_sample *sample;
	struct lbrcs_matcher *lbr;
	struct lbrcs_reader *reader;
	const struct lbrcs_frame *frame;
	struct lbrcs_frame *caller;
	u64 pc;
	struct lbrcs_cached table, own;
	unsigned int source;
};

#define EMPTY_ENTRY(key, address) \
	((struct lbrcs_cached){ key, address, LBRCS_EMPTY_RULE, LBRCS_NO_FUNCTION })

/* Sets @entry from the cache, or else to an empty one. Returns true for the former. */
static bool recall(const struct query *q, struct lbrcs_cached *entry, u64 key, u64 address)
{
	const struct lbrcs_cached *cached = q->sample->cache ?
					    lbrcs_cache_find(q->sample->cache, key, address) : NULL;

	*entry = cached ? *cached : EMPTY_ENTRY(key, address);
	return cached;
}

/* Sets @q->own, unless it is set. Generated code may be replaced without a system call. */
static void recall_own(struct query *q)
{
	if (!q->own.address && recall(q, &q->own, q->sample->own_key, q->pc) &&
	    q->own.flags & LBRCS_CACHED_VOLATILE && q->own.checksum != lbrcs_checksum(q->sample, &q->own))
		q->own = EMPTY_ENTRY(q->own.key, q->pc);
}

static void remember(struct query *q, struct lbrcs_cached *entry, unsigned int flags)
{
	struct lbrcs_sample *sample = q->sample;

	/* Registers that may be outdated bear nothing out. */
	if (!sample->owns_cache || sample->outdated)
		return;
	sample->text.steps -= 2;
	entry->flags |= flags | (lbrcs_after_call(q->frame) && q->frame->site <= LBRCS_SITE_CALL ?
				 LBRCS_CACHED_RETURN : 0);
	if (entry == &q->own && sample->code_at(sample, q->pc) != LBRCS_CODE_FILE) {
		entry->flags |= LBRCS_CACHED_VOLATILE;
		entry->checksum = lbrcs_checksum(q->sample, &q->own);
	}
	lbrcs_cache_put(sample->cache, entry);
}

/* Makes @rule the address space's own for this address. @function is its entry, or 0. */
static void adopt(struct query *q, const struct lbrcs_rule *rule, u64 function, u64 witness,
		  unsigned int flags)
{
	q->own.rule = *rule;
	q->own.into_function = function ? q->pc - function : LBRCS_NO_FUNCTION;
	q->own.witness = witness - q->pc == (u64)(s32)(witness - q->pc) ? witness - q->pc : 0;
	q->own.flags &= ~(LBRCS_CACHED_BELIEVED | LBRCS_CACHED_LEARNT | LBRCS_CACHED_LINK);
	remember(q, &q->own, flags);
}

/* Applies @rule, and returns whether it gives an address that could be returned to. */
static bool gives_caller(struct query *q, const struct lbrcs_rule *rule)
{
	struct lbrcs_frame *caller = q->caller;

	if (!lbrcs_rule_apply(q->sample, q->frame, rule, caller))
		return false;
	caller->site = lbrcs_site_of(q->sample, caller->pc, &caller->callee);
	/* A runtime may make up a call, but then it keeps the frame pointer right. */
	if (caller->site == LBRCS_SITE_OTHER)
		return !caller->bp || lbrcs_slot_of(q->sample, caller) ==
				      q->frame->bp + lbrcs_word_size(&q->sample->text) ||
		       rule->ret != LBRCS_NO_REG;
	return caller->site != LBRCS_SITE_NONE;
}

/* Whether the caller has made a direct call of @function, or any other of %LBRCS_ANY_FUNCTION. */
static bool calls(struct query *q, u64 function)
{
	const u64 callee = q->caller->callee;

	if (!callee)
		return function == LBRCS_ANY_FUNCTION && q->caller->site == LBRCS_SITE_CALL;
	return callee == function || lbrcs_past_stub(q->sample, callee) == function;
}

static enum lbrcs_verdict ask_record(struct query *q)
{
	const enum lbrcs_verdict verdict = lbrcs_lbr_check(q->lbr, q->frame, q->caller->pc);

	if (verdict == LBRCS_RECORD_AGREES)
		q->source = LBRCS_FROM_LBR;
	return verdict;
}

/*
 * The frame's record does not name the caller that a rule gave. The rule is wrong, or
 * the record is stale or an outer frame's. The record wins if it can be trusted, and
 * has called this very function: the one at @function, or if that is 0, one close by.
 */
static bool record_overrules(struct query *q, u64 function)
{
	const u64 slot = lbrcs_lbr_slot(q->lbr, q->frame);
	u64 entry;

	if (!slot || q->lbr->verify || lbrcs_lbr_names(q->lbr, q->caller->pc))
		return false;
	entry = lbrcs_lbr_next_entry(q->lbr);
	return function ? entry == function : q->pc - entry < LBRCS_SMALL_FUNCTION &&
	       q->sample->code_at(q->sample, q->caller->pc - 1) != LBRCS_CODE_GENERATED;
}

static bool gives_same_caller(struct query *q, const struct lbrcs_rule *rule)
{
	struct lbrcs_frame other;

	return lbrcs_rule_apply(q->sample, q->frame, rule, &other) && other.sp == q->caller->sp;
}

/* What the machine code makes of the caller that the table's rule has given. */
enum opinion { CODE_AGREES, CODE_SILENT, CODE_UNASKED, CODE_OVERRULES };

static enum opinion ask_code(struct query *q, u64 function)
{
	struct lbrcs_sample *sample = q->sample;
	struct lbrcs_reading to_return, from_entry;
	struct lbrcs_rule first;

	if (!sample->reads_code)
		return CODE_SILENT;
	if (lbrcs_spare_steps(sample) < 2 * CHECK_STEPS)
		return CODE_UNASKED;
	if (!lbrcs_read_frame(q->reader, q->frame, LBRCS_TO_NEAR_RETURN, 0, CHECK_STEPS, &to_return))
		return CODE_SILENT;
	if (gives_same_caller(q, &to_return.rule))
		return CODE_AGREES;
	if (!lbrcs_read_frame(q->reader, q->frame, LBRCS_FROM_ENTRY, function, CHECK_STEPS, &from_entry) ||
	    !lbrcs_readings_overrule(&q->table.rule, &to_return.rule, &from_entry.rule) ||
	    !sample->table_rule(sample, function, &first, &function) ||
	    !lbrcs_rule_is_entry(&first, lbrcs_word_size(&sample->text)))
		return CODE_SILENT;
	return CODE_OVERRULES;
}

/*
 * Checks a table's rule, from the cheapest witness to the dearest. A call that has once been
 * found to lead to the function is as good as a direct one. The cache keeps the last such
 * return address for each function, under the complement of its entry.
 */
static bool table_holds(struct query *q)
{
	const u64 function = q->pc - q->table.into_function;
	enum opinion opinion = CODE_AGREES;
	enum lbrcs_verdict verdict;
	struct lbrcs_cached call;

	if (!calls(q, function) &&
	    !(recall(q, &call, q->sample->own_key, ~function) && call.into_function == q->caller->pc)) {
		verdict = ask_record(q);
		if (verdict != LBRCS_RECORD_AGREES) {
			recall_own(q);
			if (q->own.flags & LBRCS_CACHED_OVERRULES)
				return false;
			opinion = ask_code(q, function);
		}
		if (opinion == CODE_OVERRULES ||
		    (opinion != CODE_AGREES && verdict == LBRCS_RECORD_DIFFERS &&
		     record_overrules(q, function))) {
			q->lbr->found->contradicted += q->sample->owns_cache;
			remember(q, &q->own, LBRCS_CACHED_OVERRULES);
			return false;
		}
		/* Without the steps to ask, a direct call of another function leaves it in doubt. */
		if (opinion == CODE_UNASKED)
			return !q->caller->callee;
		call.into_function = q->caller->pc;
		if (q->sample->owns_cache && !q->sample->outdated)
			lbrcs_cache_put(q->sample->cache, &call);
	}
	q->table.flags |= LBRCS_CACHED_BELIEVED;
	return true;
}

static bool by_table(struct query *q, const struct lbrcs_region *region)
{
	struct lbrcs_cached *table = &q->table;
	bool holds = false;
	u32 old_flags;
	u64 function;

	if (!region->key)
		return false;
	old_flags = recall(q, table, region->key, q->pc - region->start + region->offset) ?
		    table->flags : ~0U;
	if (!~old_flags) {
		if (!q->sample->table_rule(q->sample, q->pc, &table->rule, &function))
			return false;
		table->into_function = function ? q->pc - function : LBRCS_NO_FUNCTION;
	}
	if (table->rule.kind == LBRCS_RULE_ROOT) {
		table->flags |= LBRCS_CACHED_BELIEVED;
		q->source = LBRCS_AT_ROOT;
		holds = true;
	} else if (gives_caller(q, &table->rule)) {
		holds = table->flags & LBRCS_CACHED_BELIEVED || table_holds(q);
	}
	if (table->flags != old_flags || (q->frame->callees && !(old_flags & LBRCS_CACHED_RETURN)))
		remember(q, table, 0);
	return holds;
}

/* The address space's own rule: from the code, or learnt from an earlier sample's stack. */
static bool by_own_rule(struct query *q)
{
	enum lbrcs_verdict verdict;

	if (!gives_caller(q, &q->own.rule))
		return false;
	q->source = q->own.flags & LBRCS_CACHED_LINK ? LBRCS_FROM_FP : LBRCS_FROM_RULES;
	if (q->own.flags & LBRCS_CACHED_BELIEVED && !q->frame->inexact)
		return true;
	verdict = ask_record(q);
	if (q->frame->inexact && verdict == LBRCS_RECORD_DIFFERS && !q->lbr->verify)
		return false;
	/* The size of a frame that was only measured may vary, so it must be borne out. */
	if (q->own.flags & LBRCS_CACHED_LEARNT && verdict != LBRCS_RECORD_AGREES)
		return calls(q, q->pc - q->own.into_function);
	if (verdict == LBRCS_RECORD_DIFFERS && record_overrules(q, 0))
		return false;
	if (!q->frame->inexact)
		remember(q, &q->own, LBRCS_CACHED_BELIEVED);
	return true;
}

/* Notes that a @way of finding the rule has failed, unless the sample @had too few steps for it. */
static bool give_up(struct query *q, unsigned int way, int had)
{
	/* Code that cannot be read may be paged in later. */
	if ((had >= LBRCS_READING_STEPS * 3 / 4 || lbrcs_spare_steps(q->sample) > 0) &&
	    q->frame->site != LBRCS_SITE_UNREADABLE)
		remember(q, &q->own, way);
	return false;
}

static bool is_untried(const struct query *q, unsigned int way)
{
	return q->sample->reads_code && !(q->own.flags & way) && lbrcs_spare_steps(q->sample) > 0;
}

static bool by_return(struct query *q, enum lbrcs_goal goal)
{
	const int had = lbrcs_spare_steps(q->sample);
	struct lbrcs_reading reading;

	if (!is_untried(q, LBRCS_TRIED(goal)))
		return false;
	if (!lbrcs_read_frame(q->reader, q->frame, goal, 0, LBRCS_READING_STEPS, &reading) ||
	    reading.rule.kind == LBRCS_RULE_NONE)
		return give_up(q, LBRCS_TRIED(goal), had);
	adopt(q, &reading.rule, 0, reading.witness, LBRCS_TRIED(goal));
	return by_own_rule(q);
}

/*
 * Most functions make their frame once, so the prologue gives the rule of all the body. That
 * is a guess, and so is the prologue. It is dropped if the caller has called another function.
 */
static bool by_prologue(struct query *q)
{
	const int had = lbrcs_spare_steps(q->sample);
	struct lbrcs_reading reading;
	u64 entry;

	if (!is_untried(q, LBRCS_TRIED_PROLOGUE))
		return false;
	entry = lbrcs_find_prologue(q->reader, q->pc, min(had, LBRCS_READING_STEPS / 2));
	if (!entry || !lbrcs_read_frame(q->reader, q->frame, LBRCS_FROM_PROLOGUE, entry, CHECK_STEPS, &reading) ||
	    (q->frame->callees && reading.rule.offset % 16) || !gives_caller(q, &reading.rule) ||
	    (q->caller->callee && !calls(q, entry)))
		return give_up(q, LBRCS_TRIED_PROLOGUE, had);
	adopt(q, &reading.rule, entry, reading.witness, LBRCS_TRIED_PROLOGUE);
	return by_own_rule(q);
}

/* Keeps a @rule that a search has made for the next sample. @function is its entry, or 0. */
static void learn(struct query *q, const struct lbrcs_rule *rule, u64 function)
{
	if (q->sample->reads_code && !q->frame->inexact)
		adopt(q, rule, function, q->pc, LBRCS_CACHED_LEARNT);
}

static void adopt_link(struct query *q)
{
	const struct lbrcs_rule rule = lbrcs_link_rule(q->sample);

	adopt(q, &rule, 0, q->pc, LBRCS_CACHED_LINK | LBRCS_CACHED_BELIEVED);
}

/* Whether the frame's link is a better guide than a record's return address at @slot. */
static bool link_is_closer(struct query *q, const struct lbrcs_frame *link, u64 slot)
{
	const unsigned int word = lbrcs_word_size(&q->sample->text);

	if (!link || !lbrcs_on_same_stack(q->sample, q->frame->sp, link->sp))
		return false;
	/* The frame has no record, as it was entered by a jump. */
	if (link->sp <= slot)
		return !q->frame->inexact && lbrcs_lbr_next_entry(q->lbr) &&
		       q->pc - lbrcs_lbr_next_entry(q->lbr) >= LBRCS_SMALL_FUNCTION &&
		       lbrcs_link_is_sound(q->lbr->scanner, q->frame, link);
	if (link->sp == slot + word)
		return true;
	/*
	 * The copy below is a dead one, unless the function has not made its link yet, or the
	 * link is that of an outer call from the same place.
	 */
	return link->pc == lbrcs_stack_word(q->sample, slot) &&
	       (q->frame->callees || slot > q->frame->sp + word) &&
	       (q->frame->linked || lbrcs_lbr_fits_above(q->lbr, link->sp));
}

static bool by_record(struct query *q, const struct lbrcs_frame *link)
{
	const u64 slot = lbrcs_lbr_slot(q->lbr, q->frame);
	struct lbrcs_reading reading;
	u64 entry = 0;

	if (!slot)
		return false;
	if (link_is_closer(q, link, slot)) {
		*q->caller = *link;
		q->source = LBRCS_FROM_FP;
		if (ask_record(q) == LBRCS_RECORD_AGREES && q->frame->callees && q->sample->reads_code)
			adopt_link(q);
		return true;
	}
	if (q->sample->reads_code)
		entry = lbrcs_lbr_next_entry(q->lbr);
	/* The first copy of the return address may be a dead one. The prologue knows better. */
	if (q->pc - entry >= LBRCS_LARGE_FUNCTION ||
	    !lbrcs_read_frame(q->reader, q->frame, LBRCS_FROM_PROLOGUE, entry, CHECK_STEPS, &reading) ||
	    !gives_caller(q, &reading.rule) || ask_record(q) != LBRCS_RECORD_AGREES) {
		reading.rule = lbrcs_rule_for_slot(q->reader, q->frame, slot, entry);
		if (!gives_caller(q, &reading.rule))
			return false;
		q->caller->inexact = true;
	}
	learn(q, &reading.rule, entry);
	q->source = LBRCS_FROM_LBR;
	return true;
}

static bool by_search(struct query *q, const struct lbrcs_frame *link)
{
	const int had = lbrcs_spare_steps(q->sample);
	struct lbrcs_rule rule;
	u64 entry;

	/* Another stack may show more. With a link to fall back on, one search is enough. */
	if (!is_untried(q, link ? LBRCS_TRIED_SEARCH : 0))
		return false;
	entry = lbrcs_search_caller(q->lbr->scanner, q->reader, q->frame, link, &rule);
	if (!entry || !gives_caller(q, &rule))
		return give_up(q, LBRCS_TRIED_SEARCH, had);
	learn(q, &rule, entry);
	q->source = LBRCS_FROM_RULES;
	return true;
}

/* These take most of a sample's steps. Where a JIT has a link, they would seldom add to it. */
static bool by_long_reading(struct query *q, const struct lbrcs_frame *link)
{
	if (link && q->sample->code_at(q->sample, q->pc) == LBRCS_CODE_GENERATED)
		return false;
	return by_return(q, LBRCS_TO_ANY_RETURN) || by_return(q, LBRCS_TO_RETURN);
}

static bool by_link(struct query *q, const struct lbrcs_frame *link)
{
	const bool last_resort = q->own.flags & LBRCS_TRIED_SEARCH && lbrcs_spare_steps(q->sample) > 0;

	if (!link || !lbrcs_link_is_sound(q->lbr->scanner, q->frame, link))
		return false;
	/* The other sources have lacked the steps, and the link seems to be another function's. */
	if (!last_resort && q->sample->reads_code && link->callee &&
	    !(q->frame->linked && lbrcs_on_same_stack(q->sample, q->frame->sp, link->sp)) &&
	    q->pc - lbrcs_past_stub(q->sample, link->callee) >= LBRCS_LARGE_FUNCTION)
		return false;
	*q->caller = *link;
	q->source = LBRCS_FROM_FP;
	if (last_resort && q->own.rule.kind == LBRCS_RULE_NONE && link->site == LBRCS_SITE_CALL &&
	    lbrcs_on_same_stack(q->sample, q->frame->sp, link->sp))
		adopt_link(q);
	return true;
}

/* Whether a frame that has no table is the first of a program or of a thread. */
static bool is_first_frame(struct query *q)
{
	const u64 top = lbrcs_stack_top(q->sample, q->frame->sp), above = top - q->frame->sp;

	if (!top || !q->frame->callees)
		return false;
	if (top == q->sample->main_stack)
		return above <= ENTRY_FRAME / (q->sample->text.is32 ? 1 : 2);
	return above < THREAD_DATA && !q->frame->bp &&
	       lbrcs_code_halts(&q->sample->text, q->frame->pc);
}

/* Whether the frame has only just been called, and its code cannot say so. */
static bool by_entry_rule(struct query *q)
{
	struct lbrcs_sample *sample = q->sample;
	const struct lbrcs_rule rule = lbrcs_make_rule(LBRCS_SP, lbrcs_word_size(&sample->text),
						       LBRCS_SAVED_UNCHANGED);

	/* A uprobe hides the first instruction, or a call through a bad pointer has faulted. */
	return !q->frame->callees &&
	       (q->frame->context ? !sample->code_at(sample, q->pc) : sample->at_entry) &&
	       gives_caller(q, &rule);
}

static bool by_signal_frame(struct query *q)
{
	struct lbrcs_rule rule;
	const u64 start = lbrcs_signal_rule(q->sample, q->frame, &rule);

	if (!start || !lbrcs_rule_apply(q->sample, q->frame, &rule, q->caller))
		return false;
	lbrcs_lbr_pass_signal(q->lbr, q->frame, start);
	q->source = LBRCS_FROM_SIGNAL;
	return true;
}

static unsigned int ask_sources(struct query *q, const struct lbrcs_region *region)
{
	const struct lbrcs_frame *frame = q->frame;
	struct lbrcs_frame linked, *link;

	/* A fiber's stack begins with an address that follows no call. */
	if (frame->callees && (frame->site == LBRCS_SITE_ENTRY ||
			       (frame->site == LBRCS_SITE_OTHER && !frame->bp)))
		return LBRCS_AT_ROOT;
	if (frame->site >= LBRCS_SITE_SIGRETURN)
		return by_signal_frame(q) ? q->source : LBRCS_NO_CALLER;
	if (by_table(q, region))
		return q->source;
	recall_own(q);
	if (is_first_frame(q))
		return LBRCS_AT_ROOT;
	if ((!frame->callees && by_signal_frame(q)) || by_entry_rule(q) || by_own_rule(q) ||
	    by_return(q, LBRCS_TO_NEAR_RETURN) || by_prologue(q))
		return q->source;

	q->lbr->found->needs_lbr = true;
	link = lbrcs_link_read(q->sample, frame, &linked) ? &linked : NULL;
	if (by_record(q, link) || by_search(q, link) || by_long_reading(q, link) || by_link(q, link))
		return q->source;
	return LBRCS_NO_CALLER;
}

/**
 * lbrcs_find_caller() - find a frame's caller
 * @sources: scratch space
 * @frame: the last frame of the chain
 * @region: the region of its address
 * @caller: the result
 *
 * Return: the &enum lbrcs_source that gave it, %LBRCS_AT_ROOT or %LBRCS_NO_CALLER.
 */
unsigned int lbrcs_find_caller(struct lbrcs_sources *sources, const struct lbrcs_frame *frame,
			       const struct lbrcs_region *region, struct lbrcs_frame *caller)
{
	struct query q;
	unsigned int source;

	q.sample = sources->scanner.sample;
	q.lbr = &sources->matcher;
	q.reader = &sources->reader;
	q.frame = frame;
	q.caller = caller;
	q.pc = lbrcs_lookup_pc(frame);
	q.own.address = 0;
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
	sources->reader.text = &sample->text;
}
