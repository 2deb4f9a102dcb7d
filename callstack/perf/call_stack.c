// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the branch stack for --call-graph lbr: a leaf and its callers, all of
 * one moment.
 *
 * A precise event has two moments, that of its PEBS record and that of the
 * interrupt, and the task calls and returns in between. The stack in memory is
 * the interrupt's, so only that moment's calls can be checked. The record's are
 * used if it has them and the check finds no fault in the LBR.
 */

#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>

#include "allowance.h"
#include "call_stack.h"
#include "lbr.h"
#include "splice.h"
#include "unwind/marker.h"

#define OPCODE_RET		0xc3
#define OPCODE_RET_IMM		0xc2
#define OPCODE_CALL		0xe8
#define OPCODE_INDIRECT		0xff
#define PREFIX_BND		0xf2
#define PREFIX_REP		0xf3
#define MODRM_OPERATION		0x38
#define MODRM_CALL		0x10
#define DIRECT_CALL_SIZE	5
#define MAX_CALL_SIZE		7	/* without prefixes */

static void add_call(struct perf_branch_stack *stack, u64 site)
{
	if (stack->nr < lbrcs_lbr_depth())
		lbrcs_add_branch(stack, site, 0);
}

/* Adds the callers of @chain from frame @first on, as far as the LBR confirmed them. */
static void add_chain(struct perf_branch_stack *stack, const struct lbrcs_chain *chain,
		      unsigned int first)
{
	for (; first < chain->found->nr_confirmed; first++)
		add_call(stack, chain->sites[first]);
}

static bool is_padding(u64 from)
{
	return from == LBRCS_PADDING;
}

/* The index of the newest record that is neither a user's call nor padding, or @records->nr. */
static unsigned int first_marker(const struct lbrcs_records *records)
{
	unsigned int n = 0;

	while (n < records->nr &&
	       (records->from[n] < TASK_SIZE_MAX || is_padding(records->from[n])))
		n++;
	return n;
}

/* The frame after those that the first @nr records name, or 0 unless @chain begins with them. */
static unsigned int frame_after(const struct lbrcs_chain *chain,
				const struct lbrcs_records *records, unsigned int nr)
{
	unsigned int n, frame = 1;

	for (n = 0; n < nr; n++) {
		if (is_padding(records->from[n]))
			continue;
		if (frame >= chain->found->nr_confirmed ||
		    chain->sites[frame++] != records->from[n])
			return 0;
	}
	return frame;
}

static bool read_code(void *to, u64 from, unsigned int size)
{
	return !copy_from_user_nmi(to, u64_to_user_ptr(from), size);
}

static bool is_return(u64 ip)
{
	u8 opcode;

	if (!read_code(&opcode, ip, 1))
		return false;
	if ((opcode == PREFIX_REP || opcode == PREFIX_BND) && !read_code(&opcode, ip + 1, 1))
		return false;
	return opcode == OPCODE_RET || opcode == OPCODE_RET_IMM;
}

/* Whether a call may end at @ip. A retpoline's return goes to a function's start instead. */
static bool may_follow_call(u64 ip)
{
	u8 text[MAX_CALL_SIZE];
	unsigned int n;

	if (!read_code(text, ip - sizeof(text), sizeof(text)))
		return false;
	for (n = 0; n + 1 < sizeof(text); n++) {
		if (text[n] == OPCODE_INDIRECT && (text[n + 1] & MODRM_OPERATION) == MODRM_CALL)
			return true;
	}
	return text[sizeof(text) - DIRECT_CALL_SIZE] == OPCODE_CALL;
}

/*
 * Adds the callers of @ip, the sample's user IP, from its PEBS record. @chain is
 * the interrupt's. Returns false, with nothing added, if they are in doubt.
 */
static noinline bool add_recorded(struct perf_branch_stack *stack, const struct perf_event *event,
				  u64 ip, const struct lbrcs_chain *chain, unsigned int *top)
{
	struct lbrcs_pebs_calls pebs;
	const struct lbrcs_records *then = &pebs.recorded, *now;
	unsigned int n = 0, nr_then, nr_now, outer;
	bool in_handler;

	if (!lbrcs_pebs_take_calls(event, &pebs))
		return false;
	now = pebs.at_interrupt;
	nr_then = first_marker(then);
	nr_now = first_marker(now);
	in_handler = nr_then < then->nr;

	/*
	 * Calls and returns do not change the number of stale records. So if there
	 * is none at the interrupt, there was none in the record either.
	 */
	outer = frame_after(chain, now, nr_now);
	if (!outer || (in_handler ? nr_now == now->nr || then->from[nr_then] != now->from[nr_now] :
				    nr_now < now->nr))
		return false;

	/* The record has the state after the instruction. Undo its call or return. */
	if (ip != pebs.unmodified) {
		if (nr_then && then->from[0] == ip) {
			n = 1;
		} else if (is_return(ip)) {
			if (!may_follow_call(pebs.unmodified))
				return false;
			add_call(stack, pebs.unmodified - 1);
		}
	}
	*top += then->nr - now->nr + stack->nr - n;

	for (; n < nr_then; n++) {
		if (!is_padding(then->from[n]))
			add_call(stack, then->from[n]);
	}
	/* From the signal frame outwards, the two moments have the same stack. */
	if (in_handler)
		add_chain(stack, chain, outer);
	return true;
}

/**
 * lbrcs_fill_call_stack() - make the branch stack of a sample
 * @event: the event that samples
 * @regs: the sample's registers
 * @stack: empty, with room for %LBRCS_MAX_RECORDS entries
 *
 * Context: Any, with preemption off; that of the event's overflow handler.
 */
void lbrcs_fill_call_stack(struct perf_event *event, struct pt_regs *regs,
			   struct perf_branch_stack *stack)
{
	const unsigned int depth = lbrcs_lbr_depth();
	const bool precise = event->attr.precise_ip && !is_software_event(event);
	const bool in_user = user_mode(regs);
	u64 leaf = in_user ? regs->ip : current_pt_regs()->ip;
	u64 ips[LBRCS_MAX_RECORDS + 1], sites[LBRCS_MAX_RECORDS + 1];
	struct lbrcs_chain chain = { .ips = ips, .sites = sites, .max = depth + 1 };
	struct lbrcs_moment moment = { .phase = LBRCS_IN_ENTRY_CODE };
	struct lbrcs_request request = {
		.moment = &moment,
		.quiet = event->attr.sample_type & PERF_SAMPLE_CALLCHAIN &&
			 !event->attr.exclude_callchain_user,
	};

	if (!lbrcs_is_enabled() || !lbrcs_event_is_current(event) || !current->mm ||
	    current->flags & (PF_KTHREAD | PF_IO_WORKER | PF_VCPU))
		return;

	/*
	 * The registers of a PEBS record are older than the LBR and the stack, and do not
	 * tell what was interrupted. The driver has just made a callchain from those that do,
	 * unless the event excludes both of its parts.
	 */
	if (!precise)
		lbrcs_moment_set(&moment, regs);
	else if (!event->attr.exclude_callchain_kernel || !event->attr.exclude_callchain_user)
		moment = lbrcs_splice_moment();
	if (lbrcs_allowed_chain(&request, in_user && !precise ? regs : current_pt_regs(), &chain)) {
		if (!precise || !in_user ||
		    !add_recorded(stack, event, leaf, &chain, &request.top)) {
			leaf = ips[0];
			add_chain(stack, &chain, 1);
		}
		stack->hw_idx = request.top % depth;
	}
	/*
	 * perf may take the innermost frame from the first entry, even if there is
	 * none. It makes no frame of a context marker.
	 */
	if (!stack->nr)
		lbrcs_add_branch(stack, PERF_CONTEXT_USER, 0);
	stack->entries[0].to = leaf;
}
