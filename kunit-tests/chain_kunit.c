// SPDX-License-Identifier: GPL-2.0
/* Seeded property tests of the chain builder, against the simulated program. */

#include <kunit/test.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/vmalloc.h>

#include "program.h"

#define SEEDS		12
#define SAMPLES		200

#define DOES_CALLS	(DOES_INDIRECT | DOES_TAIL_CALLS | DOES_LARGE_FRAMES)

/*
 * The program is harder than real ones: its frames are hardly written to, its
 * functions lie close together, and a quarter of them point %rbp into the stack.
 *
 * The limits are in samples per thousand, and callers a sample. Each is the worst
 * of seed sets 0 to 39 with a margin: 50 fewer complete, twice as many wrong and
 * 5 more, a fifth fewer callers. Plain calls were all right in those sets, and
 * have a margin only for callers. Errors come in runs, as a program can keep a
 * misjudged outer frame for half its samples: on sets 40 to 59, 2 of the 360
 * results are past their limits.
 */
static const struct property {
	const char *name;
	unsigned int traits;
	unsigned int min_complete, max_wrong, max_invented, min_callers;
} properties[] = {
	{ "plain calls", 0, 1000, 0, 0, 10 },
	{ "calls of every kind", DOES_INDIRECT, 920, 20, 5, 10 },
	{ "a shallow LBR", DOES_INDIRECT | HAS_SHALLOW_LBR, 947, 8, 5, 5 },
	{ "signals", DOES_INDIRECT | DOES_SIGNALS, 949, 6, 6, 14 },
	{ "32-bit signals", DOES_INDIRECT | DOES_SIGNALS | HAS_32_BITS, 947, 10, 10, 14 },
	{ "tail calls and large frames", DOES_CALLS, 913, 33, 5, 16 },
	{ "deeper than the LBR", DOES_CALLS | DOES_DEEP, 15, 131, 10, 18 },
	{ "deep, with frame pointers", DOES_INDIRECT | DOES_SIGNALS | DOES_DEEP | HAS_ALL_FP,
	  943, 6, 5, 36 },
	{ "longjmp", DOES_LONGJMP, 795, 20, 13, 4 },
	{ "fibers", DOES_FIBERS, 246, 56, 35, 4 },
	{ "everything", DOES_EVERYTHING, 176, 35, 32, 2 },
	{ "everything, mixed", DOES_EVERYTHING | HAS_SOME_FP, 205, 353, 70, 3 },
	{ "everything, with frame pointers", DOES_EVERYTHING | HAS_ALL_FP, 896, 85, 29, 7 },
	{ "everything, with rules", DOES_EVERYTHING | HAS_SOME_FP | HAS_RULES, 947, 8, 8, 7 },
	{ "32-bit with rules", DOES_EVERYTHING | HAS_32_BITS | HAS_RULES, 931, 14, 14, 7 },
	{ "some rules missing", DOES_CALLS | HAS_RULES | HAS_RULE_GAPS, 950, 5, 5, 16 },
	{ "deep, some rules missing", DOES_CALLS | DOES_DEEP | HAS_RULES | HAS_RULE_GAPS,
	  673, 161, 6, 50 },
	{ "some rules wrong", DOES_CALLS | HAS_RULES | HAS_WRONG_RULES, 901, 90, 90, 16 },
};

static unsigned int seed_set;
module_param(seed_set, uint, 0444);
MODULE_PARM_DESC(seed_set, "Which set of simulated programs to run (default: 0)");

static void describe_property(const struct property *property, char *text)
{
	strscpy(text, property->name, KUNIT_PARAM_DESC_SIZE);
}

KUNIT_ARRAY_PARAM(properties, properties, describe_property);

static void chains_match_the_program(struct kunit *test)
{
	const struct property *property = test->param_value;
	struct verdict verdict = {};
	unsigned int seed;

	for (seed = 1; seed <= SEEDS; seed++) {
		program_start(test->priv, property->traits, seed_set * SEEDS + seed);
		program_run(test->priv, SAMPLES, &verdict);
		cond_resched();
	}
	kunit_info(test, "%u samples: %u complete, %u wrong, %u invented, %u callers\n",
		   verdict.samples, verdict.complete, verdict.wrong, verdict.invented,
		   verdict.callers);
	KUNIT_EXPECT_GE(test, 1000 * verdict.complete, property->min_complete * verdict.samples);
	KUNIT_EXPECT_LE(test, 1000 * verdict.wrong, property->max_wrong * verdict.samples);
	KUNIT_EXPECT_LE(test, 1000 * verdict.invented, property->max_invented * verdict.samples);
	KUNIT_EXPECT_GE(test, verdict.callers, property->min_callers * verdict.samples);
}

static struct program *run_until_deep(struct kunit *test, unsigned int traits, unsigned int frames)
{
	struct program *p = test->priv;

	program_start(p, traits, 1);
	while (p->fiber->nr < frames)
		program_step(p);
	program_observe(p);
	return p;
}

static void limit_gives_a_prefix(struct kunit *test)
{
	struct program *p = run_until_deep(test, DOES_INDIRECT, 20);
	unsigned int max;

	for (max = 1; max < p->nr_true; max++) {
		p->ips[max] = 0;
		program_build_chain(p, max);
		KUNIT_ASSERT_EQ(test, p->chain.nr, max);
		KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_DEPTH);
		KUNIT_EXPECT_EQ(test, memcmp(p->ips, p->truth, max * sizeof(u64)), 0);
		KUNIT_EXPECT_EQ(test, p->ips[max], 0);
	}
	program_build_chain(p, max);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_ROOT);
	KUNIT_EXPECT_EQ(test, p->chain.frames[LBRCS_FROM_LBR], p->nr_true - 1);
	KUNIT_EXPECT_EQ(test, memcmp(&p->sites[1], p->lbr.from, (max - 1) * sizeof(u64)), 0);
}

static void stale_records_are_repaired(struct kunit *test)
{
	struct program *p = run_until_deep(test, 0, 10);
	const struct lbrcs_records live = p->lbr;
	unsigned int n;

	/* Calls by the entry point that it has not made. */
	memmove(&p->lbr.from[5], &p->lbr.from[3], (live.nr - 3) * sizeof(u64));
	for (n = 0; p->functions[0].sites[n].from == live.from[live.nr - 1]; n++)
		;
	p->lbr.from[3] = p->functions[0].sites[n].from;
	p->lbr.from[4] = p->functions[0].sites[n].from;
	p->lbr.nr += 2;

	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_EQ(test, p->chain.nr, p->nr_true);
	KUNIT_EXPECT_EQ(test, p->chain.stale, BIT(3) | BIT(4));
	KUNIT_EXPECT_EQ(test, memcmp(p->lbr.from, live.from, live.nr * sizeof(u64)), 0);
}

static void unreadable_stack_repairs_nothing(struct kunit *test)
{
	struct program *p = run_until_deep(test, 0, 10);

	p->hole = round_down(p->sample.sp, LBRCS_PAGE_SIZE);
	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 1);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_UNREADABLE);
	KUNIT_EXPECT_EQ(test, p->chain.stale, 0);
}

static void kernel_addresses_never_pass(struct kunit *test)
{
	struct program *p = run_until_deep(test, HAS_ALL_FP | HAS_RULES, 10);
	u64 *words = (u64 *)p->stacks;
	unsigned int n;

	for (n = 0; n < p->lbr.nr; n++)
		p->lbr.from[n] = 0xffffffff81000000;
	for (n = 0; n < PROGRAM_STACKS_SIZE / sizeof(u64); n++) {
		if (words[n] - PROGRAM_CODE < PROGRAM_CODE_SIZE)
			words[n] = 0xffffffff81000005;
	}
	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 1);
}

static void look_alikes_meet_the_budget(struct kunit *test)
{
	struct program *p = run_until_deep(test, 0, 30);
	u64 *words = (u64 *)(p->stacks + PROGRAM_STACKS_SIZE / 2);
	unsigned int n;

	for (n = 0; n < PROGRAM_STACKS_SIZE / 2 / sizeof(u64); n++)
		words[n] = PROGRAM_CODE + 1 + program_random(p, 512);
	p->sample.sp = PROGRAM_STACKS + PROGRAM_STACKS_SIZE / 2;
	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 1);
	KUNIT_EXPECT_LE(test, p->bytes_read, 8UL * LBRCS_BUDGET);

	/* With the true return addresses far apart among them, only the budget ends it. */
	for (n = 1; n < p->nr_true; n++)
		words[n * 2000 + 1] = p->truth[n];
	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_GT(test, p->chain.nr, 10);
	KUNIT_EXPECT_EQ(test, memcmp(p->ips, p->truth, p->chain.nr * sizeof(u64)), 0);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_BUDGET);
	KUNIT_EXPECT_LE(test, p->bytes_read, 8UL * LBRCS_BUDGET);
}

static struct lbrcs_frame_rule *no_rule(struct lbrcs_sample *sample, u64 address)
{
	static struct lbrcs_frame_rule rule;

	return &rule;
}

static void without_rules_the_records_are_the_chain(struct kunit *test)
{
	struct program *p = run_until_deep(test, 0, 10);

	p->sample.rule = no_rule;
	p->sample.has_rules = true;
	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_EQ(test, p->chain.nr, p->nr_true);

	p->lbr.nr = 3;
	program_build_chain(p, PROGRAM_MAX_CHAIN);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 4);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_EXHAUSTED);
}

static int allocate_program(struct kunit *test)
{
	struct program *p = vmalloc(sizeof(*p));

	test->priv = p;
	return p ? 0 : -ENOMEM;
}

static void free_program(struct kunit *test)
{
	vfree(test->priv);
}

static struct kunit_case chain_cases[] = {
	KUNIT_CASE_PARAM(chains_match_the_program, properties_gen_params),
	KUNIT_CASE(limit_gives_a_prefix),
	KUNIT_CASE(stale_records_are_repaired),
	KUNIT_CASE(unreadable_stack_repairs_nothing),
	KUNIT_CASE(kernel_addresses_never_pass),
	KUNIT_CASE(look_alikes_meet_the_budget),
	KUNIT_CASE(without_rules_the_records_are_the_chain),
	{}
};

static struct kunit_suite chain_suite = {
	.name = "lbrcs_chain",
	.init = allocate_program,
	.exit = free_program,
	.test_cases = chain_cases,
};

kunit_test_suite(chain_suite);

MODULE_DESCRIPTION("KUnit suites of lbr_callstack");
MODULE_LICENSE("GPL");
