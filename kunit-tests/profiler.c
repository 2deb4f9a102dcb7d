// SPDX-License-Identifier: GPL-2.0
/*
 * Samples the simulated program as the module samples a task, and checks that the walker
 * keeps its promises. The callbacks take about as many steps as the module's.
 */

#include "program.h"

#define TABLE_KEY	1
#define OWN_KEY		2
/* As in callstack/perf/sample.c. */
#define WARY_STEP	32
#define WARY_MAX	1024U

/* The user access functions have no argument to find it by. */
static struct program *walked;

static struct program *called_back(int steps)
{
	program_check(walked, !walked->open);
	walked->sample.text.steps -= steps;
	walked->callbacks++;
	return walked;
}

static unsigned int copy(const u8 *memory, u64 offset, u64 end, void *to, unsigned int size)
{
	if (offset >= end)
		return 0;
	size = min_t(u64, size, end - offset);
	memcpy(to, memory + offset, size);
	return size;
}

static unsigned int copy_data(struct program *p, void *to, u64 from, unsigned int size)
{
	if (from - p->hole < LBRCS_PAGE_SIZE)
		return 0;
	return copy(p->stacks, from - PROGRAM_STACKS, PROGRAM_STACKS_SIZE, to, size) ?:
	       copy(p->image, from - PROGRAM_CODE, PROGRAM_IMAGE_SIZE, to, size);
}

bool program_access_begin(u64 from, u64 size)
{
	struct program *p = walked;

	program_check(p, !p->open && p->sample.may_read);
	p->open_from = from;
	p->open_size = size;
	/* As access_ok(). */
	p->open = from + size >= from && from + size < 1ULL << 47;
	return p->open;
}

void program_access_end(void)
{
	program_check(walked, walked->open);
	walked->open = false;
}

bool program_get_user(u64 from, u64 *word, unsigned int size)
{
	struct program *p = walked;

	program_check(p, p->open);
	if (from - PROGRAM_CODE < PROGRAM_CODE_SIZE)
		return copy(p->image, from - PROGRAM_CODE, PROGRAM_CODE_SIZE, word, size) == size;
	program_check(p, from >= p->open_from && from - p->open_from + size <= p->open_size);
	p->direct_reads++;
	return copy_data(p, word, from, size) == size;
}

static unsigned int read_code(struct lbrcs_text *text, void *to, u64 from, unsigned int size)
{
	const struct program *p = called_back(0);

	if (from - p->unmapped_function < FUNCTION_SIZE)
		return 0;
	return copy(p->image, from - PROGRAM_CODE, PROGRAM_CODE_SIZE, to, size);
}

static unsigned int read_stack(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size)
{
	return copy_data(called_back(0), to, from, size);
}

static u64 read_reg(struct lbrcs_sample *sample, enum lbrcs_reg reg)
{
	program_check(called_back(0), reg < LBRCS_REGS);
	return walked->other_registers;
}

static u64 file_size(const struct program *p)
{
	return p->traits & HAS_GENERATED_CODE ? ENTRY_OF(FIRST_GENERATED) - PROGRAM_CODE :
						PROGRAM_CODE_SIZE;
}

static enum lbrcs_code code_at(struct lbrcs_sample *sample, u64 address)
{
	if (address - PROGRAM_CODE < file_size(called_back(0)))
		return LBRCS_CODE_FILE;
	return address - PROGRAM_CODE < PROGRAM_CODE_SIZE ? LBRCS_CODE_GENERATED : LBRCS_CODE_NONE;
}

static void region_at(struct lbrcs_sample *sample, u64 address, struct lbrcs_region *region)
{
	const struct program *p = called_back(1);
	const u64 size = file_size(p);

	if (address - PROGRAM_CODE < size)
		*region = (struct lbrcs_region){ PROGRAM_CODE, size, LBRCS_PAGE_SIZE,
						 p->traits & WITH_TABLES ? TABLE_KEY : 0 };
	else if (address - PROGRAM_CODE < PROGRAM_CODE_SIZE)
		*region = (struct lbrcs_region){ PROGRAM_CODE + size, PROGRAM_CODE_SIZE - size };
	else
		*region = (struct lbrcs_region){ address, 1 };
}

static bool table_rule(struct lbrcs_sample *sample, u64 address, struct lbrcs_rule *rule,
		       u64 *function)
{
	const unsigned int index = (address - ENTRY_OF(0)) / FUNCTION_SIZE;
	const bool in_stub = address < ENTRY_OF(0);
	struct program *p = called_back(0);
	const struct sim_insn *insn;

	if (lbrcs_spare_steps(sample) <= 0 || address - PROGRAM_CODE >= file_size(p))
		return false;
	sample->text.steps -= 10;
	p->table_reads++;
	insn = &p->insns[address - PROGRAM_CODE];
	*rule = LBRCS_EMPTY_RULE;
	*function = 0;
	if (address < STUB(0) || !insn->length ||
	    (p->traits & HAS_TABLE_GAPS && !in_stub && index % 8 == 3))
		return true;
	*function = in_stub ? STUB(0) : ENTRY_OF(index);
	*rule = lbrcs_make_rule(insn->base, insn->offset, insn->saved_bp);
	if (!index)
		rule->kind = LBRCS_RULE_ROOT;
	if (address == p->odd_address)
		*rule = p->odd_rule;
	return true;
}

static u64 read_record(struct lbrcs_sample *sample, unsigned int index)
{
	const struct program *p = called_back(2);

	return index < p->lbr.nr ? p->lbr.from[index] : 0;
}

static const struct lbrcs_records *read_records(struct lbrcs_sample *sample, bool *wary)
{
	*wary = walked->wary;
	walked->has_records = true;
	return &called_back(2 + walked->lbr.nr / 2)->lbr;
}

static u64 read_target(struct lbrcs_sample *sample, unsigned int index)
{
	program_check(called_back(2), index < walked->lbr.nr);
	return walked->targets[index];
}

/* Takes the registers and the true stack. */
void program_observe(struct program *p)
{
	unsigned int n;

	p->sample = (struct lbrcs_sample){
		.text = { .read = read_code, .is32 = p->word == 4 },
		.ip = p->now.pc, .sp = p->now.sp, .bp = p->now.bp,
		.main_stack = PROGRAM_MAIN_STACK,
		.cache = &p->cache, .own_key = OWN_KEY, .owns_cache = true,
		.reads_code = p->traits & WITH_CODE, .may_read = true,
		.read_stack = read_stack, .reg = read_reg, .code_at = code_at,
		.region_at = region_at, .table_rule = table_rule,
		.record = read_record, .records = read_records, .target = read_target,
	};
	p->truth[0] = p->now.pc;
	p->nr_true = 1;
	for (n = p->fiber->nr; n--;)
		p->truth[p->nr_true++] = p->fiber->frames[n].pc;
}

/* Builds the chain for the last observation, and acts on its findings as the module does. */
void program_walk(struct program *p, unsigned int max)
{
	unsigned int n;

	walked = p;
	p->callbacks = 0;
	p->direct_reads = 0;
	p->table_reads = 0;
	p->has_records = false;
	p->sample.text.steps = LBRCS_STEPS - p->spent_steps;
	p->chain = (struct lbrcs_chain){ p->ips, p->wants_sites ? p->sites : NULL, max };
	lbrcs_walk(&p->sample, &p->sources, &p->chain);

	program_check(p, !p->open);
	program_check(p, p->chain.nr >= 1 && p->chain.nr <= max && p->chain.end < LBRCS_ENDS);
	/* The frame that uses up the steps is finished, and so may take a few more. */
	program_check(p, p->sample.text.steps > -2 * LBRCS_STEPS_KEPT);
	program_check(p, p->callbacks <= LBRCS_STEPS + 2 * LBRCS_STEPS_KEPT);

	p->found = p->chain.found ? *p->chain.found : (struct lbrcs_findings){};
	if (!p->has_records)
		return;
	p->wary = p->found.irregular ? min(p->wary + WARY_STEP, WARY_MAX) : p->wary - !!p->wary;
	for (n = LBRCS_MAX_RECORDS; n--;) {
		if (p->found.stale & BIT(n))
			program_drop_record(p, n);
	}
}

static bool is_subsequence(const u64 *part, unsigned int nr_part, const u64 *whole,
			   unsigned int nr_whole)
{
	unsigned int n, found = 0;

	for (n = 0; n < nr_whole && found < nr_part; n++)
		found += whole[n] == part[found];
	return found == nr_part;
}

/* Adds the verdict on the last chain. */
void program_judge(struct program *p, struct verdict *verdict)
{
	const unsigned int nr = p->chain.nr;
	/* A fiber's stack starts with an address that no call has left. */
	const bool whole = nr >= p->nr_true - (p->fiber != p->fibers);
	unsigned int right = 1;
	bool *known;

	while (right < nr && right < p->nr_true && p->ips[right] == p->truth[right])
		right++;
	verdict->contradicted += p->found.contradicted;
	if (right == nr && (whole || p->chain.end != LBRCS_END_ROOT)) {
		verdict->cut += !whole;
		return;
	}
	known = &p->misjudged[p->truth[right - 1] - PROGRAM_CODE];
	verdict->wrong++;
	verdict->mistakes += !*known;
	verdict->inventions += !*known && !is_subsequence(p->ips, nr, p->truth, p->nr_true);
	*known = true;
}

/* The page of any one return address, as if it were being migrated or merged. */
static u64 random_hole(struct program *p)
{
	if (!p->fiber->nr || sim_random(&p->random, 4))
		return 0;
	return round_down(p->fiber->frames[sim_random(&p->random, p->fiber->nr)].sp - p->word,
			  LBRCS_PAGE_SIZE);
}

/* Adds the verdict on @samples more samples, which are up to @period instructions apart. */
void program_run(struct program *p, unsigned int samples, unsigned int period,
		 struct verdict *verdict)
{
	unsigned int n;

	while (samples--) {
		for (n = 1 + sim_random(&p->random, period); n; n--)
			program_step(p);
		program_observe(p);
		p->hole = p->traits & WITH_HOLES ? random_hole(p) : 0;
		if (p->traits & WITH_SWITCHES && sim_random(&p->random, 2))
			memset(p->targets, 0, sizeof(p->targets));
		program_walk(p, PROGRAM_MAX_CHAIN);
		program_judge(p, verdict);
	}
}
