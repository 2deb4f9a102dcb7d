// SPDX-License-Identifier: GPL-2.0
/*
 * Puts the module's chain in place of the user part of a callchain. perf and
 * BPF both get that part from perf_callchain_user(). The hook on its entry
 * writes the chain, and leaves the function itself no room to add to it.
 */

#include <linux/percpu.h>
#include <linux/perf_event.h>

#include "demand.h"
#include "sample.h"
#include "splice.h"

/*
 * perf_callchain_user() is not told the event, so the hook on perf_callchain()
 * stores the request here, for its own CPU and context level. If none is
 * stored, the caller is BPF.
 */
struct pending_request {
	struct lbrcs_request request;
	bool valid;
};

static DEFINE_PER_CPU(struct pending_request[PERF_NR_CONTEXTS], pending);

static struct pending_request *this_pending(void)
{
	return this_cpu_ptr(&pending[interrupt_context_level()]);
}

/* Context: Any, with preemption off. */
static LBRCS_HANDLER(on_callchain)
{
	const struct perf_event *event = lbrcs_ptr_arg(fregs, 0);
	struct pt_regs *regs = lbrcs_ptr_arg(fregs, 1);
	struct pending_request *here = this_pending();

	here->valid = !event->attr.exclude_callchain_user && current->mm &&
		      lbrcs_event_is_current(event);
	here->request.asker = lbrcs_event_asker(event);
	lbrcs_moment_set(&here->request.moment, regs);
}

/* The moment of this context level's last callchain. Any context, with preemption off. */
struct lbrcs_moment lbrcs_splice_moment(void)
{
	return this_pending()->request.moment;
}

static void splice(struct perf_callchain_entry_ctx *ctx, struct pt_regs *regs)
{
	struct lbrcs_request request = { .asker = LBRCS_ASKER_BPF };
	struct pending_request *here = this_pending();
	struct lbrcs_chain chain;

	if (here->valid)
		request = here->request;
	here->valid = false;
	if (!lbrcs_is_enabled() || ctx->contexts_maxed || ctx->nr >= ctx->max_stack)
		return;

	chain.ips = &ctx->entry->ip[ctx->entry->nr];
	chain.sites = NULL;
	chain.max = ctx->max_stack - ctx->nr;
	if (!lbrcs_sample_chain(&request, regs, &chain))
		return;
	ctx->entry->nr += chain.nr;
	ctx->nr += chain.nr;
	ctx->max_stack = 0;
}

/* Context: Any. */
static LBRCS_HANDLER(on_user_callchain)
{
	preempt_disable_notrace();
	splice(lbrcs_ptr_arg(fregs, 0), lbrcs_ptr_arg(fregs, 1));
	preempt_enable_notrace();
}

struct lbrcs_hook lbrcs_splice_hooks[] = {
	LBRCS_HOOK(on_callchain, "perf_callchain"),
	LBRCS_HOOK(on_user_callchain, "perf_callchain_user"),
	{}
};
