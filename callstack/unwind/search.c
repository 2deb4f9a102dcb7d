// SPDX-License-Identifier: GPL-2.0
/*
 * A return address on the stack may be a dead one, an outer frame's or another fiber's.
 * It is taken for this frame's only if its call leads here. A direct call names the
 * function, and that function's prologue tells where its return address must be.
 */

#include <linux/kernel.h>

#include "frame_pointer.h"
#include "search.h"

/* How much of the stack is searched: above the frame, or below a link on another stack. */
#define SEARCHED_FRAME	1024
#define SKIPPED_FRAMES	256

static struct lbrcs_sample *sample_of(const struct lbrcs_reader *reader)
{
	return container_of(reader->text, struct lbrcs_sample, text);
}

/* As lbrcs_read() for @frame's address, if the sample may read code and has steps to spare. */
bool lbrcs_read_frame(struct lbrcs_reader *reader, const struct lbrcs_frame *frame,
		      enum lbrcs_goal goal, u64 entry, int steps, struct lbrcs_reading *reading)
{
	const struct lbrcs_sample *sample = sample_of(reader);
	const struct lbrcs_question question = {
		goal, entry, frame->pc, lbrcs_after_call(frame),
		min(steps, lbrcs_spare_steps(sample))
	};

	return sample->reads_code && lbrcs_read(reader, &question, reading);
}

/*
 * An interpreter makes its frame and then jumps to where no reading can follow. Finds the
 * rule at that jump in the function at @entry, and stretches it to a frame of @size bytes.
 */
static bool rule_at_dispatch(struct lbrcs_reader *reader, const struct lbrcs_frame *frame,
			     u64 entry, s32 size, struct lbrcs_rule *rule)
{
	struct lbrcs_reading reading;

	if (!lbrcs_is_user(entry) ||
	    !lbrcs_read_frame(reader, frame, LBRCS_TO_DISPATCH, entry, LBRCS_PROLOGUE_STEPS,
			      &reading))
		return false;
	*rule = reading.rule;
	rule->offset = size;
	return rule->kind == LBRCS_RULE_REG && rule->base == LBRCS_SP &&
	       reading.rule.offset <= size &&
	       !lbrcs_rule_is_entry(&reading.rule, lbrcs_word_size(reader->text));
}

/* The rule that finds @frame's return address at @slot. Its function is at @entry, or that is 0. */
struct lbrcs_rule lbrcs_rule_for_slot(struct lbrcs_reader *reader, const struct lbrcs_frame *frame,
				      u64 slot, u64 entry)
{
	const s32 size = slot + lbrcs_word_size(reader->text) - frame->sp;
	struct lbrcs_rule rule;

	if (rule_at_dispatch(reader, frame, entry, size, &rule))
		return rule;
	/* If %rbp cannot be the caller's, the function has saved that, and most do so first. */
	return lbrcs_make_rule(LBRCS_SP, size, slot == frame->sp ||
			       lbrcs_on_same_stack(sample_of(reader), slot, frame->bp) ?
			       LBRCS_SAVED_UNCHANGED : LBRCS_SAVED_BELOW_CFA | 2);
}

/* Whether @frame ends at @cfa if its function is the one at @entry. Then sets @rule. */
static bool has_frame_to(struct lbrcs_reader *reader, const struct lbrcs_frame *frame, u64 entry,
			 u64 cfa, struct lbrcs_rule *rule)
{
	const bool same_stack = lbrcs_on_same_stack(sample_of(reader), frame->sp, cfa);
	struct lbrcs_reading reading;
	struct lbrcs_frame caller;

	if (!lbrcs_read_frame(reader, frame, same_stack ? LBRCS_FROM_PROLOGUE : LBRCS_FROM_ENTRY,
			      entry, LBRCS_PROLOGUE_STEPS, &reading))
		return false;
	*rule = reading.rule;
	if (rule->kind != LBRCS_RULE_NONE)
		return lbrcs_rule_apply(sample_of(reader), frame, rule, &caller) &&
		       caller.sp == cfa;
	/* It has changed stacks, and %rbp is all that still leads to the old one. */
	*rule = lbrcs_make_rule(LBRCS_BP, cfa - frame->bp, LBRCS_SAVED_UNCHANGED);
	return frame->bp - cfa < SKIPPED_FRAMES;
}

/*
 * A dead call of any function below @pc may give a frame of the right size by chance. Tells whether
 * the one at @entry may be such: another prologue lies between, or the steps end before that shows.
 */
static bool may_end_before(struct lbrcs_reader *reader, u64 entry, u64 pc)
{
	const struct lbrcs_sample *sample = sample_of(reader);

	return lbrcs_find_prologue(reader, pc, min_t(u64, pc - entry, LBRCS_SMALL_FUNCTION),
				   min(lbrcs_spare_steps(sample), LBRCS_PROLOGUE_STEPS)) > entry ||
	       lbrcs_spare_steps(sample) <= 0;
}

/* Whether @frame, which a search has found, has a table that leads on to a direct call of it. */
static bool is_live(struct lbrcs_sample *sample, const struct lbrcs_frame *frame)
{
	struct lbrcs_frame caller;
	struct lbrcs_rule rule;
	u64 function;

	return !(frame->sp % 16) && sample->table_rule(sample, frame->pc - 1, &rule, &function) &&
	       lbrcs_rule_apply(sample, frame, &rule, &caller) &&
	       lbrcs_site_of(sample, caller.pc, &caller.callee) == LBRCS_SITE_CALL &&
	       lbrcs_past_stub(sample, caller.callee) == function;
}

/**
 * lbrcs_search_caller() - search the stack for a call that leads to a frame
 * @scanner: the sample and its stack
 * @reader: scratch space
 * @frame: the frame
 * @link: the caller that its frame pointer gives, or NULL
 * @rule: the result
 *
 * The frame's return address lies no farther out than the link's. If that is on another
 * stack, the frame has left that stack, and its return address lies below the link.
 *
 * A JIT's code may run in the frame of the interpreter that has jumped to it, and add to that
 * frame. Its caller has then called such an interpreter, or at least through a pointer.
 *
 * No prologue is sought in such code, which often has none. Nor is it for a frame that has left
 * its stack, as has_frame_to() then reads a whole path from the entry.
 *
 * Return: the function that @rule's caller must have called, or 0 if there is no rule.
 */
u64 lbrcs_search_caller(struct lbrcs_scanner *scanner, struct lbrcs_reader *reader,
			const struct lbrcs_frame *frame, const struct lbrcs_frame *link,
			struct lbrcs_rule *rule)
{
	struct lbrcs_sample *sample = scanner->sample;
	const u64 pc = lbrcs_lookup_pc(frame);
	const bool generated = sample->code_at(sample, pc) == LBRCS_CODE_GENERATED;
	const bool has_left = link && !lbrcs_on_same_stack(sample, frame->sp, link->sp);
	struct lbrcs_frame found = {
		.sp = frame->sp, .bp = frame->bp, .ip = frame->ip + 1, .callees = 1,
	};
	u64 end = lbrcs_scan_limit(sample, frame->sp, SEARCHED_FRAME), closest = 0;

	if (has_left) {
		found.sp = link->sp - SKIPPED_FRAMES;
		end = link->sp;
	} else if (link) {
		end = min(end, link->sp);
	}
	while (lbrcs_scan_return(scanner, end, &found)) {
		const u64 entry = lbrcs_past_stub(sample, found.callee);

		/* Functions do not overlap, so only the closest entry below @pc can be its own. */
		if (entry && pc - entry < LBRCS_LARGE_FUNCTION) {
			if (has_left && found.sp < link->sp && !lbrcs_may_own_link(sample, &found))
				continue;
			closest = max(closest, entry);
			if (entry == closest &&
			    has_frame_to(reader, frame, entry, found.sp, rule) &&
			    (generated || has_left || !may_end_before(reader, entry, pc)))
				return entry;
		} else if (generated && found.callee) {
			if (rule_at_dispatch(reader, frame, entry, found.sp - frame->sp, rule))
				return entry;
		} else if (generated && is_live(sample, &found)) {
			*rule = lbrcs_rule_for_slot(reader, frame,
						    lbrcs_slot_of(sample, &found), 0);
			return LBRCS_ANY_FUNCTION;
		}
	}
	return 0;
}
