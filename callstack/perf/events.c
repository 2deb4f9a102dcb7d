// SPDX-License-Identifier: GPL-2.0
/* Watches perf events and BPF programs come and go, and counts those that want user chains. */

#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/timekeeping.h>

#include "branch_stack.h"
#include "demand.h"
#include "events.h"

/* Programs loaded from this time on are counted. Set once, by the first to be. */
static u64 first_program_time;

static atomic_t nr_rivals;

/* Whether an event is open that takes the LBR whenever it runs. Context: Any. */
bool lbrcs_events_want_lbr(void)
{
	return atomic_read(&nr_rivals);
}

/*
 * The event's PMU has accepted it. An inherited event never outlives its
 * parent, so only the parent is counted.
 *
 * Context: Process context. Must not sleep.
 */
static LBRCS_HANDLER(on_event_alloc)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	if (event->parent)
		return;
	lbrcs_branch_stack_attach(event);
	if (has_branch_stack(event)) {
		lbrcs_marks(event) |= LBRCS_MARK_RIVAL;
		atomic_inc(&nr_rivals);
	}
	if (lbrcs_event_wants_chains(event)) {
		if (lbrcs_is_enabled())
			compat_never_defer(event);
		lbrcs_marks(event) |= LBRCS_MARK_DEMAND;
		lbrcs_demand_add(event->attach_state & PERF_ATTACH_TASK ? event->hw.target : NULL);
	}
}

/* Also called for events that never got that far. Context: as above. */
static LBRCS_HANDLER(on_event_free)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	if (event->parent)
		return;
	if (lbrcs_event_is_counted(event, LBRCS_MARK_RIVAL))
		atomic_dec(&nr_rivals);
	if (lbrcs_event_is_counted(event, LBRCS_MARK_DEMAND))
		lbrcs_demand_remove(!(event->attach_state & PERF_ATTACH_TASK));
	lbrcs_branch_stack_detach(event);
}

/*
 * Whether a program reads user stacks shows only when it runs, which is too
 * late to have recorded them. So any that reads a stack counts.
 *
 * Context: Process context or softirq. Must not sleep.
 */
static LBRCS_HANDLER(on_program)
{
	const struct bpf_prog *prog = lbrcs_ptr_arg(fregs, 0);
	const enum perf_bpf_event_type type = lbrcs_arg(fregs, 1);
	const u64 loaded = prog->aux->load_time;
	u64 first;

	if (!prog->call_get_stack && !prog->has_callchain_buf)
		return;
	if (type == PERF_BPF_EVENT_PROG_LOAD)
		cmpxchg(&first_program_time, 0, loaded);
	first = READ_ONCE(first_program_time);
	if (!first || loaded < first)
		return;

	if (type == PERF_BPF_EVENT_PROG_LOAD)
		lbrcs_demand_add(NULL);
	else if (type == PERF_BPF_EVENT_PROG_UNLOAD)
		lbrcs_demand_remove(true);
}

struct lbrcs_hook lbrcs_event_hooks[] = {
	/* The free hook goes first: an event whose free is missed would be counted for ever. */
	LBRCS_HOOK(on_event_free, "security_perf_event_free"),
	LBRCS_HOOK(on_event_alloc, "security_perf_event_alloc"),
	LBRCS_HOOK(on_program,
		   LBRCS_SITE_IF(IS_ENABLED(CONFIG_BPF_SYSCALL), "perf_event_bpf_event")),
	{}
};
