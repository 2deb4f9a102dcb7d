/* SPDX-License-Identifier: GPL-2.0 */
/* Keeps each CPU's LBR in step with the task that the CPU runs. */
#ifndef LBRCS_CONTEXT_SWITCH_H
#define LBRCS_CONTEXT_SWITCH_H

#include "hook.h"
#include "lbr.h"
#include "tasks.h"

/* Where the current task's calls were found. */
enum lbrcs_calls {
	LBRCS_CALLS_UNARMED,
	LBRCS_CALLS_HELD,	/* nowhere, as somebody else has the LBR */
	LBRCS_CALLS_SAVED,
	LBRCS_CALLS_LIVE,
};

extern const struct lbrcs_lbr_client lbrcs_cpu_client;
extern struct lbrcs_hook lbrcs_cpu_hooks[];

int lbrcs_cpus_init(void);
void lbrcs_cpus_exit(void);
void lbrcs_cpu_catch_up(int cpu);
void lbrcs_cpus_catch_up(void);
void lbrcs_cpus_release(void);
enum lbrcs_rival lbrcs_cpus_rival(void);

void lbrcs_cpu_switch(struct task_struct *next);
enum lbrcs_calls lbrcs_cpu_calls(struct lbrcs_records *records, struct lbrcs_task **armed);
u64 lbrcs_cpu_target(unsigned int index);
void lbrcs_cpu_push(u64 from);
void lbrcs_cpu_edit(void (*edit)(struct lbrcs_records *records, u64 value), u64 value);
bool lbrcs_cpu_repair(const struct lbrcs_records *seen, u32 stale);

#endif /* LBRCS_CONTEXT_SWITCH_H */
