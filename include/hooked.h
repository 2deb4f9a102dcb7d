/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The arguments that the hooks read. A hook is placed by name, so nothing else would stop
 * the build if a kernel had changed them. The Intel driver's functions are in no header.
 */
#ifndef LBRCS_HOOKED_H
#define LBRCS_HOOKED_H

#include <linux/filter.h>
#include <linux/hw_breakpoint.h>
#include <linux/security.h>
#include <linux/signal.h>
#include <linux/stacktrace.h>

#include "compat.h"

#define LBRCS_EXPECT(function, type) \
	static_assert(__same_type(function, type), \
		      "lbr_callstack needs other arguments of " #function "()")

/* Only its first argument is the same on all kernels, so Kbuild looks for that. */
#ifndef HAVE_CALLCHAIN_REGS
#error "lbr_callstack needs other arguments of get_perf_callchain()"
#endif

LBRCS_EXPECT(perf_callchain_user, void (struct perf_callchain_entry_ctx *, struct pt_regs *));
LBRCS_EXPECT(perf_event_output,
	     int (struct perf_event *, struct perf_sample_data *, struct pt_regs *));
LBRCS_EXPECT(security_perf_event_alloc, int (struct perf_event *));
LBRCS_EXPECT(security_perf_event_free, void (struct perf_event *));
LBRCS_EXPECT(modify_user_hw_breakpoint_check,
	     int (struct perf_event *, struct perf_event_attr *, bool));
LBRCS_EXPECT(hw_breakpoint_exceptions_notify, int (struct notifier_block *, unsigned long, void *));
LBRCS_EXPECT(perf_event_mmap, void (struct vm_area_struct *));
LBRCS_EXPECT(vma_set_page_prot, void (struct vm_area_struct *));
LBRCS_EXPECT(exit_mmap, void (struct mm_struct *));
LBRCS_EXPECT(security_inode_free, void (struct inode *));
LBRCS_EXPECT(signal_setup_done, void (int, struct ksignal *, int));
LBRCS_EXPECT(bpf_prog_kallsyms_add, void (struct bpf_prog *));
LBRCS_EXPECT(bpf_prog_free, void (struct bpf_prog *));
#ifdef CONFIG_TRACING
LBRCS_EXPECT(arch_stack_walk_user, void (stack_trace_consume_fn, void *, const struct pt_regs *));
#endif
#ifdef CONFIG_UPROBES
LBRCS_EXPECT(uprobe_dup_mmap, void (struct mm_struct *, struct mm_struct *));
LBRCS_EXPECT(arch_uprobe_skip_sstep, bool (struct arch_uprobe *, struct pt_regs *));
LBRCS_EXPECT(arch_uprobe_post_xol, int (struct arch_uprobe *, struct pt_regs *));
#endif

#endif /* LBRCS_HOOKED_H */
