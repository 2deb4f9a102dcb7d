// SPDX-License-Identifier: GPL-2.0
/*
 * A return address on the stack may be a dead one, an outer frame's or another fiber's.
 * It is taken for this frame's only if its call leads here. A direct call, or else an
 * LBR record, names the function that was called, and that function's code tells where
 * its return address must be.
 */

#include <linux/kernel.h>

#include "frame_pointer.h"
#include "search.h"

/* How much of the stack is searched. */
#define SEARCHED_FRAME	1024
/* How far below a link on another stack the frames that it skips are looked for. */
#define SKIPPED_FRAMES	256
#define DISPATCH_STEPS	(LBRCS_READING_STEPS / 4)

/*
 * An interpreter or a switch makes its frame and then jumps to where no reading can
 * follow. Finds the rule at that jump in the function at @entry, if it has a frame there.
 */
static bool rule_at_dispatch(struct lbrcs_sample *sample, struct lbrcs_reader *reader, u64 entry,
			     struct lbrcs_rule *rule)
{
	const struct lbrcs_question q = {
		LBRCS_TO_DISPATCH, entry, .steps = min(lbrcs_spare_steps(sample), DISPATCH_STEPS)
	};
	struct lbrcs_reading reading;

	if (!sample->reads_code || !lbrcs_is_user(entry) ||
	    !lbrcs_read(reader, &q, &reading) || reading.rule.kind != LBRCS_RULE_REG)
		return false;
	*rule = reading.rule;
	return rule->base == LBRCS_SP && !lbrcs_rule_is_entry(rule, lbrcs_word_size(&sample->text));
}

/* The rule that finds @frame's return address at @slot. Its function is at @entry, or that is 0. */
struct lbrcs_rule lbrcs_rule_for_slot(struct lbrcs_matcher *m, struct lbrcs_reader *reader,
				      const struct lbrcs_frame *frame, u64 slot, u64 entry)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	const s32 size = slot + lbrcs_word_size(&sample->text) - frame->sp;
	struct lbrcs_rule rule;

	if (rule_at_dispatch(sample, reader, entry, &rule) && rule.offset <= size) {
		rule.offset = size;
		return rule;
	}
	/* If %rbp cannot be the caller's, the function has saved that, and most do so first. */
	return lbrcs_make_rule(LBRCS_SP, size,
			       slot == frame->sp || lbrcs_on_same_stack(sample, slot, frame->bp) ?
			       LBRCS_SAVED_UNCHANGED : LBRCS_SAVED_BELOW_CFA | 2);
}

/* Whether the function at @entry, if it is @frame's, has a frame that ends at @cfa. Then sets @rule. */
static bool has_frame_to(struct lbrcs_sample *sample, struct lbrcs_reader *reader,
			 const struct lbrcs_frame *frame, u64 entry, u64 cfa, struct lbrcs_rule *rule)
{
	const bool other_stack = !lbrcs_on_same_stack(sample, frame->sp, cfa);
	const struct lbrcs_question q = {
		other_stack ? LBRCS_FROM_ENTRY : LBRCS_FROM_PROLOGUE, entry, frame->pc,
		lbrcs_after_call(frame), min(lbrcs_spare_steps(sample), DISPATCH_STEPS)
	};
	struct lbrcs_reading reading;

	if (!lbrcs_read(reader, &q, &reading))
		return false;
	*rule = reading.rule;
	if (rule->kind != LBRCS_RULE_NONE)
		return rule->offset == cfa - (rule->base == LBRCS_SP ? frame->sp : frame->bp);
	/* It has changed stacks, and %rbp is all that still leads to the old one. */
	*rule = lbrcs_make_rule(LBRCS_BP, cfa - frame->bp, LBRCS_SAVED_UNCHANGED);
	return frame->bp - cfa < SKIPPED_FRAMES;
}

/* Whether the table of @frame, which a search has found, leads on to a direct call of its function. */
static bool table_leads_on(struct lbrcs_sample *sample, const struct lbrcs_frame *frame)
{
	struct lbrcs_region region;
	struct lbrcs_frame caller;
	struct lbrcs_rule rule;
	u64 function;

	sample->region_at(sample, frame->pc - 1, &region);
	return region.key && sample->table_rule(sample, frame->pc - 1, &rule, &function) &&
	       (rule.base == LBRCS_SP || rule.base == LBRCS_BP) &&
	       lbrcs_rule_apply(sample, frame, &rule, &caller) &&
	       lbrcs_site_of(sample, caller.pc, &caller.callee) == LBRCS_SITE_CALL &&
	       lbrcs_past_stub(sample, caller.callee) == function;
}

/*
 * A JIT's code may run in the frame of the interpreter that has jumped to it, and add to
 * that frame. Whether @found has called such an interpreter, at @entry. If it has called
 * through a pointer, it must at least be live itself. Then sets @rule.
 */
static bool has_called_host(struct lbrcs_matcher *m, struct lbrcs_reader *reader,
			    const struct lbrcs_frame *frame, const struct lbrcs_frame *found,
			    u64 entry, struct lbrcs_rule *rule)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	const s32 size = found->sp - frame->sp;

	if (!entry) {
		*rule = lbrcs_rule_for_slot(m, reader, frame, lbrcs_slot_of(sample, found), 0);
		return !(found->sp % 16) && table_leads_on(sample, found);
	}
	if (!rule_at_dispatch(sample, reader, entry, rule) || rule->offset > size)
		return false;
	rule->offset = size;
	return true;
}

/**
 * lbrcs_search_caller() - search the stack for a call that leads to a frame
 * @m: the sample's records
 * @reader: scratch space
 * @frame: the frame
 * @link: the caller that its frame pointer gives, or NULL
 * @rule: the result
 *
 * The frame's return address lies no farther out than the link's. If that is on another
 * stack, the frame has left that stack, and its return address lies below the link.
 *
 * Return: the function that @rule's caller must have called, or 0 if there is no rule.
 */
u64 lbrcs_search_caller(struct lbrcs_matcher *m, struct lbrcs_reader *reader,
			const struct lbrcs_frame *frame, const struct lbrcs_frame *link,
			struct lbrcs_rule *rule)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	const u64 pc = lbrcs_lookup_pc(frame);
	const bool generated = sample->code_at(sample, pc) == LBRCS_CODE_GENERATED;
	u64 end = lbrcs_scan_limit(sample, frame->sp, SEARCHED_FRAME), closest = 0;
	struct lbrcs_frame found = {
		.sp = frame->sp, .bp = frame->bp, .ip = frame->ip + 1, .callees = 1
	};

	lbrcs_lbr_catch_up(m, frame);
	if (link && !lbrcs_on_same_stack(sample, frame->sp, link->sp)) {
		found.sp = link->sp - SKIPPED_FRAMES;
		end = link->sp;
	} else if (link) {
		end = min(end, link->sp);
	}
	while (lbrcs_scan_return(m->scanner, end, &found)) {
		const u64 entry = found.callee ? lbrcs_past_stub(sample, found.callee) :
						 lbrcs_lbr_entry_for(m, found.pc);

		/* Functions do not overlap, so only the closest entry below @pc can be its own. */
		if (pc - entry < LBRCS_LARGE_FUNCTION) {
			closest = max(closest, entry);
			if (entry == closest && has_frame_to(sample, reader, frame, entry, found.sp, rule))
				return entry;
		} else if (generated && has_called_host(m, reader, frame, &found, entry, rule)) {
			return entry ?: LBRCS_ANY_FUNCTION;
		}
	}
	return 0;
}
