// SPDX-License-Identifier: GPL-2.0
/*
 * Checks on every CPU that the LBR behaves as entries.c takes it to.
 *
 * The LBR is taken and programmed just as for a task. Then its privilege filter
 * is turned round, so that it records a few calls of this file.
 */

#include <linux/kernel.h>
#include <linux/smp.h>

#include "entries.h"
#include "layout.h"
#include "lbr.h"
#include "msr.h"

/* The two bits of the privilege filter. */
#define SELECT_RINGS	0x3
#define CTL_RINGS	0x6

#define MAX_CALL_SIZE	15
/* An NMI's own calls can push those of the test out. */
#define ATTEMPTS	3

/**
 * struct outcome - what the CPUs have found. Any of them may write it.
 * @tested: at least one could take its LBR
 * @fault: what one of them found wrong, or NULL
 */
struct outcome {
	bool tested;
	const char *fault;
};

/* The LBR, and where the calls that led to reading it return to, oldest first. */
struct reading {
	struct lbrcs_records records;
	unsigned long returns[2];
};

static noinline void read_in_call(struct reading *reading, unsigned int level)
{
	lbrcs_entries_read(&reading->records, LBRCS_MAX_RECORDS, LBR_NO_FLOOR);
	reading->returns[level] = _RET_IP_;
}

static noinline void read_in_two_calls(struct reading *reading)
{
	read_in_call(reading, 1);
	reading->returns[0] = _RET_IP_;
}

/* Whether the @nr calls are there. The call of the reader may follow them, unless it is inlined. */
static bool has_calls(const struct reading *reading, unsigned int nr)
{
	const struct lbrcs_records *records = &reading->records;
	unsigned int n;

	if (records->nr < nr || records->nr > nr + 1)
		return false;
	for (n = 0; n < nr; n++) {
		if (reading->returns[n] - records->from[records->nr - 1 - n] - 1 >= MAX_CALL_SIZE)
			return false;
	}
	return true;
}

static bool is_empty(void)
{
	unsigned int i;

	for (i = 0; i < lbrcs_layout.depth; i++) {
		if (lbr_rdmsr(lbrcs_layout.from + i))
			return false;
	}
	return true;
}

/* The LBR is recording user calls. Returns what is wrong with it, or NULL. */
static const char *find_fault(void)
{
	const u32 filter = lbrcs_layout.architectural ? MSR_ARCH_LBR_CTL : MSR_LBR_SELECT;
	const u64 user = lbr_rdmsr(filter);
	const u64 kernel = user ^ (lbrcs_layout.architectural ? CTL_RINGS : SELECT_RINGS);
	struct reading deep, shallow;

	lbrcs_entries_wipe();
	read_in_two_calls(&deep);
	if (deep.records.nr)
		return "the LBR records the kernel's calls when told not to";

	lbr_wrmsr(filter, kernel);
	read_in_two_calls(&deep);
	read_in_call(&shallow, 0);
	lbr_wrmsr(filter, user);

	if (!deep.records.nr)
		return "calls do not push records onto the LBR";
	if (!has_calls(&deep, 2) || !has_calls(&shallow, 1))
		return "the LBR does not hold the pending calls, as if returns did not pop them";
	if (!is_empty())
		return "returns do not clear the LBR records that they pop";
	return NULL;
}

/* Context: IRQs off, not NMI. */
static void test_cpu(void *data)
{
	static const struct lbrcs_records none;
	struct outcome *outcome = data;
	const char *fault;
	unsigned int n = 0;

	if (lbrcs_lbr_restore(&none, false)) {
		do {
			fault = find_fault();
		} while (fault && ++n < ATTEMPTS);
		WRITE_ONCE(outcome->tested, true);
		if (fault)
			WRITE_ONCE(outcome->fault, fault);
	}
	lbrcs_lbr_release();
}

/**
 * lbrcs_lbr_self_test() - do without the LBR unless calls push and returns pop
 *
 * Context: Process context, while the module loads and before any hook is placed.
 * Return: false if others held the LBR on every CPU, so that nothing was tested.
 */
bool lbrcs_lbr_self_test(void)
{
	struct outcome outcome = {};

	on_each_cpu(test_cpu, &outcome, true);
	if (outcome.fault)
		lbrcs_lbr_refuse("self-test: %s", outcome.fault);
	return outcome.tested;
}
