/* SPDX-License-Identifier: GPL-2.0 */
/* Keeps each CPU's LBR in step with the task that the CPU runs. */
#ifndef LBRCS_CONTEXT_SWITCH_H
#define LBRCS_CONTEXT_SWITCH_H

#include <linux/irq_work.h>
#include <linux/percpu.h>

#include "hook.h"
#include "lbr.h"
#include "tasks.h"

/* Where the current task's calls were found. */
enum lbrcs_calls {
	LBRCS_CALLS_OFF,	/* nowhere, as no LBR is in use */
	LBRCS_CALLS_UNARMED,
	LBRCS_CALLS_HELD,	/* nowhere, as somebody else has the LBR */
	LBRCS_CALLS_SAVED,
	LBRCS_CALLS_LIVE,
};

/**
 * struct lbrcs_cpu - whose calls belong in one CPU's LBR
 * @armed: the current task's entry, or NULL. From sched_switch until the switch
 *	itself it is the next task's. An entry is not freed while it is here.
 * @last: the entry whose user code the LBR recorded last, or NULL. Only compared.
 * @live: the calls of @armed are in the LBR now
 * @busy: the fields above or the LBR are being changed, so an NMI must not
 * @foreign: the entries that were restored may have another task's targets
 * @in_guest: the current task is running a virtual CPU; read by sysfs too
 * @retried: when a sample last had the LBR asked for again, in jiffies
 * @work: catches up once IRQs are enabled
 * @review_work: decides how many of the current task's calls a switch keeps
 *
 * Written by context_switch.c on its own CPU, with IRQs off. NMIs read it, and
 * write only @retried and, unless it is @busy, @foreign.
 */
struct lbrcs_cpu {
	struct lbrcs_task *armed;
	const struct lbrcs_task *last;
	bool live;
	bool busy;
	bool foreign;
	bool in_guest;
	unsigned long retried;
	struct irq_work work;
	struct irq_work review_work;
};

DECLARE_PER_CPU(struct lbrcs_cpu, lbrcs_cpu);

/* Whether the current task's calls are in the LBR. Any context, with preemption off. */
static __always_inline bool lbrcs_cpu_is_live(void)
{
	const struct lbrcs_task *armed = this_cpu_read(lbrcs_cpu.armed);

	return armed && this_cpu_read(lbrcs_cpu.live) && armed->task == current;
}

extern const struct lbrcs_lbr_client lbrcs_cpu_client;
extern struct lbrcs_hook lbrcs_cpu_hooks[];

int lbrcs_cpus_init(void);
void lbrcs_cpus_exit(void);
void lbrcs_cpus_keep_few_if(bool (*suffice)(void));
bool lbrcs_cpus_use_lbr(void);
void lbrcs_cpu_catch_up(int cpu);
void lbrcs_cpus_catch_up(void);
void lbrcs_cpus_release(void);
enum lbrcs_rival lbrcs_cpus_rival(void);

void lbrcs_cpu_switch(struct task_struct *next);
enum lbrcs_calls lbrcs_cpu_calls(struct lbrcs_records *records, struct lbrcs_task **armed);
bool lbrcs_cpu_is_held(const struct lbrcs_task *armed);
u64 lbrcs_cpu_source(unsigned int index, int *position);
u64 lbrcs_cpu_target(unsigned int index);
void lbrcs_cpu_keep_all(struct lbrcs_task *armed);
void lbrcs_cpu_exec(void);
void lbrcs_cpu_push(u64 from);
void lbrcs_cpu_edit(void (*edit)(struct lbrcs_records *records, u64 value), u64 value);
bool lbrcs_cpu_repair(const struct lbrcs_records *seen, u32 stale);

#endif /* LBRCS_CONTEXT_SWITCH_H */
