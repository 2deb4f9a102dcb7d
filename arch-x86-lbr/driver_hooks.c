// SPDX-License-Identifier: GPL-2.0
/* The hooks that tell when somebody else wants the LBR, or has switched it off. */

#include <linux/kdebug.h>
#include <linux/perf_event.h>

#include "hook.h"
#include "layout.h"
#include "owner.h"

static bool wants_call_stack(const struct perf_event *event)
{
	return event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK;
}

/*
 * These two see perf record -b and -j, the PEBS fix-up and the event that KVM
 * opens for a guest's LBR. Context: IRQs off, PMU disabled.
 */
static LBRCS_HANDLER(on_lbr_add)
{
	lbrcs_owner_driver_add(wants_call_stack(lbrcs_ptr_arg(fregs, 0)));
}

static LBRCS_HANDLER(on_lbr_del)
{
	lbrcs_owner_driver_del(wants_call_stack(lbrcs_ptr_arg(fregs, 0)));
}

/* Context: IRQs off, maybe NMI. */
static LBRCS_HANDLER(on_tracer_start)
{
	lbrcs_owner_tracer_starts();
}

/* Where the driver's interrupt handler reads the LBR from. Any CPU writes the same value. */
static unsigned long pmi_caller __read_mostly;

/*
 * bpf_get_branch_snapshot() stops the LBR, reads it, and starts it again only
 * for the driver's own users. A hook on its entry would add branches to the
 * snapshot, so this one sits on the read. The only other caller is the
 * interrupt handler, which is recognised because it leaves the LBR on, and
 * costs no MSR access from then on.
 *
 * Context: IRQs off, maybe NMI.
 */
static LBRCS_HANDLER(on_lbr_read)
{
	if (caller == READ_ONCE(pmi_caller) || !lbrcs_owner_is_recording())
		return;
	if (lbrcs_owner_is_enabled())
		WRITE_ONCE(pmi_caller, caller);
	else
		lbrcs_owner_paused();
}

/*
 * A debug exception clears the enable bit. A die notifier would miss the ones
 * that this notifier, the first in the chain, consumes.
 *
 * Context: IRQs off; as an NMI if the exception came from the kernel.
 */
static LBRCS_HANDLER(on_die_notifier)
{
	if (lbrcs_arg(fregs, 1) == DIE_DEBUG)
		lbrcs_owner_paused();
}

struct lbrcs_hook lbrcs_lbr_hooks[] = {
	/* lbrcs_lbr_init() adds Intel PT where that excludes the LBR. */
	LBRCS_HOOK(on_tracer_start, "intel_pmu_enable_bts"),
	/* Removal first: a removal that is missed would count a user for ever. */
	LBRCS_HOOK(on_lbr_del, "intel_pmu_lbr_del"),
	LBRCS_HOOK(on_lbr_add, "intel_pmu_lbr_add"),
	LBRCS_HOOK(on_lbr_read, "intel_pmu_lbr_read"),
	LBRCS_HOOK(on_die_notifier, "hw_breakpoint_exceptions_notify"),
	{}
};

/**
 * lbrcs_lbr_init() - detect the LBR and name its user
 * @client: what to call when a rival comes or goes
 *
 * Context: Process context.
 */
void lbrcs_lbr_init(const struct lbrcs_lbr_client *client)
{
	lbrcs_owner_init(client);
	if (lbrcs_lbr_detect())
		return;
	lbrcs_owner_ignore_firmware();
	if (lbrcs_layout.excludes_pt) {
		lbrcs_lbr_hooks[0].sites[1] = "pt_event_add";
		lbrcs_lbr_hooks[0].sites[2] = "pt_event_start";
	}
}
