/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What arch-x86-lbr/ offers: this CPU's LBR in user call-stack mode, for as
 * long as nobody else wants it.
 */
#ifndef LBRCS_LBR_H
#define LBRCS_LBR_H

#include <linux/types.h>

#include "hook.h"
#include "records.h"

struct perf_event;

/* How many calls a cheap context switch keeps. */
#define LBRCS_FEW_RECORDS	4

/* Who keeps the module from a CPU's LBR. */
enum lbrcs_rival {
	LBRCS_RIVAL_NONE,
	LBRCS_RIVAL_PERF,	/* an event that the in-tree driver serves from the LBR */
	LBRCS_RIVAL_BTS,
	LBRCS_RIVAL_PT,
	LBRCS_RIVAL_GUEST,
	LBRCS_RIVAL_OTHER,	/* it was found recording, and no hook said for whom */
};

/**
 * struct lbrcs_lbr_client - what the user of the LBR is told, on the CPU concerned
 * @lost: a rival is about to take the LBR, and the calls in it are gone.
 *	IRQs off, not NMI.
 * @attention: something changed. Call lbrcs_lbr_resume(), or
 *	lbrcs_lbr_restore() if not recording, once IRQs have been enabled and
 *	before user code runs. Any context.
 */
struct lbrcs_lbr_client {
	void (*lost)(void);
	void (*attention)(void);
};

/* Process context, once, before anything below. */
void lbrcs_lbr_init(const struct lbrcs_lbr_client *client);

/* Process context, while the module loads. Each may make the depth 0. */
bool lbrcs_lbr_self_test(void);
__printf(1, 2) int lbrcs_lbr_refuse(const char *format, ...);

/* To be in place whenever the LBR is in use. */
extern struct lbrcs_hook lbrcs_lbr_hooks[];

/* Any context. The depth is 0 without a usable LBR, and the fault then says why. */
unsigned int lbrcs_lbr_depth(void);
const char *lbrcs_lbr_fault(void);
enum lbrcs_rival lbrcs_lbr_rival(int cpu);
bool lbrcs_lbr_is_released(int cpu);

/* IRQs off, NMI included. The result is undefined during a restore or a rewrite. */
bool lbrcs_lbr_peek(struct lbrcs_records *records);
u64 lbrcs_lbr_source(unsigned int index, int *position);
u64 lbrcs_lbr_target(unsigned int index);

/* IRQs off. An NMI may call it if it interrupted no function of this file. */
void lbrcs_lbr_rewrite(const struct lbrcs_records *records);
void lbrcs_lbr_clear_targets(const struct lbrcs_records *restored);

/* IRQs off, not NMI. */
bool lbrcs_lbr_save(struct lbrcs_records *records, bool few);
void lbrcs_lbr_push(u64 from);
bool lbrcs_lbr_restore(const struct lbrcs_records *records, bool few);
bool lbrcs_lbr_resume(void);
void lbrcs_lbr_stop(void);
void lbrcs_lbr_release(void);
void lbrcs_lbr_ignore_firmware(void *unused);

/**
 * struct lbrcs_pebs_calls - the calls in an adaptive PEBS record
 * @precise: the instruction that caused the event
 * @unmodified: the instruction pointer after it
 * @recorded: the LBR after it; its top is not known
 * @at_interrupt: the LBR as the driver began the sample; valid until its next one
 */
struct lbrcs_pebs_calls {
	u64 precise;
	u64 unmodified;
	struct lbrcs_records recorded;
	const struct lbrcs_records *at_interrupt;
};

/* PEBS records. pebs.c gives each function's context. */
extern struct lbrcs_hook lbrcs_pebs_hooks[];
bool lbrcs_pebs_has_both_ips(void);
bool lbrcs_pebs_is_adaptive(void);
bool lbrcs_pebs_take_ips(const struct perf_event *event, u64 *precise, u64 *unmodified);
bool lbrcs_pebs_take_calls(const struct perf_event *event, struct lbrcs_pebs_calls *pebs);
struct perf_event *lbrcs_pebs_asking_for_calls(const struct perf_event *event);

#endif /* LBRCS_LBR_H */
