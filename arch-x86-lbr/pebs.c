// SPDX-License-Identifier: GPL-2.0
/*
 * A PEBS record holds two addresses: the instruction that caused the event,
 * and the instruction pointer of the recorded machine state. The driver passes
 * on one. This keeps both, from the record to the sample that is made of it.
 */

#include <linux/hardirq.h>
#include <linux/percpu.h>
#include <linux/perf_event.h>

#include "hook.h"
#include "layout.h"
#include "lbr.h"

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

struct pebs_ips {
	const struct perf_event *event;
	u64 precise;
	u64 unmodified;
};

/* The record being turned into a sample: one outside NMI context, with IRQs off, one inside. */
static DEFINE_PER_CPU(struct pebs_ips[2], pebs_ips);

static struct pebs_ips *current_ips(void)
{
	return this_cpu_ptr(&pebs_ips[!!in_nmi()]);
}

static bool read_record(const u64 *record, struct pebs_ips *ips)
{
	unsigned int registers = BASIC_WORDS;

	if (!lbrcs_pebs_needs_registers()) {
		ips->precise = record[FIXED_EVENTING_IP];
		ips->unmodified = record[FIXED_IP];
		return true;
	}
	if (!(record[BASIC_GROUPS] & PEBS_DATACFG_GP))
		return false;
	if (record[BASIC_GROUPS] & PEBS_DATACFG_MEMINFO)
		registers += MEMINFO_WORDS;
	ips->precise = record[BASIC_EVENTING_IP];
	ips->unmodified = record[registers + REGISTERS_IP];
	return true;
}

/* Context: NMI, or IRQs off. */
static LBRCS_HANDLER(on_record)
{
	const u64 *record = lbrcs_ptr_arg(fregs, 2);
	struct pebs_ips *ips = current_ips();

	if (record && lbrcs_pebs_has_both_ips() && read_record(record, ips))
		ips->event = lbrcs_ptr_arg(fregs, 0);
	else
		ips->event = NULL;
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

/* Whether they hold the second only if the event samples registers. Any context. */
bool lbrcs_pebs_needs_registers(void)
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
	struct pebs_ips *ips = current_ips();

	if (ips->event != event)
		return false;
	ips->event = NULL;
	*precise = ips->precise;
	*unmodified = ips->unmodified;
	return true;
}
