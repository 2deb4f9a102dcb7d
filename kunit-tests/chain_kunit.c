// SPDX-License-Identifier: GPL-2.0
/* Tests of the walker and its rule cache, against the simulated program. */

#include <kunit/test.h>
#ifdef __KERNEL__
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/vmalloc.h>
#endif

#include "program.h"
#include "unwind/own_rule.h"

#define SEEDS		8
#define SAMPLES		250
#define PERIOD		200

#define DOES_CALLS	(DOES_INDIRECT | DOES_TAIL_CALLS | DOES_LARGE_FRAMES)
#define DEEP_CALLS	(DOES_CALLS | DOES_DEEP | HAS_SOME_FP)
#define EVERYTHING	(DOES_EVERYTHING | HAS_SOME_FP)
#define WITH_RULES	(WITH_TABLES | WITH_CODE)
#define WITH_ALL	(WITH_RULES | WITH_LBR)

/*
 * The program is harder than real ones: its frames are hardly written to, its functions lie
 * close together, a quarter point %rbp into the stack, and each run starts with a cold cache.
 *
 * The limits are on the &struct verdict of a seed set, which has 2,000 samples. None is above
 * the worst of sets 0 to 99 and a quarter more, rounded up. Where the worst is 0, the limit is.
 * test_kunit.py prints them if SEED_SETS=100.
 */
static const struct property {
	const char *name;
	unsigned int traits;
	unsigned int max_cut, max_mistakes, max_inventions;
} properties[] = {
	{ "all sources", EVERYTHING | WITH_ALL, 4, 2, 0 },
	{ "all sources, switches", EVERYTHING | WITH_ALL | WITH_SWITCHES, 5, 2, 0 },
	{ "all sources, 32 bits", EVERYTHING | HAS_32_BITS | WITH_ALL, 4, 2, 2 },
	{ "all sources, opaque code", EVERYTHING | HAS_OPAQUE_CODE | WITH_ALL, 9, 2, 2 },
	{ "tables and LBR", EVERYTHING | WITH_TABLES | WITH_LBR, 4, 2, 2 },
	{ "tables and code", EVERYTHING | HAS_OPAQUE_CODE | WITH_RULES, 5, 2, 0 },
	{ "tables alone", EVERYTHING | WITH_TABLES, 0, 0, 0 },
	{ "tables with gaps", EVERYTHING | HAS_TABLE_GAPS | WITH_RULES, 5, 2, 0 },
	{ "wrong tables, LBR", DOES_CALLS | HAS_WRONG_TABLES | WITH_ALL, 3, 12, 9 },
	{ "wrong tables, beyond the LBR", DEEP_CALLS | HAS_WRONG_TABLES | WITH_ALL, 2, 3, 3 },
	{ "wrong tables, no LBR", DEEP_CALLS | HAS_WRONG_TABLES | WITH_RULES, 4, 4, 4 },
	{ "code", EVERYTHING | WITH_CODE, 23, 4, 0 },
	{ "code, 32 bits", EVERYTHING | HAS_32_BITS | WITH_CODE, 28, 5, 2 },
	{ "code and LBR", EVERYTHING | WITH_CODE | WITH_LBR, 78, 7, 2 },
	{ "opaque code", DEEP_CALLS | HAS_OPAQUE_CODE | WITH_CODE, 2000, 44, 15 },
	{ "opaque code, LBR", DOES_CALLS | HAS_OPAQUE_CODE | WITH_CODE | WITH_LBR, 185, 18, 14 },
	{ "opaque code, switches",
	  DOES_CALLS | HAS_OPAQUE_CODE | WITH_CODE | WITH_LBR | WITH_SWITCHES, 142, 15, 12 },
	{ "generated code", DEEP_CALLS | HAS_GENERATED_CODE | WITH_RULES, 10, 3, 3 },
	{ "generated code, LBR", DOES_CALLS | HAS_GENERATED_CODE | WITH_ALL, 3, 0, 0 },
	{ "holes, all sources", EVERYTHING | WITH_ALL | WITH_HOLES, 660, 2, 0 },
	{ "holes, tables alone", EVERYTHING | WITH_TABLES | WITH_HOLES, 658, 2, 0 },
	{ "holes, code and LBR", EVERYTHING | WITH_CODE | WITH_LBR | WITH_HOLES, 684, 9, 2 },
	{ "LBR, plain calls", WITH_LBR, 234, 3, 0 },
	{ "LBR, calls of every kind", DOES_CALLS | WITH_LBR, 503, 29, 19 },
	{ "LBR, shallow", DOES_INDIRECT | WITH_SHALLOW_LBR, 157, 12, 8 },
	{ "LBR, signals", DOES_SIGNALS | WITH_LBR, 304, 5, 2 },
	{ "LBR, signals, 32 bits", DOES_SIGNALS | HAS_32_BITS | WITH_LBR, 195, 3, 3 },
	{ "LBR, too deep", DOES_INDIRECT | DOES_DEEP | WITH_LBR, 2000, 22, 18 },
	{ "LBR, longjmp", DOES_LONGJMP | WITH_LBR, 2000, 44, 30 },
	{ "LBR, fibers", DOES_FIBERS | WITH_LBR, 2000, 79, 64 },
	{ "LBR and frame pointers", DOES_EVERYTHING | HAS_ALL_FP | WITH_LBR, 135, 212, 44 },
};

static unsigned int seed_set;
module_param(seed_set, uint, 0444);
MODULE_PARM_DESC(seed_set, "Which set of simulated programs to run (default: 0)");

static void describe_property(const struct property *property, char *text)
{
	strscpy(text, property->name, KUNIT_PARAM_DESC_SIZE);
}

KUNIT_ARRAY_PARAM(properties, properties, describe_property);

static void expect_no_fault(struct kunit *test)
{
	const struct program *p = test->priv;

	if (p->fault)
		KUNIT_FAIL(test, "seed %llu: %s\n", p->seed, p->fault);
}

static struct program *start(struct kunit *test, unsigned int traits, unsigned int seed)
{
	expect_no_fault(test);
	program_start(test->priv, traits, seed_set * SEEDS + seed);
	return test->priv;
}

static void chains_match_the_program(struct kunit *test)
{
	const struct property *property = test->param_value;
	struct verdict v = {};
	unsigned int seed;

	for (seed = 1; seed <= SEEDS; seed++) {
		program_run(start(test, property->traits, seed), SAMPLES, PERIOD, &v);
		cond_resched();
	}
	kunit_info(test, "%s: %u cut, %u mistakes, %u inventions, %u wrong\n", property->name,
		   v.cut, v.mistakes, v.inventions, v.wrong);
	KUNIT_EXPECT_LE(test, v.cut, property->max_cut);
	KUNIT_EXPECT_LE(test, v.mistakes, property->max_mistakes);
	KUNIT_EXPECT_LE(test, v.inventions, property->max_inventions);
	KUNIT_EXPECT_EQ(test, !!v.contradicted, !!(property->traits & HAS_WRONG_TABLES));
}

static void walk(struct program *p)
{
	program_walk(p, PROGRAM_MAX_CHAIN);
}

static bool is_complete(struct program *p)
{
	return p->chain.end == LBRCS_END_ROOT && p->chain.nr == p->nr_true &&
	       !memcmp(p->ips, p->truth, p->nr_true * sizeof(u64));
}

/* Walks the same sample until the cache has all that it needs. */
static void warm_up(struct program *p)
{
	unsigned int n;

	for (n = 0; n < 20 && (!n || p->chain.found); n++)
		walk(p);
}

/* Each instruction that is run, so all those of prologues, epilogues, stubs and the restorer. */
static void every_instruction_has_its_callers(struct kunit *test)
{
	static const unsigned int sources[] = {
		WITH_TABLES, WITH_CODE, WITH_TABLES | HAS_32_BITS, WITH_CODE | HAS_32_BITS
	};
	unsigned int n, steps, missed;
	struct program *p;

	for (n = 0; n < ARRAY_SIZE(sources); n++) {
		p = start(test, DEEP_CALLS | DOES_SIGNALS | DOES_ZERO_CALLS | sources[n], 1);
		for (missed = 0, steps = 0; steps < 2000; steps++) {
			program_step(p);
			program_observe(p);
			program_walk(p, 2);
			missed += p->chain.nr != 2 || p->ips[1] != p->truth[1];
		}
		KUNIT_EXPECT_EQ(test, missed, 0);
	}
}

/* Stops at the entry of a function that has @frames callers. */
static struct program *run_until_deep(struct kunit *test, unsigned int traits, unsigned int frames)
{
	struct program *p = start(test, traits, 1);

	while (p->fiber->nr < frames && !p->fault)
		program_step(p);
	program_observe(p);
	return p;
}

static void limit_gives_a_prefix(struct kunit *test)
{
	static const unsigned int sources[] = { WITH_TABLES, WITH_CODE, WITH_LBR };
	struct program *p;
	unsigned int n, max;

	for (n = 0; n < ARRAY_SIZE(sources); n++) {
		p = run_until_deep(test, sources[n], 12);
		warm_up(p);
		for (max = 1; max < p->nr_true; max++) {
			p->ips[max] = 0;
			program_walk(p, max);
			KUNIT_EXPECT_EQ(test, p->chain.nr, max);
			KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_DEPTH);
			KUNIT_EXPECT_EQ(test, memcmp(p->ips, p->truth, max * sizeof(u64)), 0);
			KUNIT_EXPECT_EQ(test, p->ips[max], 0);
		}
		program_walk(p, max);
		KUNIT_EXPECT_TRUE(test, is_complete(p));
	}
}

static void sites_are_the_records(struct kunit *test)
{
	struct program *p = run_until_deep(test, DOES_INDIRECT | WITH_ALL, 20);

	warm_up(p);
	p->wants_sites = true;
	walk(p);
	KUNIT_EXPECT_EQ(test, p->found.nr_confirmed, p->nr_true);
	KUNIT_EXPECT_EQ(test, memcmp(&p->sites[1], p->lbr.from, 20 * sizeof(u64)), 0);
}

static void stale_records_are_repaired(struct kunit *test)
{
	struct program *p = run_until_deep(test, WITH_ALL, 10);
	const struct lbrcs_records live = p->lbr;

	/* The retpoline's own call is never pending. */
	memmove(&p->lbr.from[5], &p->lbr.from[3], (live.nr - 3) * sizeof(u64));
	p->lbr.from[3] = RETPOLINE;
	p->lbr.from[4] = RETPOLINE;
	p->lbr.nr += 2;
	p->wants_sites = true;
	walk(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	KUNIT_EXPECT_EQ(test, p->found.stale, BIT(3) | BIT(4));
	KUNIT_EXPECT_EQ(test, memcmp(p->lbr.from, live.from, live.nr * sizeof(u64)), 0);
}

static void the_chain_ends_with_the_records(struct kunit *test)
{
	struct program *p = run_until_deep(test, WITH_LBR, 10);

	walk(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	KUNIT_EXPECT_EQ(test, p->found.frames[LBRCS_FROM_LBR], 10);

	/* Such a chain has only the one caller that its record names, and no link. */
	p->lbr.nr = 1;
	p->sample.bp = 0;
	walk(p);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 2);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_EXHAUSTED);
}

/* A return address that no record names, of a call of another function than the running one. */
static u64 dead_return(const struct program *p)
{
	const struct sim_insn *insn;
	unsigned int n;
	u64 pc;

	for (pc = ENTRY_OF(0); pc < PROGRAM_CODE_END; pc += insn->length ?: 1) {
		insn = &p->insns[pc - PROGRAM_CODE];
		for (n = 0; n < p->lbr.nr && p->lbr.from[n] != pc; n++)
			;
		if (insn->op == SIM_CALL && n == p->lbr.nr && ENTRY_OF(insn->callee) != p->now.pc)
			return pc + insn->length;
	}
	return 0;
}

/* Stops after another function's call through a pointer, with a dead return address above it. */
static struct program *run_until_misleading(struct kunit *test, unsigned int traits)
{
	struct program *p = run_until_deep(test, DOES_INDIRECT | traits, 3);
	u64 dead;

	while (!p->fault &&
	       (p->now.pc != p->targets[0] || p->image[p->lbr.from[0] - PROGRAM_CODE] != 0xff ||
		p->lbr.from[0] - p->now.pc < FUNCTION_SIZE))
		program_step(p);
	program_observe(p);
	dead = dead_return(p);
	memcpy(&p->stacks[p->now.sp + 8 - PROGRAM_STACKS], &dead, sizeof(dead));
	return p;
}

static void a_lost_target_bears_no_wrong_table_out(struct kunit *test)
{
	struct program *p = run_until_misleading(test, WITH_TABLES | WITH_LBR);

	p->odd_address = p->now.pc;
	p->odd_rule = lbrcs_make_rule(LBRCS_SP, 16, LBRCS_SAVED_UNCHANGED);

	p->targets[0] = 0;
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
	KUNIT_EXPECT_EQ(test, p->found.contradicted, 0);

	p->targets[0] = p->now.pc;
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
	KUNIT_EXPECT_EQ(test, p->found.contradicted, 1);
}

/* As if a sample at @pc, on the present stack, had found a frame of @size bytes. */
static void tell_neighbours(struct program *p, u64 pc, s32 size, unsigned int flags)
{
	struct lbrcs_frame frame = { .sp = p->now.sp }, caller = { .sp = p->now.sp + size };
	struct lbrcs_query q = {
		.sample = &p->sample, .frame = &frame, .caller = &caller, .pc = pc,
		.own.key = p->sample.own_key, .own.flags = flags,
		.own.rule = lbrcs_make_rule(LBRCS_SP, size, LBRCS_SAVED_UNCHANGED),
	};

	program_walk(p, 1);
	caller.pc = lbrcs_stack_word(&p->sample, caller.sp - 8);
	lbrcs_site_of(&p->sample, caller.pc, &caller.callee);
	lbrcs_tell_neighbours(&q);
}

static void a_record_overrules_a_neighbour(struct kunit *test)
{
	struct program *p = run_until_misleading(test, WITH_LBR);

	tell_neighbours(p, p->now.pc + 1, 16, 0);
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

static void the_closest_neighbour_comes_first(struct kunit *test)
{
	struct program *p = run_until_misleading(test, WITH_LBR);

	tell_neighbours(p, p->now.pc + 1, 8, 0);
	tell_neighbours(p, p->now.pc ^ 8192, 16, 0);
	p->lbr.nr = 0;
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

static void a_measured_rule_gives_way_to_a_farther_neighbour(struct kunit *test)
{
	struct program *p = run_until_misleading(test, WITH_LBR);

	tell_neighbours(p, p->now.pc + 1, 16, LBRCS_CACHED_LEARNT);
	tell_neighbours(p, p->now.pc ^ 8192, 8, 0);
	p->lbr.nr = 0;
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

/* The neighbour's frame is as large as this one and its caller's together. */
static void a_neighbour_skips_no_caller_for_want_of_steps(struct kunit *test)
{
	struct program *p = run_until_deep(test, DOES_INDIRECT | WITH_LBR, 3);
	unsigned int wrong = 0;

	while (!p->fault && (p->now.pc != p->targets[0] || p->fiber->nr < 3 ||
			     p->image[p->lbr.from[0] - PROGRAM_CODE] != 0xe8 ||
			     p->image[p->lbr.from[1] - PROGRAM_CODE] != 0xff))
		program_step(p);
	program_observe(p);
	tell_neighbours(p, p->now.pc + 1, p->fiber->frames[p->fiber->nr - 2].sp - p->now.sp, 0);
	p->lbr.nr = 0;
	p->sample.bp = 0;
	for (p->spent_steps = 0; p->spent_steps < LBRCS_STEPS; p->spent_steps++) {
		program_walk(p, 2);
		wrong += p->chain.nr == 2 && p->ips[1] != p->truth[1];
	}
	KUNIT_EXPECT_EQ(test, wrong, 0);
}

/* The search for an older record fails, and takes steps. The link would leave the caller out. */
static void more_steps_never_lose_a_record(struct kunit *test)
{
	struct program *p = run_until_misleading(test, HAS_ALL_FP | WITH_LBR);
	struct lbrcs_records records = p->lbr;
	unsigned int lost = 0;
	bool found = false;

	records.from[1] = PROGRAM_CODE_END;
	for (p->spent_steps = LBRCS_STEPS - 1; p->spent_steps >= 0; p->spent_steps--) {
		p->lbr = records;
		p->targets[0] = p->now.pc;
		p->wary = 0;
		p->ips[1] = 0;
		program_walk(p, 2);
		found |= p->ips[1] == p->truth[1];
		lost += found && p->ips[1] != p->truth[1];
	}
	KUNIT_EXPECT_TRUE(test, found);
	KUNIT_EXPECT_EQ(test, lost, 0);
}

static void an_outer_record_waits_for_the_code(struct kunit *test)
{
	struct program *p = run_until_deep(test, HAS_ALL_FP | WITH_CODE | WITH_LBR, 3);
	struct lbrcs_cached entry = {
		.rule = LBRCS_EMPTY_RULE,
		.flags = LBRCS_TRIED(LBRCS_TO_NEAR_RETURN) | LBRCS_TRIED_PROLOGUE,
	};

	/*
	 * Stop at the entry of a function that lies below its caller, and lose its record. The link
	 * is still the caller's, and so agrees with the next record.
	 */
	while (!p->fault && (p->now.pc != p->targets[0] || p->targets[1] <= p->now.pc ||
			     p->lbr.nr < 2))
		program_step(p);
	program_drop_record(p, 0);
	program_observe(p);
	entry.key = p->sample.own_key;
	entry.address = p->now.pc;
	lbrcs_cache_put(&p->cache, &entry, 8);
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

/* As after a call into a page that is not mapped yet. The link would leave the caller out. */
static void a_function_that_cannot_be_read_keeps_its_caller(struct kunit *test)
{
	struct program *p = run_until_misleading(test, HAS_ALL_FP | WITH_CODE | WITH_LBR);

	p->lbr.nr = 0;
	p->unmapped_function = p->now.pc;
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

/*
 * Stops in a function whose caller has a small frame, and gives it other @code. The caller lies
 * below, but not next to it, where its prologue would pass for the function's own.
 */
static struct program *run_into(struct kunit *test, const char *code)
{
	struct program *p = run_until_deep(test, HAS_ALL_FP | WITH_CODE | WITH_LBR, 5);

	while (!p->fault && (p->now.pc != p->targets[0] || p->lbr.nr < 5 ||
			     p->targets[1] <= ENTRY_OF(1) || p->now.bp - p->now.sp > 128 ||
			     p->now.pc <= p->targets[1] + FUNCTION_SIZE))
		program_step(p);
	memcpy(&p->image[p->now.pc - PROGRAM_CODE], code, strlen(code));
	p->lbr.nr = 0;
	program_observe(p);
	return p;
}

/* The function has made no link, so only its caller's leads back to the old stack. */
static struct program *run_onto_another_stack(struct kunit *test)
{
	/* mov %rdi,%rsp; jmp *%rax */
	struct program *p = run_into(test, "\x48\x89\xfc\xff\xe0");

	p->sample.ip += 3;
	p->sample.sp = 2ULL * PROGRAM_STACKS;
	return p;
}

static void a_link_to_another_stack_waits_for_the_search(struct kunit *test)
{
	struct program *p = run_onto_another_stack(test);
	unsigned int wrong = 0;

	p->sample.owns_cache = false;
	for (p->spent_steps = LBRCS_STEPS - 1; p->spent_steps >= 0; p->spent_steps--) {
		program_walk(p, 2);
		wrong += p->chain.nr == 2 && p->ips[1] != p->truth[1];
	}
	KUNIT_EXPECT_EQ(test, wrong, 0);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 2);
}

static void the_caller_below_a_link_has_made_it(struct kunit *test)
{
	struct program *p = run_onto_another_stack(test);
	const u64 dead = ENTRY_OF(1) + 5, slot = p->now.sp - 16;
	const s32 distance = p->now.pc - dead;
	struct lbrcs_cached entry = {
		.key = p->sample.own_key, .address = p->sample.ip, .flags = LBRCS_CACHED_LEARNT,
		.rule = lbrcs_make_rule(LBRCS_BP, slot + 8 - p->now.bp, LBRCS_SAVED_UNCHANGED),
		.into_function = p->sample.ip - p->now.pc,
	};

	/* Another function has once called the same, and an earlier sample has measured that. */
	p->image[ENTRY_OF(1) - PROGRAM_CODE] = 0xe8;
	memcpy(&p->image[ENTRY_OF(1) + 1 - PROGRAM_CODE], &distance, sizeof(distance));
	memcpy(&p->stacks[slot - PROGRAM_STACKS], &dead, sizeof(dead));
	lbrcs_cache_put(&p->cache, &entry, 8);
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

/* No search looks at the top of this stack if the link leads to another. */
static void a_function_without_a_prologue_keeps_its_caller(struct kunit *test)
{
	/* jmp *%rax */
	struct program *p = run_into(test, "\xff\xe0");

	p->sample.sp = PROGRAM_STACKS + 8;
	p->sample.main_stack = p->sample.sp + 8;
	memcpy(&p->stacks[8], &p->truth[1], sizeof(u64));
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

/* No call leads to it, and the link is its caller's. */
static void a_frameless_function_keeps_its_caller_after_a_jump(struct kunit *test)
{
	struct program *p = run_into(test, "");

	/* jmp *%rax */
	memcpy(&p->image[ENTRY_OF(0) - PROGRAM_CODE], "\xff\xe0", 2);
	p->sample.ip = ENTRY_OF(0);
	program_walk(p, 2);
	KUNIT_EXPECT_EQ(test, p->ips[1], p->truth[1]);
}

/* Once believed, its rule would lead the caller's table to a dead return address too. */
static void no_rule_is_learnt_from_a_dead_copy(struct kunit *test)
{
	struct program *p = run_until_misleading(test, WITH_ALL);
	const u64 outer_slot = p->fiber->frames[p->fiber->nr - 2].sp - 8;
	struct lbrcs_cached entry = {
		.key = p->sample.own_key, .address = p->now.pc + 1, .rule = LBRCS_EMPTY_RULE,
		.flags = LBRCS_TRIED(LBRCS_TO_NEAR_RETURN) | LBRCS_TRIED_PROLOGUE,
	};
	unsigned int n;

	/* Only its record knows the frame, which has the dead copy in its one word. */
	warm_up(p);
	p->sample.ip++;
	p->sample.sp -= 8;
	p->odd_address = p->sample.ip;
	p->odd_rule = LBRCS_EMPTY_RULE;
	lbrcs_cache_put(&p->cache, &entry, 8);
	memcpy(&p->stacks[p->sample.sp - PROGRAM_STACKS], &p->truth[1], sizeof(u64));
	memcpy(&p->stacks[outer_slot - 8 - PROGRAM_STACKS], &p->truth[3], sizeof(u64));
	for (n = 0; n < 4; n++) {
		program_walk(p, 3);
		KUNIT_EXPECT_EQ(test, p->ips[2], p->truth[2]);
	}
}

/* No reading gives this frame's size, and a dead call of a function below would fit it. */
static void a_search_keeps_to_the_closest_function(struct kunit *test)
{
	/* push %rbx; sub %rax,%rsp; jmp *%rax */
	struct program *p = run_into(test, "\x53\x48\x29\xc4\xff\xe0");
	const u64 frame[] = { 0, ENTRY_OF(1) + 8 };
	unsigned int wrong = 0;

	/* push %rbx; nop; nop; a call of itself */
	memcpy(&p->image[ENTRY_OF(1) - PROGRAM_CODE], "\x53\x90\x90\xe8\xf8\xff\xff\xff", 8);
	p->sample.ip += 4;
	p->sample.sp -= 8 + sizeof(frame);
	memcpy(&p->stacks[p->sample.sp - PROGRAM_STACKS], frame, sizeof(frame));
	for (p->spent_steps = LBRCS_STEPS - 1; p->spent_steps >= 0; p->spent_steps--) {
		p->sample.own_key++;
		program_walk(p, 2);
		wrong += p->chain.nr == 2 && p->ips[1] == frame[1];
	}
	KUNIT_EXPECT_EQ(test, wrong, 0);
}

static void unreadable_stack_repairs_nothing(struct kunit *test)
{
	struct program *p = run_until_deep(test, WITH_ALL, 10);

	warm_up(p);
	p->hole = round_down(p->sample.sp, LBRCS_PAGE_SIZE);
	walk(p);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 1);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_UNREADABLE);
	KUNIT_EXPECT_EQ(test, p->found.stale, 0);
}

/* As after a table's rules that do not say where %rbp is saved. */
static void links_of_passed_frames_are_followed(struct kunit *test)
{
	struct program *p = run_until_deep(test, HAS_ALL_FP | WITH_TABLES, 10);
	const struct sim_place *outer = &p->fiber->frames[5];
	struct lbrcs_frame frame = { .sp = outer->sp, .bp = p->now.bp };

	warm_up(p);
	lbrcs_pass_links(&p->sample, &frame, p->now.sp);
	KUNIT_EXPECT_GT(test, outer->bp, p->now.bp);
	KUNIT_EXPECT_EQ(test, frame.bp, outer->bp);
	KUNIT_EXPECT_TRUE(test, frame.linked);

	/* What points below those frames is no link of theirs. */
	frame.bp = p->now.sp - 2 * LBRCS_RED_ZONE;
	lbrcs_pass_links(&p->sample, &frame, p->now.sp);
	KUNIT_EXPECT_EQ(test, frame.bp, p->now.sp - 2 * LBRCS_RED_ZONE);
}

static void kernel_addresses_never_pass(struct kunit *test)
{
	struct program *p = run_until_deep(test, HAS_ALL_FP | WITH_ALL, 10);
	u64 *words = (u64 *)p->stacks;
	unsigned int n;

	warm_up(p);
	for (n = 0; n < p->lbr.nr; n++)
		p->lbr.from[n] = 0xffffffff81000000;
	for (n = 0; n < PROGRAM_STACKS_SIZE / sizeof(u64); n++) {
		if (words[n] - PROGRAM_CODE < PROGRAM_CODE_SIZE)
			words[n] = 0xffffffff81000005;
	}
	walk(p);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 1);
}

/* A program may jump there. program_walk() checks each direct read. */
static void a_kernel_address_is_never_read(struct kunit *test)
{
	struct program *p = run_until_deep(test, HAS_ALL_FP | WITH_RULES, 10);

	p->sample.ip = 0xffffffff81000000;
	warm_up(p);
	KUNIT_EXPECT_GT(test, p->chain.nr, 1);
}

/* program_walk() checks the bound itself. */
static void a_search_ends_with_the_steps(struct kunit *test)
{
	struct program *p = run_until_deep(test, WITH_LBR, 28);
	u64 *words = (u64 *)(p->stacks + PROGRAM_STACKS_SIZE / 2);
	unsigned int n;

	for (n = 1; n < p->nr_true; n++)
		words[n * 2000 + 1] = p->truth[n];
	p->sample.sp = PROGRAM_STACKS + PROGRAM_STACKS_SIZE / 2;
	p->sample.bp = 0;
	walk(p);
	KUNIT_EXPECT_GT(test, p->chain.nr, 2);
	KUNIT_EXPECT_EQ(test, memcmp(p->ips, p->truth, p->chain.nr * sizeof(u64)), 0);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_BUDGET);
}

static void the_next_sample_gets_further(struct kunit *test)
{
	struct program *p = run_until_deep(test, DOES_DEEP | WITH_CODE, 80);
	unsigned int before = 0;

	p->sample.owns_cache = false;
	walk(p);
	KUNIT_EXPECT_EQ(test, p->chain.end, LBRCS_END_BUDGET);

	p->sample.owns_cache = true;
	for (walk(p); p->chain.end == LBRCS_END_BUDGET && p->chain.nr > before; walk(p))
		before = p->chain.nr;
	KUNIT_EXPECT_TRUE(test, is_complete(p));
}

static void a_warm_walk_takes_no_slow_step(struct kunit *test)
{
	struct program *p = run_until_deep(test, DEEP_CALLS | WITH_ALL, 80);

	warm_up(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	KUNIT_EXPECT_FALSE(test, p->chain.found);
	/* It asks for the region, and reads the stack directly. */
	KUNIT_EXPECT_EQ(test, p->callbacks, 1);
	KUNIT_EXPECT_LE(test, p->direct_reads, 2 * p->nr_true);
}

static unsigned int cached_entries(const struct program *p)
{
	unsigned int set, way, nr = 0;

	for (set = 0; set < ARRAY_SIZE(p->cache.sets); set++) {
		for (way = 0; way < LBRCS_CACHE_WAYS; way++)
			nr += !!p->cache.sets[set][way].key;
	}
	return nr;
}

static void only_its_owner_writes_the_cache(struct kunit *test)
{
	struct program *p = run_until_deep(test, HAS_TABLE_GAPS | WITH_RULES, 8);

	p->sample.owns_cache = false;
	walk(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	KUNIT_EXPECT_EQ(test, cached_entries(p), 0);

	p->sample.owns_cache = true;
	warm_up(p);
	p->sample.owns_cache = false;
	walk(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	KUNIT_EXPECT_EQ(test, p->table_reads, 0);
}

static void address_spaces_share_only_tables(struct kunit *test)
{
	struct program *p = run_until_deep(test, WITH_RULES, 10);

	warm_up(p);
	p->sample.own_key++;
	walk(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	KUNIT_EXPECT_FALSE(test, p->chain.found);

	/* With nothing else to go by, a walk shows whose rules the cache gives it. */
	p = run_until_deep(test, WITH_CODE, 10);
	warm_up(p);
	p->sample.reads_code = false;
	p->sample.bp = 0;
	walk(p);
	KUNIT_EXPECT_TRUE(test, is_complete(p));
	p->sample.own_key++;
	walk(p);
	KUNIT_EXPECT_EQ(test, p->chain.nr, 1);
}

/* Entries for one address share a set. */
static void callers_outlast_leaves_in_the_cache(struct kunit *test)
{
	struct lbrcs_rule_cache *cache = &start(test, 0, 1)->cache;
	struct lbrcs_cached entry = { .address = PROGRAM_CODE }, *found;

	for (entry.key = 1; entry.key <= 50; entry.key++) {
		entry.flags = entry.key == 10 ? LBRCS_CACHED_RETURN : 0;
		entry.rule.offset = entry.key;
		lbrcs_cache_put(cache, &entry, 8);
		lbrcs_cache_put(cache, &entry, 8);
		found = lbrcs_cache_find(cache, entry.key, PROGRAM_CODE);
		KUNIT_EXPECT_TRUE(test, found && found->rule.offset == entry.rule.offset);
		KUNIT_EXPECT_EQ(test, cached_entries(test->priv),
				min_t(u64, entry.key, LBRCS_CACHE_WAYS));
	}
	KUNIT_EXPECT_TRUE(test, lbrcs_cache_find(cache, 10, PROGRAM_CODE));
	KUNIT_EXPECT_FALSE(test, lbrcs_cache_find(cache, 11, PROGRAM_CODE));
}

static int allocate_program(struct kunit *test)
{
	struct program *p = vmalloc(sizeof(*p));

	test->priv = p;
	if (!p)
		return -ENOMEM;
	p->fault = NULL;
	return 0;
}

static void free_program(struct kunit *test)
{
	if (test->priv)
		expect_no_fault(test);
	vfree(test->priv);
}

static struct kunit_case chain_cases[] = {
	KUNIT_CASE_PARAM(chains_match_the_program, properties_gen_params),
	KUNIT_CASE(every_instruction_has_its_callers),
	KUNIT_CASE(limit_gives_a_prefix),
	KUNIT_CASE(sites_are_the_records),
	KUNIT_CASE(stale_records_are_repaired),
	KUNIT_CASE(the_chain_ends_with_the_records),
	KUNIT_CASE(a_lost_target_bears_no_wrong_table_out),
	KUNIT_CASE(a_record_overrules_a_neighbour),
	KUNIT_CASE(the_closest_neighbour_comes_first),
	KUNIT_CASE(a_measured_rule_gives_way_to_a_farther_neighbour),
	KUNIT_CASE(a_neighbour_skips_no_caller_for_want_of_steps),
	KUNIT_CASE(more_steps_never_lose_a_record),
	KUNIT_CASE(an_outer_record_waits_for_the_code),
	KUNIT_CASE(a_function_that_cannot_be_read_keeps_its_caller),
	KUNIT_CASE(a_link_to_another_stack_waits_for_the_search),
	KUNIT_CASE(the_caller_below_a_link_has_made_it),
	KUNIT_CASE(a_function_without_a_prologue_keeps_its_caller),
	KUNIT_CASE(a_frameless_function_keeps_its_caller_after_a_jump),
	KUNIT_CASE(no_rule_is_learnt_from_a_dead_copy),
	KUNIT_CASE(a_search_keeps_to_the_closest_function),
	KUNIT_CASE(unreadable_stack_repairs_nothing),
	KUNIT_CASE(links_of_passed_frames_are_followed),
	KUNIT_CASE(kernel_addresses_never_pass),
	KUNIT_CASE(a_kernel_address_is_never_read),
	KUNIT_CASE(a_search_ends_with_the_steps),
	KUNIT_CASE(the_next_sample_gets_further),
	KUNIT_CASE(a_warm_walk_takes_no_slow_step),
	KUNIT_CASE(only_its_owner_writes_the_cache),
	KUNIT_CASE(address_spaces_share_only_tables),
	KUNIT_CASE(callers_outlast_leaves_in_the_cache),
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
