// SPDX-License-Identifier: GPL-2.0
/*
 * Supplies two kinds of branch stack: the user call stack, for any event, and
 * the skid IP of a precise event.
 *
 * The request is taken off such an event before its PMU sees it, so that a
 * software PMU does not refuse it and the Intel driver does not take the LBR.
 * It is put back only for the moment in which a sample is written.
 */

#include <linux/module.h>
#include <linux/perf_regs.h>

#include "branch_stack.h"
#include "call_stack.h"
#include "demand.h"
#include "lbr.h"
#include "util/task_work.h"

#define CALL_STACK_REQUEST	(PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK)
/* It selects no kind of branch, so the driver would give empty stacks. */
#define SKID_REQUEST		PERF_SAMPLE_BRANCH_TYPE_SAVE
#define FORMAT_BITS		(PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES | \
				 PERF_SAMPLE_BRANCH_HW_INDEX)

/* The kernel's two ways to write a sample, and an event that has no buffer. Set once. */
static perf_overflow_handler_t write_forward __read_mostly;
static perf_overflow_handler_t write_backward __read_mostly;
static struct perf_event *sink __read_mostly;

union branch_stack {
	struct perf_branch_stack stack;
	u8 room[sizeof(struct perf_branch_stack) +
		LBRCS_MAX_RECORDS * sizeof(struct perf_branch_entry)];
};

/**
 * lbrcs_branch_stack_init() - learn how the kernel writes samples
 * @forward: an idle event of the module's, which stays open until no hook is left
 * @backward: one that writes backward
 *
 * Context: Process context, before the hooks are placed.
 */
void lbrcs_branch_stack_init(struct perf_event *forward, struct perf_event *backward)
{
	write_forward = forward->overflow_handler;
	write_backward = backward->overflow_handler;
	sink = forward;
}

static u64 permitted(const struct perf_event *event, u64 address)
{
	return event->attr.exclude_kernel && (s64)address < 0 ? 0 : address;
}

static void fill_skid(struct perf_event *event, struct perf_branch_stack *stack)
{
	u64 precise, unmodified;

	if (lbrcs_pebs_take_ips(event, &precise, &unmodified) && lbrcs_is_enabled())
		lbrcs_add_branch(stack, permitted(event, precise), permitted(event, unmodified));
}

/* Takes the request for a branch stack off the attributes, so that the driver ignores it. */
static void hide_request(struct perf_event *event)
{
	u64 type = event->attr.sample_type & ~PERF_SAMPLE_BRANCH_STACK;

	if (lbrcs_marks(event) & LBRCS_MARK_REGISTERS)
		type |= PERF_SAMPLE_REGS_INTR;
	WRITE_ONCE(event->attr.sample_type, type);
	WRITE_ONCE(event->attr.branch_sample_type, 0);
}

/* Puts it back, so that the kernel writes the sample in the format that the user asked for. */
static void show_request(struct perf_event *event)
{
	u64 type = event->attr.sample_type | PERF_SAMPLE_BRANCH_STACK;

	if (lbrcs_marks(event) & LBRCS_MARK_REGISTERS)
		type &= ~PERF_SAMPLE_REGS_INTR;
	WRITE_ONCE(event->attr.sample_type, type);
	if (lbrcs_marks(event) & LBRCS_MARK_HW_INDEX)
		WRITE_ONCE(event->attr.branch_sample_type, PERF_SAMPLE_BRANCH_HW_INDEX);
}

/*
 * The overflow handler of the events served. It works on a copy of the sample,
 * which software events share. An empty stack is attached too: without one the
 * kernel would leave out the index.
 *
 * Context: Any, with preemption off.
 */
static void write_sample(struct perf_event *event, struct perf_sample_data *shared,
			 struct pt_regs *regs)
{
	struct perf_sample_data data = *shared;
	union branch_stack branches;
	unsigned long flags;

	branches.stack.nr = 0;
	branches.stack.hw_idx = -1ULL;
	if (lbrcs_marks(event) & LBRCS_MARK_SKID)
		fill_skid(event, &branches.stack);
	else
		lbrcs_fill_call_stack(event, regs, &branches.stack);

	/*
	 * The code that frees an event must not see the request. It removes the
	 * event first, by an interrupt to this CPU.
	 */
	local_irq_save(flags);
	if (READ_ONCE(event->state) >= PERF_EVENT_STATE_INACTIVE) {
		show_request(event);
		if (is_software_event(event))
			compat_sample_reset(&data, event);
		compat_save_brstack(&data, event, &branches.stack);
		(is_write_backward(event) ? write_backward : write_forward)(event, &data, regs);
		hide_request(event);
	}
	local_irq_restore(flags);
}

/*
 * PEBS records that cause no interrupt of their own are written without the
 * overflow handler. The kernel's call then goes on with an event that drops it.
 *
 * Context: Any; for the events served, with preemption off.
 */
static LBRCS_HANDLER(on_direct_output)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	if (likely(!(lbrcs_marks(event) & LBRCS_MARK_PINS)) || has_branch_stack(event))
		return;
	preempt_disable_notrace();
	write_sample(event, lbrcs_ptr_arg(fregs, 1), lbrcs_ptr_arg(fregs, 2));
	preempt_enable_notrace();
	lbrcs_set_first_arg(fregs, sink);
}

static void unpin(struct task_struct *unused)
{
	module_put(THIS_MODULE);
}

/* perf_event_open() can fail without reaching our hooks, so this reference ends with the call. */
static bool pin_during_open(void)
{
	if (!try_module_get(THIS_MODULE))
		return false;
	if (lbrcs_after_call(unpin, NULL))
		return true;
	module_put(THIS_MODULE);
	return false;
}

/* Takes on the request of @event, which is being created, unless @marks is 0. */
static void take_request(struct perf_event *event, unsigned int marks)
{
	/* A child may have copied its parent in the moment of a sample. */
	if (lbrcs_marks(event) & LBRCS_MARKS_SERVED) {
		hide_request(event);
		return;
	}
	if (!marks || event->parent || !has_branch_stack(event) || !lbrcs_is_enabled())
		return;
	/* The kernel's own users have handlers of their own. */
	if (event->overflow_handler != write_forward && event->overflow_handler != write_backward)
		return;
	if (!pin_during_open())
		return;

	if (event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX)
		marks |= LBRCS_MARK_HW_INDEX;
	if (marks & LBRCS_MARK_REGISTERS)
		event->attr.sample_regs_intr = BIT_ULL(PERF_REG_X86_IP);
	lbrcs_marks(event) |= marks;
	hide_request(event);
}

static u64 branches_asked(const struct perf_event *event)
{
	return event->attr.branch_sample_type & ~FORMAT_BITS;
}

/* Without an LBR, the kernel gives such a request its own answer. */
static bool serves_call_stack(const struct perf_event *event)
{
	return branches_asked(event) == CALL_STACK_REQUEST && lbrcs_lbr_depth();
}

/* Context: Process context. Must not sleep. */
static LBRCS_HANDLER(on_software_init)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);
	const bool asked = serves_call_stack(event);

	/* A PMU may be offered the events of others. */
	if (event->attr.type == event->pmu->type || event->attr.type == PERF_TYPE_SOFTWARE)
		take_request(event, asked ? LBRCS_MARK_CALL_STACK : 0);
}

static unsigned int hardware_marks(const struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;

	/* With these, a BPF program may have sized the sample to the limit before we add to it. */
	if (attr->sample_type & (PERF_SAMPLE_STACK_USER | PERF_SAMPLE_AUX))
		return 0;
	/* The driver may serve a period of 1 from BTS, which writes samples its own way. */
	if (!attr->freq && attr->sample_period == 1 && attr->precise_ip < 2)
		return 0;

	/* Only the driver can read the LBR from records of a format unknown here. */
	if (attr->precise_ip && lbrcs_pebs_is_adaptive() && !lbrcs_pebs_has_both_ips())
		return 0;

	/* Without a callchain it is perf record -j, which gets the hardware as it is. */
	if (serves_call_stack(event))
		return attr->sample_type & PERF_SAMPLE_CALLCHAIN ? LBRCS_MARK_CALL_STACK : 0;

	if ((branches_asked(event) & ~PERF_SAMPLE_BRANCH_PLM_ALL) != SKID_REQUEST ||
	    !attr->precise_ip || !lbrcs_pebs_has_both_ips())
		return 0;
	if (lbrcs_pebs_is_adaptive() && !(attr->sample_type & PERF_SAMPLE_REGS_INTR))
		return LBRCS_MARK_SKID | LBRCS_MARK_REGISTERS;
	return LBRCS_MARK_SKID;
}

/* Context: Process context. Must not sleep. */
static LBRCS_HANDLER(on_hardware_init)
{
	struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	take_request(event, hardware_marks(event));
}

/* Context: IRQs off, not NMI, with the PMU disabled. */
static LBRCS_HANDLER(on_pebs_add)
{
	const struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	if (lbrcs_marks(event) & LBRCS_MARK_CALL_STACK && lbrcs_pebs_is_adaptive())
		lbrcs_set_first_arg(fregs, lbrcs_pebs_asking_for_calls(event));
}

/* Its children inherit the handler. Context: Process context, as a parent event is created. */
void lbrcs_branch_stack_attach(struct perf_event *event)
{
	if (!(lbrcs_marks(event) & LBRCS_MARKS_SERVED))
		return;
	__module_get(THIS_MODULE);
	lbrcs_marks(event) |= LBRCS_MARK_PINS;
	event->overflow_handler = write_sample;
}

/* Context: Process context, as a parent event is freed. */
void lbrcs_branch_stack_detach(struct perf_event *event)
{
	if (lbrcs_marks(event) & LBRCS_MARK_PINS)
		module_put(THIS_MODULE);
}

struct lbrcs_hook lbrcs_branch_stack_hooks[] = {
	LBRCS_HOOK(on_direct_output, "perf_event_output"),
	LBRCS_HOOK(on_pebs_add, "intel_pmu_pebs_add"),
	LBRCS_HOOK(on_hardware_init, "x86_pmu_hw_config"),
	/* The pattern is for tp, kprobe and uprobe, of which a kernel may lack the last two. */
	LBRCS_HOOK(on_software_init, "perf_swevent_init", "cpu_clock_event_init",
		   "task_clock_event_init", "hw_breakpoint_event_init",
		   LBRCS_SITE_IF(IS_ENABLED(CONFIG_EVENT_TRACING), "perf_[tku]p*_event_init")),
	{}
};
