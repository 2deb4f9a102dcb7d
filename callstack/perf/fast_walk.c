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

#define READY		(LBRCS_RULE_SIMPLE | LBRCS_RULE_ENDS_CALL | LBRCS_RULE_CHECKED)

/**
 * struct frame - how far the walk has come
 * @address: in the frame's function: the sampled IP, or a return address less 1
 * @sp: its stack pointer
 * @bp: its frame pointer
 * @stack_end: no frame lies above this
 * @ip: where its caller goes in the chain
 * @end: the end of the room for the chain
 * @needs: the flags that a caller's rule must have, to be used without more ado
 */
struct frame {
	u64 address, sp, bp;
	u64 stack_end;
	u64 *ip, *end;
	u8 needs;
};

enum stop { STOP_NONE, STOP_ROOT, STOP_FULL, STOP_FAILED };

/* Moves to the caller by a simple @row. User access is open. */
static __always_inline enum stop step(struct frame *frame, const struct lbrcs_row *row)
{
	u64 cfa = frame->sp + row->offset, ret;

	if (row->base != LBRCS_SP) {
		if (unlikely(row->base != LBRCS_BP))
			return STOP_ROOT;
		cfa = frame->bp - frame->sp;
		if (unlikely(cfa > frame->stack_end - frame->sp || cfa % 8))
			return STOP_FAILED;
		/* Not even speculatively may the user's %rbp lead into the kernel. */
		cfa = frame->sp + array_index_nospec(cfa, (unsigned long)LBRCS_THREAD_STACK) +
		      row->offset;
	}
	if (unlikely(frame->ip == frame->end))
		return STOP_FULL;
	if (unlikely(cfa > frame->stack_end))
		return STOP_FAILED;

	unsafe_get_user(ret, (u64 __user *)cfa - 1, fault);
	if (row->saved[0] != LBRCS_SAVED_UNCHANGED)
		unsafe_get_user(frame->bp,
				(u64 __user *)cfa + LBRCS_SAVED_BELOW_CFA - row->saved[0], fault);
	*frame->ip++ = ret;
	frame->address = ret - 1;
	frame->sp = cfa;
	return STOP_NONE;
fault:
	return STOP_FAILED;
}

/*
 * Takes frames for as long as their rules are in the cache and ready. The first
 * needs only the flags in @needs. No call may be made while user access is open.
 */
static __always_inline enum stop run(struct lbrcs_lookup *lookup, struct frame *frame, u8 needs)
{
	struct lbrcs_rule_cache *cache = lookup->cache;
	const struct lbrcs_mapping *mapping;
	const struct lbrcs_rule_slot *slot;
	enum stop stop = STOP_NONE;
	u64 key, address;

	if (!user_access_begin(u64_to_user_ptr(frame->sp), frame->stack_end - frame->sp))
		return STOP_FAILED;
	while ((mapping = lbrcs_maps_find(lookup->maps, frame->address))) {
		key = lbrcs_mapping_key(lookup, mapping, false);
		if (unlikely(!key))
			break;
		do {
			address = frame->address - mapping->bias;
			slot = lbrcs_rule_slot(cache, key, address);
			if (unlikely(slot->address != address || slot->key != key ||
				     ~slot->rule.flags & needs))
				goto out;
			stop = step(frame, &slot->rule.row);
			if (unlikely(stop))
				goto out;
			needs = frame->needs;
		} while (frame->address >= mapping->start && frame->address < mapping->end);
	}
out:
	user_access_end();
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
static noinline enum stop take_new_frame(struct lbrcs_view *view, struct frame *frame,
					 unsigned int index, int *position)
{
	struct lbrcs_sample *sample = &view->sample;
	struct lbrcs_frame_rule *rule;
	enum stop stop;
	u64 from;

	sample->budget -= COST_STOP;
	if (sample->budget < RESERVE)
		return STOP_FAILED;
	rule = lbrcs_lookup_rule(&view->lookup, sample, frame->address);
	if ((rule->flags & (LBRCS_RULE_SIMPLE | LBRCS_RULE_DISPUTED)) != LBRCS_RULE_SIMPLE ||
	    (index && !may_follow_call(sample, rule, frame->address + 1)) ||
	    !user_access_begin(u64_to_user_ptr(frame->sp), frame->stack_end - frame->sp))
		return STOP_FAILED;
	stop = step(frame, &rule->row);
	user_access_end();
	if (stop || rule->flags & LBRCS_RULE_CHECKED || !(frame->needs & LBRCS_RULE_CHECKED))
		return stop;

	from = lbrcs_cpu_source(index, position);
	if (!from)
		frame->needs &= ~LBRCS_RULE_CHECKED;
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
	struct frame frame = {
		.address = regs->ip, .sp = regs->sp, .bp = regs->bp,
		.stack_end = own_stack_end(regs->sp),
		.ip = chain->ips + 1, .end = chain->ips + chain->max,
		.needs = READY,
	};
	u8 needs = READY & ~LBRCS_RULE_ENDS_CALL;
	int position = -1;
	enum stop stop;

	if (unlikely(!frame.stack_end))
		return false;
	chain->ips[0] = regs->ip;
	while (!(stop = run(&view->lookup, &frame, needs))) {
		/* A copy, so that the inner loop can keep the frame in registers. */
		struct frame next = frame;

		stop = take_new_frame(view, &next, frame.ip - chain->ips - 1, &position);
		frame = next;
		if (stop)
			break;
		needs = frame.needs;
	}
	chain->nr = frame.ip - chain->ips;
	chain->end = stop == STOP_ROOT ? LBRCS_END_ROOT : LBRCS_END_DEPTH;
	if (likely(stop != STOP_FAILED))
		return true;
	view->sample.budget -= chain->nr * COST_FRAME;
	return false;
}
