// SPDX-License-Identifier: GPL-2.0
/* Taking and giving back the LBR, against a register file that stands in for the MSRs. */

#include <kunit/test.h>
#include <linux/prandom.h>

#include "compat.h"

#define LBRCS_MSR_H

static struct {
	u64 value[MSR_ARCH_LBR_TO_0 + 32];
	unsigned int accesses, writes;
	bool faulted;
} registers;

static u64 lbr_rdmsr(u32 msr)
{
	registers.accesses++;
	return registers.value[msr];
}

static void lbr_wrmsr(u32 msr, u64 value)
{
	/* Format 4 demands this, and the others a canonical address. */
	registers.faulted |= (msr - MSR_LBR_NHM_FROM < 32 || msr - MSR_ARCH_LBR_FROM_0 < 32) &&
			     value != (u64)sign_extend64(value, 47);
	registers.accesses++;
	registers.writes++;
	registers.value[msr] = value;
	if (msr != MSR_ARCH_LBR_DEPTH)
		return;
	memset(&registers.value[MSR_ARCH_LBR_FROM_0], 0, 32 * sizeof(u64));
	memset(&registers.value[MSR_ARCH_LBR_TO_0], 0, 32 * sizeof(u64));
	memset(&registers.value[MSR_ARCH_LBR_INFO_0], 0, 32 * sizeof(u64));
}

#include "../arch-x86-lbr/entries.c"
#include "../arch-x86-lbr/owner.c"

struct lbr_layout lbrcs_layout;

static const struct lbr_layout layouts[] = {
	{ 16, MSR_LBR_NHM_FROM, MSR_LBR_NHM_TO, 0, .excludes_pt = true },
	{ 32, MSR_LBR_NHM_FROM, MSR_LBR_NHM_TO, MSR_LBR_INFO_0 },
	{ 32, MSR_ARCH_LBR_FROM_0, MSR_ARCH_LBR_TO_0, MSR_ARCH_LBR_INFO_0, .architectural = true },
};

KUNIT_ARRAY_PARAM(layouts, layouts, NULL);

static const struct lbrcs_records calls = {
	.nr = 3,
	.from = { 0x401000, 0xffff80007ffc1238, 0x7f0000402000 },
};

static unsigned int times_lost, times_woken;

static void on_lost(void)
{
	times_lost++;
}

static void on_attention(void)
{
	times_woken++;
}

static const struct lbrcs_lbr_client client = { on_lost, on_attention };

static u64 *control(void)
{
	if (lbrcs_layout.architectural)
		return &registers.value[MSR_ARCH_LBR_CTL];
	return &registers.value[MSR_IA32_DEBUGCTLMSR];
}

static bool all_zero(u32 first)
{
	return !first || !memchr_inv(&registers.value[first], 0, lbrcs_layout.depth * sizeof(u64));
}

static bool holds_calls(void)
{
	struct lbrcs_records seen;

	return lbrcs_lbr_peek(&seen) && seen.nr == calls.nr &&
	       !memcmp(seen.from, calls.from, calls.nr * sizeof(u64));
}

/* An expectation that fails may sleep, so a scenario only notes the first line that did. */
static unsigned int failed_line;

#define CHECK(condition)	(failed_line = failed_line ?: (condition) ? 0 : __LINE__)

static void play(struct kunit *test, void (*scenario)(void))
{
	lbrcs_layout = *(const struct lbr_layout *)test->param_value;
	memset(&registers, 0, sizeof(registers));
	times_lost = 0;
	times_woken = 0;
	failed_line = 0;
	lbrcs_owner_init(&client);

	local_irq_disable();
	memset(this_cpu_ptr(&lbr_owner), 0, sizeof(struct lbr_owner));
	scenario();
	local_irq_enable();
	KUNIT_EXPECT_EQ(test, failed_line, 0);
	KUNIT_EXPECT_FALSE(test, registers.faulted);
}

#define SCENARIO(name) \
	static void name##_steps(void); \
	static void name(struct kunit *test) \
	{ \
		play(test, name##_steps); \
	} \
	static void name##_steps(void)

SCENARIO(taking_writes_the_whole_configuration)
{
	registers.value[MSR_IA32_DEBUGCTLMSR] = DEBUGCTL_FREEZE | DEBUGCTLMSR_BTF;
	registers.value[lbrcs_layout.from + 9] = 0xdead;
	CHECK(lbrcs_lbr_restore(&calls, false) && holds_calls());
	CHECK(!registers.value[lbrcs_layout.from + 9]);
	if (lbrcs_layout.architectural)
		CHECK(*control() == 0x38000d && registers.value[MSR_IA32_DEBUGCTLMSR] == 2);
	else
		CHECK(*control() == 3 && registers.value[MSR_LBR_SELECT] == 0x3c5);
}

SCENARIO(release_leaves_nothing)
{
	registers.value[MSR_IA32_DEBUGCTLMSR] = DEBUGCTL_FREEZE;
	registers.value[MSR_LBR_SELECT] = 7;
	lbrcs_lbr_restore(&calls, false);
	registers.value[lbrcs_layout.to] = 0x401234;
	lbrcs_lbr_release();
	CHECK(registers.value[MSR_IA32_DEBUGCTLMSR] == DEBUGCTL_FREEZE);
	CHECK(registers.value[MSR_LBR_SELECT] == 7 && !registers.value[MSR_ARCH_LBR_CTL]);
	CHECK(all_zero(lbrcs_layout.from) && all_zero(lbrcs_layout.to));
	CHECK(all_zero(lbrcs_layout.info));
}

/* This is how perf record -b, the PEBS fix-up and KVM's event for a guest all ask. */
SCENARIO(driver_always_wins)
{
	lbrcs_lbr_restore(&calls, false);
	lbrcs_owner_driver_add(false);
	lbrcs_owner_driver_add(false);
	CHECK(times_lost == 1 && !(*control() & 1) && all_zero(lbrcs_layout.from));

	lbrcs_owner_driver_del(false);
	registers.accesses = 0;
	CHECK(!lbrcs_lbr_restore(&calls, false) && !registers.accesses && !times_woken);
	CHECK(lbrcs_lbr_rival(smp_processor_id()) == LBRCS_RIVAL_PERF);

	lbrcs_owner_driver_del(false);
	CHECK(times_woken == 1 && lbrcs_lbr_restore(&calls, false) && holds_calls());
}

SCENARIO(older_user_is_left_alone)
{
	*control() = 1;
	CHECK(!lbrcs_lbr_restore(&calls, false) && !registers.writes);
	CHECK(lbrcs_lbr_rival(smp_processor_id()) == LBRCS_RIVAL_OTHER);
	*control() = 0;
	lbrcs_owner_driver_del(false);
	CHECK(lbrcs_lbr_restore(&calls, false));
}

SCENARIO(bts_wins)
{
	lbrcs_lbr_restore(&calls, false);
	lbrcs_owner_tracer_starts();
	CHECK(times_lost == 1 && !(*control() & 1));
	registers.value[MSR_IA32_DEBUGCTLMSR] |= DEBUGCTLMSR_TR;
	CHECK(!lbrcs_lbr_restore(&calls, false) &&
	      lbrcs_lbr_rival(smp_processor_id()) == LBRCS_RIVAL_BTS);
}

SCENARIO(pt_wins_where_it_excludes_the_lbr)
{
	registers.value[MSR_IA32_RTIT_CTL] = RTIT_CTL_TRACEEN;
	CHECK(lbrcs_lbr_restore(&calls, false) == !lbrcs_layout.excludes_pt);
	CHECK(lbrcs_lbr_rival(smp_processor_id()) ==
	      (lbrcs_layout.excludes_pt ? LBRCS_RIVAL_PT : LBRCS_RIVAL_NONE));
}

/* The driver would not restore it, and its task would inherit whatever is there. */
SCENARIO(call_stack_of_the_driver_is_put_back_or_wiped)
{
	lbrcs_owner_driver_add(true);
	registers.value[lbrcs_layout.from] = 0x501000;
	registers.value[lbrcs_layout.to] = 0x502000;
	lbrcs_owner_driver_del(true);
	lbrcs_lbr_restore(&calls, false);
	lbrcs_owner_driver_add(true);
	if (lbrcs_layout.architectural)
		CHECK(registers.value[lbrcs_layout.from] == 0x501000 &&
		      registers.value[lbrcs_layout.to] == 0x502000 &&
		      !registers.value[lbrcs_layout.from + 1]);
	else
		CHECK(all_zero(lbrcs_layout.from));
}

SCENARIO(known_pause_keeps_the_calls)
{
	lbrcs_lbr_restore(&calls, false);
	*control() &= ~1;
	lbrcs_owner_paused();
	CHECK(times_woken == 1 && holds_calls());
	CHECK(lbrcs_lbr_resume() && *control() & 1 && holds_calls());
}

SCENARIO(unnoticed_stop_drops_the_calls)
{
	struct lbrcs_records seen;

	lbrcs_lbr_restore(&calls, false);
	*control() &= ~1;
	CHECK(!lbrcs_lbr_peek(&seen) && !seen.nr);
	CHECK(!lbrcs_lbr_save(&seen, false) && !seen.nr && all_zero(lbrcs_layout.from));
}

SCENARIO(writes_are_skipped_only_until_idle)
{
	struct lbrcs_records saved;

	lbrcs_lbr_restore(&calls, false);
	lbrcs_lbr_save(&saved, false);
	registers.writes = 0;
	CHECK(lbrcs_lbr_restore(&saved, false) && !registers.writes);

	lbrcs_lbr_save(&saved, false);
	lbrcs_lbr_stop();
	memset(registers.value, 0, sizeof(registers.value));
	CHECK(lbrcs_lbr_restore(&saved, false) && holds_calls());
	CHECK(lbrcs_layout.architectural || registers.value[MSR_LBR_SELECT] == 0x3c5);
}

SCENARIO(shallow_task_hides_a_deep_one)
{
	struct lbrcs_records deep = { .nr = LBRCS_MAX_RECORDS };
	unsigned int n, used = 0;

	for (n = 0; n < deep.nr; n++)
		deep.from[n] = 0x600000 + n;
	lbrcs_lbr_restore(&deep, false);
	CHECK(lbrcs_lbr_save(&deep, false) && deep.nr == lbrcs_layout.depth);
	CHECK(lbrcs_lbr_restore(&calls, false) && holds_calls());
	for (n = 0; n < lbrcs_layout.depth; n++)
		used += !!registers.value[lbrcs_layout.from + n];
	CHECK(used == calls.nr);
}

SCENARIO(push_keeps_the_targets_and_drops_the_oldest)
{
	struct lbrcs_records seen;
	unsigned int n;

	lbrcs_lbr_restore(&calls, false);
	registers.value[lbrcs_layout.to] = 0x401234;
	lbrcs_lbr_push(0x700000);
	CHECK(lbrcs_lbr_peek(&seen) && seen.nr == calls.nr + 1 && seen.from[0] == 0x700000);
	CHECK(!memcmp(&seen.from[1], calls.from, calls.nr * sizeof(u64)));
	CHECK(lbrcs_lbr_target(1) == 0x401234);

	for (n = 1; n < lbrcs_layout.depth; n++)
		lbrcs_lbr_push(0x700000 + n);
	CHECK(lbrcs_lbr_peek(&seen) && seen.nr == n && seen.from[n - 1] == 0x700000);
}

SCENARIO(only_restored_calls_lose_their_targets)
{
	unsigned int n;

	lbrcs_lbr_restore(&calls, false);
	lbrcs_lbr_push(0x700000);
	for (n = 0; n < lbrcs_layout.depth; n++)
		registers.value[lbrcs_layout.to + n] = 0x401234;
	lbrcs_lbr_clear_targets(&calls);
	CHECK(lbrcs_lbr_target(0) == 0x401234);
	for (n = 1; n <= calls.nr; n++)
		CHECK(!lbrcs_lbr_target(n));
}

SCENARIO(one_call_takes_at_most_two_reads)
{
	int position = -1;

	lbrcs_lbr_restore(&calls, false);
	registers.accesses = 0;
	CHECK(lbrcs_lbr_source(2, &position) == calls.from[2] && registers.accesses <= 2);
	CHECK(lbrcs_lbr_source(0, &position) == calls.from[0] && registers.accesses <= 3);
	CHECK(!lbrcs_lbr_source(calls.nr, &position));
	CHECK(!lbrcs_lbr_source(lbrcs_layout.depth, &position));
}

/* What the CPU does at a return. */
static void pop(void)
{
	u64 *from = &registers.value[lbrcs_layout.from], *tos = &registers.value[MSR_LBR_TOS];

	if (lbrcs_layout.architectural) {
		memmove(from, from + 1, (lbrcs_layout.depth - 1) * sizeof(u64));
		from[lbrcs_layout.depth - 1] = 0;
		return;
	}
	from[*tos] = 0;
	*tos = (*tos - 1) % lbrcs_layout.depth;
}

/* Tasks call and return at random, and two of the three have cheap switches. */
SCENARIO(no_task_sees_the_calls_of_another)
{
	struct lbrcs_records saved[3] = {}, seen;
	unsigned int depths[3] = {}, task = 0, turn, n, nr_seen = 0;
	struct rnd_state random;
	int position;

	prandom_seed_state(&random, 1);
	lbrcs_lbr_restore(&saved[task], task);
	for (turn = 0; turn < 3000; turn++) {
		/* A call is named by its task and its depth. */
		const u64 base = (task + 1ULL) << 20;
		const unsigned int range = 1 << prandom_u32_state(&random) % 7;
		const bool was_cheap = task;

		for (n = prandom_u32_state(&random) % range; n && depths[task]; n--, depths[task]--)
			pop();
		for (n = prandom_u32_state(&random) % range; n; n--)
			lbrcs_lbr_push(base + ++depths[task]);

		CHECK(lbrcs_lbr_peek(&seen));
		nr_seen += was_cheap * seen.nr;
		for (n = 0, position = -1; n < lbrcs_layout.depth; n++) {
			const u64 from = lbrcs_lbr_source(n, &position);

			CHECK(from == (n < seen.nr ? base + depths[task] - n : 0));
			CHECK(n >= seen.nr || from == seen.from[n]);
		}

		registers.accesses = 0;
		lbrcs_lbr_save(&saved[task], task);
		task = prandom_u32_state(&random) % ARRAY_SIZE(saved);
		lbrcs_lbr_restore(&saved[task], task);
		CHECK(!was_cheap || !task || registers.accesses <= 3 + 2 * LBRCS_FEW_RECORDS);
		CHECK(task || lbrcs_owner_is_clean());
		CHECK(lbrcs_lbr_peek(&seen) && seen.nr == saved[task].nr);
	}
	CHECK(nr_seen > turn);
}

SCENARIO(flag_bits_are_not_address_bits)
{
	lbrcs_lbr_restore(&calls, false);
	registers.value[lbrcs_layout.from] |= GENMASK_ULL(63, 61);
	CHECK(holds_calls());
}

static struct kunit_case owner_cases[] = {
	KUNIT_CASE_PARAM(taking_writes_the_whole_configuration, layouts_gen_params),
	KUNIT_CASE_PARAM(release_leaves_nothing, layouts_gen_params),
	KUNIT_CASE_PARAM(driver_always_wins, layouts_gen_params),
	KUNIT_CASE_PARAM(older_user_is_left_alone, layouts_gen_params),
	KUNIT_CASE_PARAM(bts_wins, layouts_gen_params),
	KUNIT_CASE_PARAM(pt_wins_where_it_excludes_the_lbr, layouts_gen_params),
	KUNIT_CASE_PARAM(call_stack_of_the_driver_is_put_back_or_wiped, layouts_gen_params),
	KUNIT_CASE_PARAM(known_pause_keeps_the_calls, layouts_gen_params),
	KUNIT_CASE_PARAM(unnoticed_stop_drops_the_calls, layouts_gen_params),
	KUNIT_CASE_PARAM(writes_are_skipped_only_until_idle, layouts_gen_params),
	KUNIT_CASE_PARAM(shallow_task_hides_a_deep_one, layouts_gen_params),
	KUNIT_CASE_PARAM(push_keeps_the_targets_and_drops_the_oldest, layouts_gen_params),
	KUNIT_CASE_PARAM(only_restored_calls_lose_their_targets, layouts_gen_params),
	KUNIT_CASE_PARAM(one_call_takes_at_most_two_reads, layouts_gen_params),
	KUNIT_CASE_PARAM(no_task_sees_the_calls_of_another, layouts_gen_params),
	KUNIT_CASE_PARAM(flag_bits_are_not_address_bits, layouts_gen_params),
	{}
};

static struct kunit_suite owner_suite = {
	.name = "lbrcs_owner",
	.test_cases = owner_cases,
};

kunit_test_suite(owner_suite);
