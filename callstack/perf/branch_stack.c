// SPDX-License-Identifier: GPL-2.0
/*
 * Supplies two kinds of branch stack: the user call stack, for any event, and
 * the skid IP of a precise event.
 *
 * The request is taken off such an event before its PMU sees it, so that a
 * software PMU does not refuse it and the Intel driver does not take the LBR.
 * It is put back only for the moment in which a sample is written.
 */

#include <linux/perf_regs.h>

#include "branch_stack.h"
#include "call_stack.h"
#include "demand.h"
#include "lbr/context_switch.h"

#define CALL_STACK_REQUEST	(PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK)
/* It selects no kind of branch, so the driver would give empty stacks. */
#define SKID_REQUEST		PERF_SAMPLE_BRANCH_TYPE_SAVE
#define FORMAT_BITS		(PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES | \
				 PERF_SAMPLE_BRANCH_HW_INDEX)

/* The place of on_direct_output() among the hooks. */
#define DIRECT_OUTPUT		0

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
static void hide_request(struct perf_event_attr *attr, unsigned int marks)
{
	u64 type = attr->sample_type & ~PERF_SAMPLE_BRANCH_STACK;

	if (marks & LBRCS_MARK_REGISTERS)
		type |= PERF_SAMPLE_REGS_INTR;
	WRITE_ONCE(attr->sample_type, type);
	WRITE_ONCE(attr->branch_sample_type, 0);
}

/* Puts it back, so that the kernel writes the sample in the format that the user asked for. */
static void show_request(struct perf_event_attr *attr, unsigned int marks)
{
	u64 type = attr->sample_type | PERF_SAMPLE_BRANCH_STACK;

	if (marks & LBRCS_MARK_REGISTERS)
		type &= ~PERF_SAMPLE_REGS_INTR;
	WRITE_ONCE(attr->sample_type, type);
	if (marks & LBRCS_MARK_HW_INDEX)
		WRITE_ONCE(attr->branch_sample_type, PERF_SAMPLE_BRANCH_HW_INDEX);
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
	const unsigned int marks = lbrcs_event_marks(event);
	struct perf_sample_data data = *shared;
	union branch_stack branches;
	unsigned long flags;

	branches.stack.nr = 0;
	branches.stack.hw_idx = -1ULL;
	if (marks & LBRCS_MARK_SKID)
		fill_skid(event, &branches.stack);
	else
		lbrcs_fill_call_stack(event, regs, &branches.stack);

	/*
	 * The code that frees an event must not see the request. It removes the
	 * event first, by an interrupt to this CPU.
	 */
	local_irq_save(flags);
	if (READ_ONCE(event->state) >= PERF_EVENT_STATE_INACTIVE) {
		show_request(&event->attr, marks);
		if (is_software_event(event)) {
			compat_sample_reset(&data, event);
			/* Its callchain is in the buffer that this event's is about to fill. */
			compat_sample_drop_callchain(shared);
		}
		compat_save_brstack(&data, event, &branches.stack);
		(is_write_backward(event) ? write_backward : write_forward)(event, &data, regs);
		hide_request(&event->attr, marks);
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

	if (likely(!(lbrcs_event_marks(event) & LBRCS_MARKS_SERVED)) || has_branch_stack(event))
		return;
	preempt_disable_notrace();
	write_sample(event, lbrcs_ptr_arg(fregs, 1), lbrcs_ptr_arg(fregs, 2));
	preempt_enable_notrace();
	lbrcs_set_first_arg(fregs, sink);
}

static u64 branches_asked(const struct perf_event *event)
{
	return event->attr.branch_sample_type & ~FORMAT_BITS;
}

/* Without an LBR, the kernel gives such a request its own answer. */
static bool serves_call_stack(const struct perf_event *event)
{
	return branches_asked(event) == CALL_STACK_REQUEST && lbrcs_cpus_use_lbr();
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

	/* Without that hook, some samples of a precise event would lack their branch stack. */
	if (attr->precise_ip && !lbrcs_hook_is_found(&lbrcs_branch_stack_hooks[DIRECT_OUTPUT]))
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

/**
 * lbrcs_branch_stack_marks() - how the module would serve an event
 * @event: one that its PMU has not seen yet
 * @hardware: that PMU is the CPU's
 *
 * Context: Process context.
 * Return: its marks, or 0 to leave it to the kernel.
 */
unsigned int lbrcs_branch_stack_marks(struct perf_event *event, bool hardware)
{
	unsigned int marks = 0;

	if (!has_branch_stack(event) || !lbrcs_is_enabled())
		return 0;
	if (hardware)
		marks = hardware_marks(event);
	else if (serves_call_stack(event))
		marks = LBRCS_MARK_CALL_STACK;
	if (marks && event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX)
		marks |= LBRCS_MARK_HW_INDEX;
	return marks;
}

/* For an event that is marked as served. Context: Process context, before its PMU sees it. */
void lbrcs_branch_stack_take(struct perf_event *event)
{
	const unsigned int marks = lbrcs_event_marks(event);

	if (marks & LBRCS_MARK_REGISTERS)
		event->attr.sample_regs_intr = BIT_ULL(PERF_REG_X86_IP);
	hide_request(&event->attr, marks);
}

/* Its children inherit the handler. Context: Process context, as a parent event is created. */
void lbrcs_branch_stack_attach(struct perf_event *event)
{
	if (lbrcs_event_marks(event) & LBRCS_MARKS_SERVED)
		event->overflow_handler = write_sample;
}

/* Context: IRQs off, not NMI, with the PMU disabled. */
static LBRCS_HANDLER(on_pebs_add)
{
	const struct perf_event *event = lbrcs_ptr_arg(fregs, 0);

	if (lbrcs_pebs_is_adaptive() && lbrcs_event_marks(event) & LBRCS_MARK_CALL_STACK)
		lbrcs_set_first_arg(fregs, lbrcs_pebs_asking_for_calls(event));
}

/*
 * PERF_EVENT_IOC_MODIFY_ATTRIBUTES compares its copy of the user's attributes
 * with the event's, so the request is taken off that copy too.
 *
 * Context: Process context. Must not sleep.
 */
static LBRCS_HANDLER(on_breakpoint_change)
{
	const unsigned int marks = lbrcs_event_marks(lbrcs_ptr_arg(fregs, 0));

	if (marks & LBRCS_MARKS_SERVED)
		hide_request(lbrcs_ptr_arg(fregs, 1), marks);
}

struct lbrcs_hook lbrcs_branch_stack_hooks[] = {
	[DIRECT_OUTPUT] = LBRCS_OPTIONAL_HOOK(on_direct_output, "perf_event_output"),
	LBRCS_HOOK(on_pebs_add, "intel_pmu_pebs_add"),
	LBRCS_HOOK(on_breakpoint_change, "modify_user_hw_breakpoint_check"),
	{}
};
