// SPDX-License-Identifier: GPL-2.0
/*
 * An NMI can land in the entry code, before the user's registers are saved in
 * the task's pt_regs. The interrupted stack pointer tells how far that has come.
 */

#include <linux/pgtable.h>
#include <linux/processor.h>
#include <linux/sched/task_stack.h>

#include "moment.h"

/* With page-table isolation, SYSCALL's entry code switches CR3 with %rsp as its scratch. */
static bool holds_cr3(unsigned long sp)
{
	/* The user's page table is the page after the kernel's. */
	return boot_cpu_has(X86_FEATURE_PTI) &&
	       !((sp ^ read_cr3_pa()) & ~(X86_CR3_PCID_NOFLUSH | (2 * PAGE_SIZE - 1)));
}

/* @sp is below the hardware's part of @saved, so that is complete. */
static void take_saved(struct lbrcs_moment *moment, const struct pt_regs *saved, unsigned long sp)
{
	moment->ip = saved->ip;
	moment->sp = saved->sp;
	if (sp <= (unsigned long)&saved->bp)
		moment->bp = saved->bp;
}

/* Interrupts and exceptions first save the registers on the entry stack. Most ways out use it. */
static void on_entry_stack(struct lbrcs_moment *moment, unsigned long sp)
{
	struct pt_regs *saved = (struct pt_regs *)this_cpu_read(cpu_tss_rw.x86_tss.sp0) - 1;

	moment->phase = LBRCS_IN_ENTRY_CODE;
	if ((unsigned long)&saved->ip - sp > PAGE_SIZE / 2 || !user_64bit_mode(saved))
		return;
	take_saved(moment, saved, sp);
	moment->phase = LBRCS_IN_SAVING;
}

/* @regs are in the kernel. Context: NMI. */
void lbrcs_moment_in_nmi(struct lbrcs_moment *moment, const struct pt_regs *regs)
{
	struct pt_regs *saved = current_pt_regs();
	const unsigned long sp = regs->sp, into_saved = sp - (unsigned long)saved;

	/* SYSCALL and SYSRET keep the IP in %rcx. */
	moment->ip = regs->cx;
	moment->bp = regs->bp;
	if (into_saved && into_saved <= offsetof(struct pt_regs, ip)) {
		take_saved(moment, saved, sp);
	} else if ((into_saved && into_saved <= sizeof(*saved)) || holds_cr3(sp)) {
		/* Where the entry code has put the user's stack pointer aside. */
		moment->sp = this_cpu_read(cpu_tss_rw.x86_tss.sp2);
	} else if ((long)sp >= 0) {
		moment->sp = sp;
	} else {
		if (sp >= CPU_ENTRY_AREA_BASE)
			on_entry_stack(moment, sp);
		return;
	}
	/* 32-bit code has three ways in, each with a convention of its own. */
	moment->phase = user_64bit_mode(saved) ? LBRCS_IN_SAVING : LBRCS_IN_ENTRY_CODE;
}
