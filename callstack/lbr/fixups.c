// SPDX-License-Identifier: GPL-2.0
/*
 * Makes up for the calls and returns that the kernel adds to a task, or takes
 * from it. That must be done as it happens: a return without a call takes a
 * true record off the LBR, and no later sample can tell.
 *
 * All hooks here run in the task, on its way to user mode, and do not sleep.
 */

#include <linux/sched/task_stack.h>
#include <linux/uprobes.h>

#include "context_switch.h"
#include "fixups.h"
#include "unwind/marker.h"

#define OP_CALL		0xe8

/* A signal handler returns without having been called. Give that return a record to pop. */
static LBRCS_HANDLER(on_signal)
{
	const int failed = lbrcs_arg(fregs, 0);

	if (!failed)
		lbrcs_cpu_push(lbrcs_signal_marker(current_pt_regs()->sp));
}

#ifdef CONFIG_UPROBES
/* The kernel carries out a direct call under a probe itself. */
static LBRCS_HANDLER(on_uprobe_emulate)
{
	const struct arch_uprobe *probe = lbrcs_ptr_arg(fregs, 0);
	const struct pt_regs *regs = lbrcs_ptr_arg(fregs, 1);
	const u8 *insn = probe->insn;

	/* The prefixes that linkers leave on a call: bnd, addr32 and, for TLS, data16 and REX. */
	while (insn < probe->insn + 3 &&
	       (*insn == 0xf2 || *insn == 0x67 || *insn == 0x66 ||
		(*insn == 0x48 && user_64bit_mode(current_pt_regs()))))
		insn++;
	if (*insn == OP_CALL)
		lbrcs_cpu_push(regs->ip);
}

static void move_stepped_call(struct lbrcs_records *records, u64 home)
{
	if (records->nr && records->from[0] == current->utask->xol_vaddr)
		records->from[0] = home;
}

/* An indirect call under a probe is made from a copy elsewhere. */
static LBRCS_HANDLER(on_uprobe_stepped)
{
	lbrcs_cpu_edit(move_stepped_call, current->utask->vaddr);
}

/* The trampoline that a probed function returns to ends with a second return. */
static LBRCS_HANDLER(on_uretprobe)
{
	if (current->utask && current->utask->return_instances && !compat_has_shadow_stack())
		lbrcs_cpu_push(LBRCS_PADDING);
}
#endif

struct lbrcs_hook lbrcs_balance_hooks[] = {
	LBRCS_HOOK(on_signal, "signal_setup_done"),
#ifdef CONFIG_UPROBES
	LBRCS_HOOK(on_uprobe_emulate, "arch_uprobe_skip_sstep"),
	LBRCS_HOOK(on_uprobe_stepped, "arch_uprobe_post_xol"),
	LBRCS_HOOK(on_uretprobe, COMPAT_URETPROBE_SYSCALL),
#endif
	{}
};
