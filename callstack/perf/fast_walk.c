// SPDX-License-Identifier: GPL-2.0
/*
 * The common chain, made quick: 64-bit code on its thread's own stack, in which
 * every frame has a simple rule. Such a frame takes one look-up in the rule
 * cache and one read of the stack. The LBR is read one entry at a time, and only
 * for rules that no record has checked yet.
 *
 * At anything else this gives up, and the chain builder starts from the leaf.
 */

#include <linux/nospec.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "fast_walk.h"
#include "lbr/context_switch.h"

/* The cost of leaving the inner loop, and of a frame inside it. */
#define COST_STOP	200
#define COST_FRAME	35
/* What is left to the chain builder, if the cache is too cold for the whole chain. */
#define RESERVE		(LBRCS_BUDGET / 8)

#define OF_CALLER	(LBRCS_RULE_ENDS_CALL | LBRCS_RULE_PROMOTED)
#define READY		(LBRCS_RULE_SIMPLE | LBRCS_RULE_CHECKED | OF_CALLER)

/**
 * struct frame - how far the walk has come, kept in registers
 * @address: in the frame's function: the sampled IP, or a return address less 1
 * @sp: its stack pointer
 * @bp: its frame pointer
 * @ip: where its caller goes in the chain
 */
struct frame {
	u64 address, sp, bp;
	u64 *ip;
};

/**
 * struct fast_walk - what the inner loop can leave in memory
 * @stack_end: no frame lies above this
 * @start: where the first caller goes in the chain
 * @end: the end of the room for the chain
 * @lbr_end: the end of the part of it that the LBR could hold
 * @needs: the flags that a caller's rule must have, to be used without more ado
 * @unready: the cached rule that it has stopped at for lack of them, or NULL
 */
struct fast_walk {
	u64 stack_end;
	u64 *start, *end, *lbr_end;
	unsigned int needs;
	struct lbrcs_frame_rule *unready;
};

enum stop { STOP_NONE, STOP_ROOT, STOP_FULL, STOP_FAILED };

/* Opens user access for all that simple rules can read, from the frame at @sp outwards. */
static __always_inline bool stack_access_begin(const struct fast_walk *walk, u64 sp)
{
	sp -= LBRCS_RED_ZONE;
	return user_access_begin(u64_to_user_ptr(sp), walk->stack_end - sp);
}

/* Moves to the caller by a simple @row. User access is open. */
static __always_inline enum stop step(const struct fast_walk *walk, struct frame *frame,
				      const struct lbrcs_rule *row)
{
	u64 cfa = frame->sp + row->offset, ret, saved;

	if (unlikely(row->base != LBRCS_SP)) {
		if (unlikely(row->base != LBRCS_BP))
			return STOP_ROOT;
		cfa = frame->bp - frame->sp;
		if (unlikely(cfa > walk->stack_end - frame->sp || cfa % 8))
			return STOP_FAILED;
		/* Not even speculatively may the user's %rbp lead into the kernel. */
		cfa = frame->sp + array_index_nospec(cfa, (unsigned long)LBRCS_THREAD_STACK) +
		      row->offset;
	}
	if (unlikely(frame->ip == walk->end))
		return STOP_FULL;
	if (unlikely(cfa > walk->stack_end))
		return STOP_FAILED;

	unsafe_get_user(ret, (u64 __user *)cfa - 1, fault);
	saved = row->saved[0];
	if (saved != LBRCS_SAVED_UNCHANGED) {
		long words = -(long)saved;

		/* So that all of the address is worked out in the load. */
		OPTIMIZER_HIDE_VAR(words);
		unsafe_get_user(frame->bp, (u64 __user *)cfa + LBRCS_SAVED_BELOW_CFA + words,
				fault);
	}
	*frame->ip++ = ret;
	frame->address = ret - 1;
	frame->sp = cfa;
	return STOP_NONE;
fault:
	return STOP_FAILED;
}

/* Whether @rule will do for @frame, although it lacks some of the flags that callers need. */
static __always_inline bool will_do(struct fast_walk *walk, const struct frame *frame,
				    struct lbrcs_frame_rule *rule)
{
	const unsigned int excused = frame->ip == walk->start ? OF_CALLER : 0;

	/* Or the loop keeps copies in registers for this rare case. */
	barrier();
	if (frame->ip >= walk->lbr_end)
		walk->needs &= ~LBRCS_RULE_CHECKED;
	if (!(walk->needs & ~(rule->flags | excused)))
		return true;
	walk->unready = rule;
	return false;
}

/*
 * Takes frames for as long as their rules are in the cache and ready. No call may
 * be made while user access is open.
 */
static noinline enum stop take_ready_frames(struct lbrcs_lookup *lookup, struct fast_walk *walk,
					    struct frame *first)
{
	struct lbrcs_rule_cache *const cache = lookup->cache;
	const struct lbrcs_mapping *mapping;
	struct lbrcs_rule_slot *slot;
	struct frame frame = *first;
	enum stop stop = STOP_NONE;

	if (!stack_access_begin(walk, frame.sp))
		return STOP_FAILED;
	while ((mapping = lbrcs_lookup_table(lookup, frame.address, false))) {
		const u64 key = lookup->key;

		do {
			if (unlikely(!lbrcs_rule_cached(cache, key, frame.address - mapping->bias,
							&slot)))
				goto out;
			if (unlikely(walk->needs & ~slot->rule.flags) &&
			    !will_do(walk, &frame, &slot->rule))
				goto out;
			stop = step(walk, &frame, &slot->rule.row);
			if (unlikely(stop))
				goto out;
		} while (frame.address >= mapping->start && frame.address < mapping->end);
	}
out:
	user_access_end();
	*first = frame;
	return stop;
}

/* Code may be paged out, and a forked child has none mapped until it runs it. */
static bool may_follow_call(struct lbrcs_sample *sample, struct lbrcs_frame_rule *rule, u64 ret)
{
	u64 text;

	if (rule->flags & LBRCS_RULE_ENDS_CALL ||
	    lbrcs_read_code(sample, &text, ret - sizeof(text), sizeof(text)) < sizeof(text))
		return true;
	if (!lbrcs_ends_with_call(text))
		return false;
	rule->flags |= LBRCS_RULE_ENDS_CALL;
	return true;
}

/* Takes a frame whose rule is not in the cache, or not ready. @position is the LBR's. */
static enum stop take_new_frame(struct lbrcs_view *view, struct fast_walk *walk,
				struct frame *frame, int *position)
{
	const unsigned int index = frame->ip - walk->start;
	struct lbrcs_sample *sample = &view->sample;
	struct lbrcs_frame_rule *rule;
	enum stop stop;
	u64 from;

	sample->budget -= COST_STOP;
	if (sample->budget < RESERVE)
		return STOP_FAILED;
	rule = walk->unready ?: lbrcs_lookup_rule(&view->lookup, sample, frame->address);
	walk->unready = NULL;
	if (index && !(rule->flags & LBRCS_RULE_PROMOTED))
		rule = lbrcs_lookup_promote(&view->lookup, rule);
	if (!(rule->flags & LBRCS_RULE_SIMPLE) ||
	    (index && !may_follow_call(sample, rule, frame->address + 1)) ||
	    !stack_access_begin(walk, frame->sp))
		return STOP_FAILED;
	stop = step(walk, frame, &rule->row);
	user_access_end();
	if (stop || rule->flags & LBRCS_RULE_CHECKED || !(walk->needs & LBRCS_RULE_CHECKED))
		return stop;

	from = lbrcs_cpu_source(index, position);
	if (!from)
		walk->needs &= ~LBRCS_RULE_CHECKED;
	else if (lbrcs_is_short_call(from, frame->address + 1))
		rule->flags |= LBRCS_RULE_CHECKED;
	else
		return STOP_FAILED;
	return STOP_NONE;
}

/* The end of the thread's own stack, or 0 if @sp is not on it. */
static __always_inline u64 own_stack_end(u64 sp)
{
	const struct mm_struct *mm = current->mm;
	/* C libraries put a thread's control block right above its stack. */
	const u64 end = thread_group_leader(current) ? mm->start_stack : current->thread.fsbase;

	return end - sp < LBRCS_THREAD_STACK && !(sp % 8) ? end : 0;
}

/**
 * lbrcs_fast_walk() - build a chain from simple rules alone
 * @view: its @lookup has a cache, and it is known that user memory @may_read
 * @regs: the registers of 64-bit user code
 * @chain: as for lbrcs_chain_build(), without @sites. Only @nr and @end are set.
 *
 * Context: Any, with preemption and page faults off.
 * Return: false if the chain needs more than that.
 */
bool lbrcs_fast_walk(struct lbrcs_view *view, const struct pt_regs *regs, struct lbrcs_chain *chain)
{
	struct frame frame = { regs->ip, regs->sp, regs->bp, chain->ips + 1 };
	struct fast_walk walk = {
		.stack_end = own_stack_end(regs->sp),
		.start = frame.ip,
		.end = chain->ips + chain->max,
		.lbr_end = frame.ip + lbrcs_lbr_depth(),
		.needs = READY,
	};
	int position = -1;
	enum stop stop;

	if (unlikely(!walk.stack_end))
		return false;
	chain->ips[0] = regs->ip;
	stop = take_ready_frames(&view->lookup, &walk, &frame);
	while (unlikely(!stop))
		stop = take_new_frame(view, &walk, &frame, &position) ?:
		       take_ready_frames(&view->lookup, &walk, &frame);
	chain->nr = frame.ip - chain->ips;
	chain->end = stop == STOP_ROOT ? LBRCS_END_ROOT : LBRCS_END_DEPTH;
	if (likely(stop != STOP_FAILED))
		return true;
	view->sample.budget -= chain->nr * COST_FRAME;
	return false;
}
