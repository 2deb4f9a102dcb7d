// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps what the driver does not pass on of a PEBS record, from the record to
 * the sample that is made of it.
 *
 * A record holds two addresses: the instruction that caused the event, and the
 * instruction pointer of the recorded machine state, which is that after the
 * instruction. An adaptive record can also hold the LBR in that state.
 */

#include <linux/bitfield.h>
#include <linux/hardirq.h>
#include <linux/percpu.h>
#include <linux/perf_event.h>
#include <linux/perf_regs.h>

#include "hook.h"
#include "layout.h"
#include "owner.h"

/* Formats 2 and 3 have one layout. From format 4 a record is a series of groups. */
#define FORMAT_EVENTING_IP	2
#define FORMAT_ADAPTIVE		4
#define FORMAT_ADAPTIVE_LAST	6

/* Offsets in 64-bit words (Intel SDM volume 3B, "PEBS Record Format", "Adaptive PEBS"). */
#define FIXED_IP		1
#define FIXED_EVENTING_IP	22
#define BASIC_GROUPS		0
#define BASIC_EVENTING_IP	1
#define BASIC_WORDS		4
#define MEMINFO_WORDS		4
#define REGISTERS_IP		1
#define REGISTERS_WORDS		18
#define XMM_WORDS		32
#define LBR_ENTRY_WORDS		3

/* In the word at BASIC_GROUPS: the number of LBR entries, less one. */
#define GROUPS_LBR_ENTRIES	GENMASK_ULL(31, 24)

/**
 * struct pebs_record - the record that the driver is turning into a sample
 * @event: whose it is, or NULL if the other fields are not valid
 * @precise: the instruction that caused the event
 * @unmodified: the instruction pointer of the recorded state
 * @lbr: the LBR group in the driver's buffer, or NULL if there is none to use
 * @lbr_entries: its length
 *
 * Each CPU has one for NMI context and one for the rest, which has IRQs off.
 * Only that context writes and reads it.
 */
struct pebs_record {
	const struct perf_event *event;
	u64 precise;
	u64 unmodified;
	const u64 *lbr;
	unsigned int lbr_entries;
};

static DEFINE_PER_CPU(struct pebs_record[2], pebs_records);

/* The LBR itself, before the sample's callchain repaired it. For its own CPU's NMIs alone. */
static DEFINE_PER_CPU(struct lbrcs_records, calls_at_interrupt);

/* Written by its own CPU with IRQs off, outside NMI context, and read by the driver there. */
static DEFINE_PER_CPU(struct perf_event, stand_in);

static struct pebs_record *current_record(void)
{
	return this_cpu_ptr(&pebs_records[!!in_nmi()]);
}

static bool read_record(const u64 *words, struct pebs_record *record)
{
	const u64 groups = words[BASIC_GROUPS];
	unsigned int at = BASIC_WORDS;

	record->lbr = NULL;
	if (!lbrcs_pebs_is_adaptive()) {
		record->precise = words[FIXED_EVENTING_IP];
		record->unmodified = words[FIXED_IP];
		return true;
	}
	if (!(groups & PEBS_DATACFG_GP))
		return false;
	if (groups & PEBS_DATACFG_MEMINFO)
		at += MEMINFO_WORDS;
	record->precise = words[BASIC_EVENTING_IP];
	record->unmodified = words[at + REGISTERS_IP];

	at += REGISTERS_WORDS;
	if (groups & PEBS_DATACFG_XMMS)
		at += XMM_WORDS;
	/* Outside its interrupt a record may be of any age, and its LBR anybody's. */
	if (groups & PEBS_DATACFG_LBRS && in_nmi() && lbrcs_owner_is_clean() &&
	    lbrcs_lbr_peek(this_cpu_ptr(&calls_at_interrupt))) {
		record->lbr = &words[at];
		record->lbr_entries = FIELD_GET(GROUPS_LBR_ENTRIES, groups) + 1;
	}
	return true;
}

/* Context: NMI, or IRQs off. */
static LBRCS_HANDLER(on_record)
{
	const u64 *words = lbrcs_ptr_arg(fregs, 2);
	struct pebs_record *record = current_record();

	if (words && lbrcs_pebs_has_both_ips() && read_record(words, record))
		record->event = lbrcs_ptr_arg(fregs, 0);
	else
		record->event = NULL;
}

struct lbrcs_hook lbrcs_pebs_hooks[] = {
	/* The driver has one function for fixed records and one for adaptive ones. */
	LBRCS_HOOK(on_record, "setup_pebs_*_sample_data"),
	{}
};

/* Whether this CPU's records are of a format known to hold both addresses. Any context. */
bool lbrcs_pebs_has_both_ips(void)
{
	return lbrcs_layout.pebs_format >= FORMAT_EVENTING_IP &&
	       lbrcs_layout.pebs_format <= FORMAT_ADAPTIVE_LAST;
}

/* Whether they hold registers and the LBR only as far as events ask for them. Any context. */
bool lbrcs_pebs_is_adaptive(void)
{
	return lbrcs_layout.pebs_format >= FORMAT_ADAPTIVE;
}

/**
 * lbrcs_pebs_take_ips() - the addresses in the record behind the sample being output
 * @event: the event that samples
 * @precise: set to the instruction that caused the event
 * @unmodified: set to the instruction pointer of the recorded state
 *
 * Context: That of the driver's call to output the sample.
 * Return: false if the sample was not made from such a record.
 */
bool lbrcs_pebs_take_ips(const struct perf_event *event, u64 *precise, u64 *unmodified)
{
	struct pebs_record *record = current_record();

	if (record->event != event)
		return false;
	record->event = NULL;
	*precise = record->precise;
	*unmodified = record->unmodified;
	return true;
}

/**
 * lbrcs_pebs_take_calls() - the calls in the record behind the sample being output
 * @event: the event that samples
 * @pebs: set to them
 *
 * Context: That of the driver's call to output the sample.
 * Return: false if the record has none, or the module does not have the LBR.
 */
bool lbrcs_pebs_take_calls(const struct perf_event *event, struct lbrcs_pebs_calls *pebs)
{
	const struct pebs_record *record = current_record();
	unsigned int n, nr;

	if (!lbrcs_pebs_take_ips(event, &pebs->precise, &pebs->unmodified) || !record->lbr)
		return false;
	/* Newest first. CPUs with adaptive PEBS keep no flags in FROM. */
	nr = min(record->lbr_entries, lbrcs_layout.depth);
	for (n = 0; n < nr && record->lbr[n * LBR_ENTRY_WORDS]; n++)
		pebs->recorded.from[n] = record->lbr[n * LBR_ENTRY_WORDS];
	pebs->recorded.nr = n;
	pebs->at_interrupt = this_cpu_ptr(&calls_at_interrupt);
	return true;
}

/**
 * lbrcs_pebs_asking_for_calls() - what to give intel_pmu_pebs_add() in an event's place
 * @event: a precise event that is being scheduled in
 *
 * That function chooses the groups of adaptive records from the event's sample
 * type, and keeps no pointer to the event. The rest of the driver sees @event
 * itself, and so neither takes the LBR nor attaches a branch stack.
 *
 * Context: IRQs off, not NMI.
 * Return: a copy that asks for the LBR and the registers, valid while IRQs stay off.
 */
struct perf_event *lbrcs_pebs_asking_for_calls(const struct perf_event *event)
{
	struct perf_event *copy = this_cpu_ptr(&stand_in);

	memcpy(copy, event, sizeof(*copy));
	copy->attr.sample_type |= PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_INTR;
	copy->attr.sample_regs_intr |= BIT_ULL(PERF_REG_X86_IP);
	return copy;
}
