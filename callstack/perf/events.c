// SPDX-License-Identifier: GPL-2.0
/*
 * Watches perf events and BPF programs come and go.
 *
 * The kernel sets an event up before it checks the caller's permission, and it
 * frees some refused events without passing a hook. So an event counts only
 * once perf_event_open() has succeeded. Until then, the task work that waits
 * for the result holds a reference to the module.
 */

#include <linux/bpf.h>
#include <linux/compat.h>
#include <linux/filter.h>
#include <linux/sched/task.h>
#include <linux/sched/task_stack.h>
#include <asm/syscall.h>
#include <asm/unistd_32_ia32.h>

#include "branch_stack.h"
#include "demand.h"
#include "events.h"
#include "util/task_work.h"

/* Programs loaded from this time on are counted. Set once, by the first to be. */
static u64 first_program_time;

/* Whether an event is open that takes the LBR whenever it runs. Context: Any. */
bool lbrcs_events_want_lbr(void)
{
	return lbrcs_events_count(LBRCS_USE_RIVAL);
}

/* Not so for an inherited event, or for one of the kernel's own. */
static bool is_being_opened(const struct perf_event *event)
{
	if (event->parent || current->flags & (PF_KTHREAD | PF_IO_WORKER))
		return false;
	return (syscall_get_nr(current, current_pt_regs()) & ~__X32_SYSCALL_BIT) ==
	       (in_ia32_syscall() ? __NR_ia32_perf_event_open : __NR_perf_event_open);
}

static void end_open(struct lbrcs_event *known, bool success)
{
	struct task_struct *target;

	if (lbrcs_event_open_end(known, success, &target) & LBRCS_MARKS_DEMAND)
		lbrcs_demand_opened(target);
	if (target)
		put_task_struct(target);
}

/* Context: Task work, which runs before a tracer can change the result. */
static void after_open(void *known)
{
	end_open(known, !syscall_get_error(current, current_pt_regs()));
}

/* Returns false if @event does not get @marks. */
static bool mark(const struct perf_event *event, unsigned int marks)
{
	struct lbrcs_event *known;

	if (!marks || !is_being_opened(event))
		return false;
	if (lbrcs_event_mark(event, marks))
		return true;
	known = lbrcs_event_open_begin(event);
	if (!known)
		return false;
	if (lbrcs_after_call(after_open, known))
		return lbrcs_event_mark(event, marks);
	end_open(known, false);
	return false;
}

/* A child may have copied its parent in the moment of a sample, when the request is shown. */
static void serve(struct perf_event *event, unsigned int marks)
{
	if (lbrcs_event_marks(event) & LBRCS_MARKS_SERVED || mark(event, marks))
		lbrcs_branch_stack_take(event);
}

/* Context: Process context. Must not sleep. */
static LBRCS_HANDLER(on_software_init)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	/* A PMU may be offered the events of others. */
	if (event->attr.type == event->pmu->type || event->attr.type == PERF_TYPE_SOFTWARE)
		serve(event, lbrcs_branch_stack_marks(event, false));
}

/* Context: as above. */
static LBRCS_HANDLER(on_hardware_init)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	serve(event, lbrcs_branch_stack_marks(event, true));
}

/* The event's PMU has accepted it. Context: as above. */
static LBRCS_HANDLER(on_event_alloc)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	if (event->parent)
		return;
	lbrcs_branch_stack_attach(event);
	mark(event, lbrcs_event_demand(event) |
		    (has_branch_stack(event) ? BIT(LBRCS_USE_RIVAL) : 0));
}

/* Also called for some events that never got that far. Context: as above. */
static LBRCS_HANDLER(on_event_free)
{
	const unsigned int marks = lbrcs_event_forget(lbrcs_ptr_arg(fregs, 0));

	if (marks & LBRCS_MARKS_DEMAND)
		lbrcs_demand_closed(marks & BIT(LBRCS_USE_WIDE));
}

static bool reads_stacks(const struct bpf_prog *prog)
{
	return prog->call_get_stack || prog->has_callchain_buf;
}

static bool is_counted(const struct bpf_prog *prog)
{
	const u64 first = READ_ONCE(first_program_time);

	return reads_stacks(prog) && first && prog->aux->load_time >= first;
}

/*
 * Whether a program reads user stacks shows only when it runs, which is too
 * late to have recorded them. So any that reads a stack counts.
 *
 * Context: Process context. Must not sleep.
 */
static LBRCS_HANDLER(on_program_load)
{
	const struct bpf_prog *prog = lbrcs_ptr_arg(fregs, 0);

	if (reads_stacks(prog))
		cmpxchg(&first_program_time, 0, prog->aux->load_time);
	if (is_counted(prog))
		lbrcs_demand_add_program();
}

/*
 * A program that fails to load comes here too, but with a reference.
 *
 * Context: Any but NMI; mostly an RCU callback.
 */
static LBRCS_HANDLER(on_program_unload)
{
	const struct bpf_prog *prog = lbrcs_ptr_arg(fregs, 0);

	if (!atomic64_read(&prog->aux->refcnt) && is_counted(prog))
		lbrcs_demand_remove_program();
}

#define BPF_SITE(name)	LBRCS_SITE_IF(IS_ENABLED(CONFIG_BPF_JIT), name)

struct lbrcs_hook lbrcs_event_hooks[] = {
	/* The free hook goes first: an event whose free is missed would be counted for ever. */
	LBRCS_HOOK(on_event_free, "security_perf_event_free"),
	LBRCS_HOOK(on_event_alloc, "security_perf_event_alloc"),
	LBRCS_HOOK(on_program_unload, BPF_SITE("bpf_prog_free")),
	LBRCS_HOOK(on_program_load, BPF_SITE("bpf_prog_kallsyms_add")),
	/* These come after the hook that gives a served event its overflow handler. */
	LBRCS_HOOK(on_hardware_init, "x86_pmu_hw_config"),
	/* The pattern is for tp, kprobe and uprobe, of which a kernel may lack the last two. */
	LBRCS_OPTIONAL_HOOK(on_software_init, "perf_swevent_init", "cpu_clock_event_init",
			    "task_clock_event_init", "hw_breakpoint_event_init",
			    LBRCS_SITE_IF(IS_ENABLED(CONFIG_EVENT_TRACING),
					  "perf_[tku]p*_event_init")),
	{}
};
