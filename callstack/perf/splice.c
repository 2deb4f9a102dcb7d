// SPDX-License-Identifier: GPL-2.0
/*
 * Puts the module's chain in place of the kernel's walk of frame pointers. The
 * kernel has three such walks. The hook on the entry of each writes the chain,
 * and leaves the function itself no room to add to it.
 *
 * Each site is called only from other files, so that it cannot be inlined.
 */

#include <linux/percpu.h>
#include <linux/perf_event.h>
#include <linux/sched/task_stack.h>
#include <linux/stacktrace.h>
#ifdef CONFIG_UNWIND_USER
#include <linux/unwind_user.h>
#endif

#include "allowance.h"
#include "cut.h"
#include "splice.h"

/* What one of ftrace's user_stack records holds. */
#define TRACE_FRAMES	8

/*
 * perf_callchain_user() is given the user's registers, and not those that the
 * event interrupted. Its only caller is get_perf_callchain(), whose hook stores
 * the moment here, for its own CPU and context level.
 */
static DEFINE_PER_CPU(struct lbrcs_moment[PERF_NR_CONTEXTS], moments);

/* BPF may be preemptible, but then at task level, where the saved registers are always current. */
static __always_inline struct lbrcs_moment *this_moment(void)
{
	return raw_cpu_ptr(&moments[interrupt_context_level()]);
}

/* Context: Any. */
static LBRCS_HANDLER(on_callchain)
{
	lbrcs_moment_set(this_moment(), lbrcs_ptr_arg(fregs, 0));
}

/* The moment of this context level's last callchain. Any context, with preemption off. */
struct lbrcs_moment lbrcs_splice_moment(void)
{
	return *this_moment();
}

static __always_inline void splice(struct perf_callchain_entry_ctx *ctx, struct pt_regs *regs)
{
	struct lbrcs_moment *moment = this_moment();
	struct lbrcs_request request = { .moment = moment, .kernel_frames = ctx->nr };
	struct lbrcs_chain chain = {
		.ips = &ctx->entry->ip[ctx->entry->nr], .max = ctx->max_stack - ctx->nr
	};

	if (unlikely(!lbrcs_is_enabled() || ctx->contexts_maxed || ctx->nr >= ctx->max_stack))
		return;
	/* perf has stored PERF_CONTEXT_USER by now, and BPF stores no such marker. */
	if (!ctx->contexts) {
		lbrcs_demand_from_unknown();
		/* bpf_get_task_stack() passes the saved registers, whatever was interrupted. */
		if (moment->phase == LBRCS_IN_USER)
			moment->phase = LBRCS_IN_KERNEL;
	}

	if (!lbrcs_allowed_chain(&request, regs, &chain))
		return;
	if (unlikely(chain.end != LBRCS_END_ROOT))
		lbrcs_cut_mark(&chain);
	ctx->entry->nr += chain.nr;
	ctx->nr += chain.nr;
	ctx->max_stack = 0;
}

/* For perf and BPF. Context: Any. */
static LBRCS_HANDLER(on_user_callchain)
{
	preempt_disable_notrace();
	splice(lbrcs_ptr_arg(fregs, 0), lbrcs_ptr_arg(fregs, 1));
	preempt_enable_notrace();
}

/* Builds the current task's @chain. Returns false if the kernel's own walk is to be used. */
static bool walk_current(struct lbrcs_chain *chain)
{
	static const struct lbrcs_moment moment = { .phase = LBRCS_IN_KERNEL };
	struct lbrcs_request request = { .moment = &moment };
	bool built;

	preempt_disable_notrace();
	built = lbrcs_allowed_chain(&request, current_pt_regs(), chain);
	preempt_enable_notrace();
	return built;
}

static bool consume_nothing(void *cookie, unsigned long address)
{
	return false;
}

/*
 * For ftrace's option userstacktrace. The function goes on to call
 * consume_nothing(), and unloading waits for that as it does for this hook.
 *
 * Context: Any but NMI, with preemption off.
 */
static LBRCS_HANDLER(on_trace_walk)
{
	const stack_trace_consume_fn consume = lbrcs_ptr_arg(fregs, 0);
	u64 ips[TRACE_FRAMES];
	struct lbrcs_chain chain = { .ips = ips, .max = ARRAY_SIZE(ips) };
	unsigned int n;

	if (!lbrcs_is_enabled())
		return;
	lbrcs_demand_from_unknown();
	if (!walk_current(&chain))
		return;
	for (n = 0; n < chain.nr && consume(lbrcs_ptr_arg(fregs, 1), ips[n]); n++)
		;
	lbrcs_set_first_arg(fregs, consume_nothing);
}

#ifdef CONFIG_UNWIND_USER
/* Written by unwind_user(), and never read. */
static DEFINE_PER_CPU(struct unwind_stacktrace, discarded);

/* Whether at most @max frame pointers lead up the stack to a page that cannot be read now. */
static bool links_lead_to_absent_page(struct pt_regs *regs, unsigned int max)
{
	const unsigned int word = user_64bit_mode(regs) ? 8 : 4;
	unsigned long sp = regs->sp, bp = regs->bp;

	for (; max && bp - sp < LBRCS_THREAD_STACK && !(bp % word); max--) {
		sp = bp + 2 * word;
		bp = 0;
		if (copy_from_user_nmi(&bp, (void __user *)sp - 2 * word, word))
			return true;
	}
	return false;
}

/*
 * For perf's deferred callchains. The kernel's own walk may wait for a page here, and a hook
 * may not. So that walk is left a stack on which it would get further.
 *
 * Context: The task, on its way to user mode or to its end.
 */
static LBRCS_HANDLER(on_deferred_walk)
{
	struct unwind_stacktrace *trace = lbrcs_ptr_arg(fregs, 0);
	struct lbrcs_chain chain = { .ips = (u64 *)trace->entries, .max = lbrcs_arg(fregs, 1) };

	if (!lbrcs_is_enabled() || !chain.max || !walk_current(&chain))
		return;
	if (chain.end > LBRCS_END_DEPTH) {
		if (links_lead_to_absent_page(current_pt_regs(), chain.max))
			return;
		lbrcs_cut_mark(&chain);
	}
	trace->nr = chain.nr;
	lbrcs_set_first_arg(fregs, raw_cpu_ptr(&discarded));
	lbrcs_set_second_arg(fregs, 0);
}
#endif

struct lbrcs_hook lbrcs_splice_hooks[] = {
	LBRCS_HOOK(on_callchain, "get_perf_callchain"),
	LBRCS_HOOK(on_user_callchain, "perf_callchain_user"),
	LBRCS_HOOK(on_trace_walk,
		   LBRCS_SITE_IF(IS_ENABLED(CONFIG_TRACING), "arch_stack_walk_user")),
#ifdef CONFIG_UNWIND_USER
	LBRCS_HOOK(on_deferred_walk, "unwind_user"),
#endif
	{}
};
