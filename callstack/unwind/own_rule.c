// SPDX-License-Identifier: GPL-2.0
/*
 * Where no table serves, a rule comes from the machine code, from a record, from a search of
 * the stack or from the frame pointer. The cache keeps one such rule for an address, and which
 * ways have failed there, so that the next sample gets further.
 */

#include <linux/kernel.h>

#include "frame_pointer.h"
#include "own_rule.h"
#include "search.h"

/* The first reading leaves most of a sample's steps to the other ways. */
#define NEAR_STEPS	160
/* How far below an address its function's prologue is looked for. */
#define PROLOGUE_SEARCH	(8 * 1024)

/*
 * Addresses count as neighbours within blocks of these sizes. The cache keeps one rule for each
 * block. A large one reaches across a large function, but the functions in it displace each other.
 */
#define SMALL_BLOCK_SHIFT	10
#define LARGE_BLOCK_SHIFT	14

/*
 * Whether the frame's own record names another caller, after its @verdict on the one found. A
 * record that has called no function close by may be an outer frame's, as each return address that
 * is pushed by hand uses up a record. Generated code does that, so its addresses need none.
 */
static bool record_objects(struct lbrcs_query *q, enum lbrcs_verdict verdict)
{
	return verdict == LBRCS_RECORD_DIFFERS && lbrcs_query_trusts_record(q) &&
	       q->pc - lbrcs_lbr_next_entry(q->lbr) < LBRCS_SMALL_FUNCTION &&
	       q->sample->code_at(q->sample, q->caller->pc - 1) != LBRCS_CODE_GENERATED;
}

/* Checks the caller that the own rule has given. */
static bool own_rule_holds(struct lbrcs_query *q)
{
	enum lbrcs_verdict verdict;

	q->source = q->own.flags & LBRCS_CACHED_LINK ? LBRCS_FROM_FP : LBRCS_FROM_RULES;
	if (q->own.flags & LBRCS_CACHED_BELIEVED)
		return true;
	verdict = lbrcs_query_ask_record(q);
	/*
	 * The size of a frame that was only measured may vary, so it must be borne out. A slot
	 * below %rbp is that of a frame which has left its stack, and lies among dead ones.
	 */
	if (q->own.flags & LBRCS_CACHED_LEARNT && verdict != LBRCS_RECORD_AGREES)
		return lbrcs_query_calls(q, q->pc - q->own.into_function) &&
		       (q->own.rule.offset > 0 || lbrcs_may_own_link(q->sample, q->caller));
	if (record_objects(q, verdict))
		return false;
	if (!q->frame->inexact)
		lbrcs_query_remember(q, &q->own, LBRCS_CACHED_BELIEVED);
	return true;
}

/* The address space's own rule: from the code, or learnt from an earlier sample's stack. */
bool lbrcs_by_own_rule(struct lbrcs_query *q)
{
	if (lbrcs_query_try(q, &q->own.rule))
		return own_rule_holds(q);
	/* A size that was only measured may lead to a page of this frame that was never touched. */
	return !(q->own.flags & LBRCS_CACHED_LEARNT) && lbrcs_query_meets_hole(q);
}

/* Notes that a @way of finding the rule has failed, unless the sample @had too few steps for it. */
static bool give_up(struct lbrcs_query *q, unsigned int way, int had)
{
	/* Code that cannot be read may be paged in later. */
	if ((had >= LBRCS_READING_STEPS * 3 / 4 || lbrcs_spare_steps(q->sample) > 0) &&
	    q->frame->site != LBRCS_SITE_UNREADABLE)
		lbrcs_query_remember(q, &q->own, way);
	return false;
}

static bool is_untried(const struct lbrcs_query *q, unsigned int way)
{
	return q->sample->reads_code && !(q->own.flags & way) && lbrcs_spare_steps(q->sample) > 0;
}

/*
 * After a call that never returns, a path runs into another function, whose frame may end at a
 * dead return address. So it is not believed if the caller has called into another mapping.
 */
static bool has_strayed(struct lbrcs_query *q)
{
	struct lbrcs_region region;

	if (!q->caller->callee || q->pc - q->caller->callee < LBRCS_SMALL_FUNCTION ||
	    q->sample->code_at(q->sample, q->pc) != LBRCS_CODE_FILE)
		return false;
	q->sample->region_at(q->sample, q->pc, &region);
	return lbrcs_past_stub(q->sample, q->caller->callee) - region.start >= region.size;
}

bool lbrcs_by_return(struct lbrcs_query *q, enum lbrcs_goal goal)
{
	const int had = lbrcs_spare_steps(q->sample);
	const int steps = goal == LBRCS_TO_NEAR_RETURN ? NEAR_STEPS : LBRCS_READING_STEPS;
	struct lbrcs_reading reading;
	bool gives_caller;

	if (!is_untried(q, LBRCS_TRIED(goal)))
		return false;
	if (!lbrcs_read_frame(q->reader, q->frame, goal, 0, steps, &reading) ||
	    reading.rule.kind == LBRCS_RULE_NONE)
		return give_up(q, LBRCS_TRIED(goal), had);
	gives_caller = lbrcs_query_try(q, &reading.rule);
	if (gives_caller && reading.passed_call && has_strayed(q))
		return give_up(q, LBRCS_TRIED(goal), had);
	lbrcs_query_adopt(q, &reading.rule, 0, reading.witness, LBRCS_TRIED(goal) |
			  (gives_caller && q->table_failed ? LBRCS_CACHED_OVERRULES : 0));
	return gives_caller ? own_rule_holds(q) : lbrcs_query_meets_hole(q);
}

/* Reads from @entry, and tries the rule. The ABI aligns the stack at every call. */
static bool try_from(struct lbrcs_query *q, enum lbrcs_goal goal, u64 entry,
		     struct lbrcs_reading *reading)
{
	return lbrcs_read_frame(q->reader, q->frame, goal, entry, LBRCS_PROLOGUE_STEPS, reading) &&
	       !(q->frame->callees && reading->rule.base == LBRCS_SP &&
		 reading->rule.offset % 16) &&
	       lbrcs_query_try(q, &reading->rule);
}

/* For a function that is still in its first instructions, where no neighbour's rule holds. */
bool lbrcs_by_entry(struct lbrcs_query *q)
{
	struct lbrcs_reading reading;
	u64 entry;

	if (q->frame->callees || !is_untried(q, LBRCS_TRIED_PROLOGUE))
		return false;
	/* A call of this very address on top of the stack marks an entry, with no prologue. */
	lbrcs_site_of(q->sample, lbrcs_stack_word(q->sample, q->frame->sp), &entry);
	if (entry != q->pc)
		entry = lbrcs_find_prologue(q->reader, q->pc, LBRCS_FUNCTION_ALIGN, NEAR_STEPS);
	if (!entry || !try_from(q, LBRCS_FROM_ENTRY, entry, &reading))
		return false;
	lbrcs_query_adopt(q, &reading.rule, entry, reading.witness, LBRCS_TRIED_PROLOGUE);
	return own_rule_holds(q);
}

/*
 * Most functions make their frame once, so the prologue gives the rule of all the body. That
 * is a guess, and so is the prologue. If the caller has called another function, which may have
 * made a tail call, it takes a whole path from the prologue to this address.
 */
bool lbrcs_by_prologue(struct lbrcs_query *q)
{
	const int had = lbrcs_spare_steps(q->sample);
	struct lbrcs_reading reading;
	u64 entry;

	if (!is_untried(q, LBRCS_TRIED_PROLOGUE))
		return false;
	entry = lbrcs_find_prologue(q->reader, q->pc, PROLOGUE_SEARCH,
				    min(had, LBRCS_READING_STEPS / 2));
	if (!entry || !try_from(q, LBRCS_FROM_PROLOGUE, entry, &reading) ||
	    (!lbrcs_query_calls(q, q->caller->callee ? entry : LBRCS_ANY_FUNCTION) &&
	     !try_from(q, LBRCS_FROM_ENTRY, entry, &reading)))
		return give_up(q, LBRCS_TRIED_PROLOGUE, had);
	lbrcs_query_adopt(q, &reading.rule, entry, reading.witness, LBRCS_TRIED_PROLOGUE);
	return own_rule_holds(q);
}

/*
 * Keeps a @rule that a search has made for the next sample. @function is its entry, or 0. A rule
 * that was only @measured on this stack is checked at each use, as the frame's size may vary.
 */
static void learn(struct lbrcs_query *q, const struct lbrcs_rule *rule, u64 function, bool measured)
{
	if (q->sample->reads_code && !q->frame->inexact)
		lbrcs_query_adopt(q, rule, function, q->pc,
				  measured ? LBRCS_CACHED_LEARNT : LBRCS_CACHED_BELIEVED);
}

/* What stands in the cache for the block of @address. No code has such an address. */
static u64 block_of(u64 address, unsigned int shift)
{
	return (u64)shift << 59 | address >> shift;
}

/* Keeps the own rule, which has just given the caller at some cost, for the frame's neighbours. */
void lbrcs_tell_neighbours(struct lbrcs_query *q)
{
	const struct lbrcs_frame *caller = q->caller;
	struct lbrcs_cached entry = {
		.key = q->own.key, .address = block_of(q->pc, LARGE_BLOCK_SHIFT),
		.rule = q->own.rule,
		.into_function = caller->callee ?: caller->pc,
		.checksum = caller->sp - q->frame->sp,
	};

	lbrcs_query_put(q, &entry);
	/* A measured rule may lead to a dead return address. In a small block it would last. */
	if (q->own.flags & LBRCS_CACHED_LEARNT)
		return;
	entry.address = block_of(q->pc, SMALL_BLOCK_SHIFT);
	lbrcs_query_put(q, &entry);
}

/*
 * A pointer may have led the caller to another function, which has called this one, and the two
 * frames may add up to the neighbour's. So no direct call of a function close by may lie between.
 */
static bool may_skip_caller(struct lbrcs_query *q)
{
	const u64 end = min(lbrcs_slot_of(q->sample, q->caller), q->frame->sp + LBRCS_STACK_WINDOW);
	struct lbrcs_frame found = { .sp = q->frame->sp };

	if (q->caller->callee)
		return false;
	while (lbrcs_scan_return(q->lbr->scanner, end, &found)) {
		if (q->pc - found.callee < LBRCS_SMALL_FUNCTION)
			return true;
	}
	/* The search may have ended for want of steps. */
	return lbrcs_spare_steps(q->sample) <= 0;
}

/* A neighbour's rule will do if it finds a frame of the same size, that the same call has made. */
static bool by_block(struct lbrcs_query *q, u64 block)
{
	const struct lbrcs_frame *caller = q->caller;
	struct lbrcs_cached entry;

	if (!lbrcs_query_recall(q, &entry, q->own.key, block) || !lbrcs_query_try(q, &entry.rule) ||
	    caller->sp - q->frame->sp != entry.checksum ||
	    (caller->callee ?: caller->pc) != entry.into_function || may_skip_caller(q) ||
	    record_objects(q, lbrcs_query_ask_record(q)))
		return false;
	learn(q, &entry.rule, caller->callee ?: LBRCS_ANY_FUNCTION, true);
	return true;
}

static bool by_closest_blocks(struct lbrcs_query *q, unsigned int shift)
{
	const u64 lower = block_of(q->pc - BIT(shift - 1), shift);

	return by_block(q, lower) || by_block(q, lower + 1);
}

/* Samples fall all over a large function, and each address would take a long reading. */
bool lbrcs_by_neighbour(struct lbrcs_query *q)
{
	return by_closest_blocks(q, SMALL_BLOCK_SHIFT) || by_closest_blocks(q, LARGE_BLOCK_SHIFT);
}

/* It counts as a mere link from now on, unless a record has borne it out. */
static void adopt_link(struct lbrcs_query *q)
{
	const struct lbrcs_rule rule = lbrcs_link_rule(q->sample);

	lbrcs_query_adopt(q, &rule, 0, q->pc,
			  LBRCS_CACHED_BELIEVED |
			  (q->source == LBRCS_FROM_FP ? LBRCS_CACHED_LINK : 0));
}

/* Whether the frame's link is a better guide than a record's return address at @slot. */
static bool link_is_closer(struct lbrcs_query *q, const struct lbrcs_frame *link, u64 slot,
			   u64 entry)
{
	const unsigned int word = lbrcs_word_size(&q->sample->text);

	if (!link || !lbrcs_on_same_stack(q->sample, q->frame->sp, link->sp))
		return false;
	/*
	 * The frame was entered by a jump and has no record, or the record is another fiber's. That
	 * is likely if it has called a distant function, or among links and stale records.
	 */
	if (link->sp <= slot)
		return !q->frame->inexact &&
		       ((entry && q->pc - entry >= LBRCS_SMALL_FUNCTION) ||
			(q->frame->linked && q->lbr->verify)) &&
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

/*
 * A record that has called a distant function is this frame's after a jump. But it is an outer
 * frame's if those between have been lost. So it waits for the other ways if a return address lies
 * below its own, at @slot. One whose @entry is not known errs less than a search would, and waits
 * only for a prologue that has lacked the steps.
 */
static bool record_waits(struct lbrcs_query *q, u64 slot, u64 entry)
{
	if (q->record_has_waited || !q->sample->reads_code || q->pc - entry < LBRCS_LARGE_FUNCTION)
		return false;
	if (entry)
		return !lbrcs_no_return_below(q->lbr->scanner, q->frame, slot);
	return !(q->own.flags & LBRCS_TRIED_PROLOGUE) && lbrcs_spare_steps(q->sample) <= 0;
}

/*
 * A record tells a return address, but not which copy of it is the live one. From that copy the
 * caller's table, if it has one, leads on to the record after.
 */
static bool may_be_dead_copy(struct lbrcs_query *q)
{
	struct lbrcs_sample *sample = q->sample;
	struct lbrcs_region region;
	struct lbrcs_frame outer;
	struct lbrcs_rule rule;
	u64 function;

	sample->region_at(sample, q->caller->pc - 1, &region);
	if (!region.key)
		return false;
	if (!sample->table_rule(sample, q->caller->pc - 1, &rule, &function))
		return true;
	return rule.kind == LBRCS_RULE_REG && rule.base == LBRCS_SP &&
	       !(lbrcs_rule_apply(sample, q->caller, &rule, &outer) &&
		 lbrcs_lbr_may_follow(q->lbr, outer.pc));
}

bool lbrcs_by_record(struct lbrcs_query *q, const struct lbrcs_frame *link)
{
	const u64 slot = lbrcs_lbr_slot(q->lbr, q->frame);
	struct lbrcs_reading reading;
	bool takes_link;
	u64 entry;

	if (!slot)
		return false;
	entry = link || q->sample->reads_code ? lbrcs_lbr_next_entry(q->lbr) : 0;
	takes_link = link_is_closer(q, link, slot, entry);
	/* A link that only agrees with the record is an outer frame's if the record is. */
	if ((!takes_link || link->sp > slot) && record_waits(q, slot, entry)) {
		q->record_has_waited = true;
		return false;
	}
	if (takes_link) {
		*q->caller = *link;
		q->source = LBRCS_FROM_FP;
		if (lbrcs_query_ask_record(q) == LBRCS_RECORD_AGREES && q->frame->callees &&
		    q->sample->reads_code)
			adopt_link(q);
		return true;
	}
	/* The first copy of the return address may be a dead one. The prologue knows better. */
	if (q->pc - entry >= LBRCS_LARGE_FUNCTION ||
	    !lbrcs_read_frame(q->reader, q->frame, LBRCS_FROM_PROLOGUE, entry,
			      LBRCS_PROLOGUE_STEPS, &reading) ||
	    !lbrcs_query_try(q, &reading.rule) ||
	    lbrcs_query_ask_record(q) != LBRCS_RECORD_AGREES) {
		reading.rule = lbrcs_rule_for_slot(q->reader, q->frame, slot, entry);
		if (!lbrcs_query_try(q, &reading.rule))
			return false;
		q->caller->inexact = true;
	}
	if (!q->caller->inexact || !q->sample->reads_code || !may_be_dead_copy(q))
		learn(q, &reading.rule, entry, q->caller->inexact);
	q->source = LBRCS_FROM_LBR;
	return true;
}

bool lbrcs_by_search(struct lbrcs_query *q, const struct lbrcs_frame *link)
{
	const int had = lbrcs_spare_steps(q->sample);
	struct lbrcs_rule rule;
	u64 entry;

	if (!is_untried(q, 0))
		return false;
	entry = lbrcs_search_caller(q->lbr->scanner, q->reader, q->frame, link, &rule);
	if (!entry || !lbrcs_query_try(q, &rule))
		return give_up(q, LBRCS_TRIED_SEARCH, had);
	/* A slot below %rbp depends on the size of the caller's frame, so it too is measured. */
	learn(q, &rule, entry, q->pc - entry >= LBRCS_LARGE_FUNCTION || rule.offset <= 0);
	q->source = LBRCS_FROM_RULES;
	return true;
}

bool lbrcs_by_close_link(struct lbrcs_query *q, const struct lbrcs_frame *link)
{
	if (!q->sample->reads_code || !link || q->frame->inexact ||
	    !lbrcs_link_is_own(q->lbr->scanner, q->frame, link))
		return false;
	*q->caller = *link;
	q->source = LBRCS_FROM_FP;
	adopt_link(q);
	return true;
}

/*
 * The link would leave out the caller of a function that has no frame. That shows if the link's
 * call has led to another function, and the top of the stack holds a return address into that one.
 * A function that is known to have made a call has a frame, as the ABI aligns the stack for that.
 */
static bool by_owner_of_link(struct lbrcs_query *q, const struct lbrcs_frame *link)
{
	const struct lbrcs_rule rule = lbrcs_entry_rule(q->sample);
	u64 owner;

	if (!q->sample->reads_code || !link->callee || q->frame->site == LBRCS_SITE_CALL)
		return false;
	owner = lbrcs_past_stub(q->sample, link->callee);
	return q->pc - owner >= LBRCS_SMALL_FUNCTION && lbrcs_query_try(q, &rule) &&
	       q->caller->site == LBRCS_SITE_CALL && q->caller->pc - owner < LBRCS_SMALL_FUNCTION;
}

bool lbrcs_by_link(struct lbrcs_query *q, const struct lbrcs_frame *link)
{
	const bool last_resort = q->own.flags & LBRCS_TRIED_SEARCH &&
				 lbrcs_spare_steps(q->sample) > 0;
	const bool same_stack = lbrcs_on_same_stack(q->sample, q->frame->sp, link->sp);

	/*
	 * If the other ways have only lacked the steps, a doubtful link waits for them. One to
	 * another stack is doubtful, as a function may change stacks without making a link.
	 */
	if (!lbrcs_link_is_sound(q->lbr->scanner, q->frame, link) ||
	    (!last_resort && q->sample->reads_code &&
	     (!same_stack || lbrcs_link_seems_outer(q->sample, q->frame, link))))
		return false;
	q->source = LBRCS_FROM_FP;
	if (by_owner_of_link(q, link))
		return true;
	*q->caller = *link;
	if (last_resort && same_stack && q->own.rule.kind == LBRCS_RULE_NONE &&
	    link->site == LBRCS_SITE_CALL)
		adopt_link(q);
	return true;
}
