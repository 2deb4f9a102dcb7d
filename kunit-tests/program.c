// SPDX-License-Identifier: GPL-2.0
/* The simulated program. Function 0 is its entry point, and the last few are a library's. */

#include "program.h"

/* The code: stubs and their table, the functions, and then odds and ends. */
#define STUBS		PROGRAM_CODE
#define TEXT		(STUBS + 16 * PROGRAM_FUNCTIONS)
#define FUNCTION_SIZE	256
#define RETPOLINE	(TEXT + FUNCTION_SIZE * PROGRAM_FUNCTIONS)
#define RESTORER	(RETPOLINE + 64)
#define FIBER_EXIT	(RETPOLINE + 128)
#define TABLE		(RETPOLINE + 4096)

/* Offsets in a function. */
#define BODY		8
#define ZERO_CALL	16
#define SITES		32
#define SITE_SIZE	24
#define TAIL_JUMP	232
#define RETURN		240

/* From the bottom: the signal stack, two fibers' stacks side by side, and the main stack. */
#define SMALL_STACK	(128 * 1024)
#define SIGNAL_STACK	PROGRAM_STACKS
#define MAIN_STACK	(PROGRAM_STACKS + 3 * SMALL_STACK)
#define MAIN_TOP	(PROGRAM_STACKS + PROGRAM_STACKS_SIZE - 512)
#define LARGEST_FRAME	(16 * 1024)
#define SIGNAL_FRAME	1024

unsigned int program_random(struct program *p, unsigned int below)
{
	p->random = p->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (p->random >> 33) % below;
}

static bool sometimes(struct program *p, unsigned int trait, unsigned int one_in)
{
	return p->traits & trait && !program_random(p, one_in);
}

static u64 entry(unsigned int function)
{
	return TEXT + FUNCTION_SIZE * function;
}

static u64 emit(struct program *p, u64 at, const void *bytes, unsigned int size)
{
	memcpy(&p->code[at - PROGRAM_CODE], bytes, size);
	return at + size;
}

static u64 emit_relative(struct program *p, u64 at, u8 opcode, u64 target)
{
	u32 offset = target - (at + 5);

	return emit(p, emit(p, at, &opcode, 1), &offset, 4);
}

static void store(struct program *p, u64 address, u64 value)
{
	memcpy(&p->stacks[address - PROGRAM_STACKS], &value, p->word);
}

static void make_site(struct program *p, struct sim_site *site, u64 from)
{
	static const struct {
		unsigned int size;
		char bytes[12];
	} indirect[] = {
		{ 2, "\xff\xd0" }, { 3, "\xff\x50\x08" }, { 4, "\xff\x54\x24\x08" },
		{ 6, "\xff\x15\x01\x01\x01\x01" }, { 7, "\xff\x94\x24\x01\x01\x01\x01" },
		{ 11, "\x3e\x2e\x3e\x64\xff\x14\x25\x01\x01\x01\x01" },
	};
	unsigned int kind = p->traits & DOES_INDIRECT ? program_random(p, 24) : 24;

	site->from = from;
	site->callee = 1 + program_random(p, PROGRAM_FUNCTIONS - 1);
	site->target = entry(site->callee);
	if (kind < ARRAY_SIZE(indirect)) {
		site->ret = emit(p, from, indirect[kind].bytes, indirect[kind].size);
		return;
	}
	if (kind == 6)
		site->target = RETPOLINE;
	else if (kind < 11)
		site->target = STUBS + 16 * site->callee;
	else if (kind == 11)
		from = emit(p, from, "\x67", 1);
	site->ret = emit_relative(p, from, 0xe8, site->target);
}

static void make_function(struct program *p, unsigned int index)
{
	struct sim_function *function = &p->functions[index];
	const u64 start = entry(index), stub = STUBS + 16 * index, slot = TABLE + 8 * index;
	u32 operand = p->word == 8 ? slot - (stub + 6) : slot;
	unsigned int n;

	emit(p, emit(p, stub, "\xff\x25", 2), &operand, 4);
	emit(p, slot, &start, 8);

	function->keeps_fp = index && (p->traits & HAS_ALL_FP || sometimes(p, HAS_SOME_FP, 3));
	function->uses_bp = index && (function->keeps_fp || program_random(p, 2));
	function->size = 8 + 16 * program_random(p, index ? 12 : 1);
	if (index && sometimes(p, DOES_LARGE_FRAMES, 12))
		function->size += 16 * program_random(p, LARGEST_FRAME / 16 - 16);
	if (function->keeps_fp)
		emit(p, start, "\x55\x48\x89\xe5", 4);
	/* sub $N, %rsp. Nothing reads the N. */
	emit(p, start + 4, "\x48\x83\xec", 3);

	emit_relative(p, start + ZERO_CALL, 0xe8, start + ZERO_CALL + 5);
	for (n = 0; n < PROGRAM_SITES; n++)
		make_site(p, &function->sites[n], start + SITES + SITE_SIZE * n);
	/* Recursion. */
	if (index && !program_random(p, 8)) {
		struct sim_site *site = function->sites;

		memset(&p->code[site->from - PROGRAM_CODE], 1, SITE_SIZE);
		*site = (struct sim_site){ site->from, site->from + 5, start, index };
		emit_relative(p, site->from, 0xe8, start);
	}
	if (index && sometimes(p, DOES_TAIL_CALLS, 4)) {
		function->tail = 1 + program_random(p, PROGRAM_FUNCTIONS - 1);
		emit_relative(p, start + TAIL_JUMP, 0xe9, entry(function->tail));
	}
	emit(p, start + RETURN, "\xc3", 1);
}

static void lbr_push(struct program *p, u64 from, u64 target)
{
	p->lbr.nr = min(p->lbr.nr + 1, p->depth);
	memmove(&p->lbr.from[1], &p->lbr.from[0], (p->lbr.nr - 1) * sizeof(u64));
	memmove(&p->targets[1], &p->targets[0], (p->lbr.nr - 1) * sizeof(u64));
	p->lbr.from[0] = from;
	p->targets[0] = target;
}

static void lbr_remove(struct program *p, unsigned int index)
{
	if (index >= p->lbr.nr)
		return;
	p->lbr.nr--;
	memmove(&p->lbr.from[index], &p->lbr.from[index + 1], (p->lbr.nr - index) * sizeof(u64));
	memmove(&p->targets[index], &p->targets[index + 1], (p->lbr.nr - index) * sizeof(u64));
}

static struct sim_frame *top(struct program *p)
{
	return &p->fiber->frames[p->fiber->nr - 1];
}

static void enter(struct program *p, unsigned int function, u64 slot, u64 ret, u64 bp)
{
	store(p, slot, ret);
	p->fiber->frames[p->fiber->nr++] = (struct sim_frame){
		.function = function, .slot = slot, .ret = ret,
		.pc = entry(function), .sp = slot, .bp = bp,
	};
}

/* The prologue. Most of the frame keeps whatever earlier calls have left there. */
static void build_frame(struct program *p)
{
	struct sim_frame *frame = top(p);
	const struct sim_function *function = &p->functions[frame->function];

	if (frame->built)
		return;
	frame->built = true;
	frame->sp = frame->slot - function->size;
	frame->pc = entry(frame->function) + BODY;
	if (function->uses_bp)
		store(p, frame->slot - p->word, frame->bp);
	if (function->keeps_fp)
		frame->bp = frame->slot - p->word;
	else if (function->uses_bp)
		frame->bp = program_random(p, 2) ? program_random(p, 1 << 30) :
			    frame->sp + p->word * program_random(p, 32);
	if (function->size > 2 * p->word)
		store(p, frame->slot - 2 * p->word, program_random(p, 1 << 16));
}

static bool has_room(struct program *p)
{
	const u64 sp = top(p)->sp;
	const u64 left = sp >= MAIN_STACK ? sp - MAIN_STACK : (sp - PROGRAM_STACKS) % SMALL_STACK;

	return left > 2 * LARGEST_FRAME &&
	       p->fiber->nr < (p->traits & DOES_DEEP ? PROGRAM_FRAMES : p->depth - 1);
}

static void do_call(struct program *p)
{
	struct sim_frame *frame = top(p);
	const struct sim_site *site = p->functions[frame->function].sites;

	/* Favourite paths leave dead copies of their own return addresses. */
	if (program_random(p, 4))
		site += program_random(p, PROGRAM_SITES);
	frame->pc = site->ret;
	lbr_push(p, site->from, site->target);
	enter(p, site->callee, frame->sp - p->word, site->ret, frame->bp);
}

static void do_return(struct program *p)
{
	lbr_remove(p, 0);
	p->fiber->nr--;
}

static void do_tail_call(struct program *p)
{
	struct sim_frame *frame = top(p);

	frame->function = p->functions[frame->function].tail;
	frame->pc = entry(frame->function);
	frame->sp = frame->slot;
	frame->bp = frame[-1].bp;
	frame->built = false;
}

static void do_signal(struct program *p)
{
	const struct sim_frame *frame = top(p);
	const bool is64 = p->word == 8;
	bool on_signal_stack = frame->sp < SIGNAL_STACK + SMALL_STACK;
	u64 at = (!on_signal_stack && program_random(p, 2) ? SIGNAL_STACK + SMALL_STACK :
		  round_down(frame->sp, 16)) - SIGNAL_FRAME - p->word;

	store(p, at + (is64 ? 24 : 152), SIGNAL_STACK);
	store(p, at + (is64 ? 40 : 160), SMALL_STACK);
	store(p, at + (is64 ? 128 : 188), frame->bp);
	store(p, at + (is64 ? 168 : 192), frame->sp);
	store(p, at + (is64 ? 176 : 220), frame->pc);
	lbr_push(p, lbrcs_marker(is64 ? LBRCS_SIGNAL_RT64 : LBRCS_SIGNAL_RT32, at), 0);
	enter(p, 1 + program_random(p, PROGRAM_FUNCTIONS - 1), at, RESTORER, frame->bp);
	top(p)->handler = true;
}

static bool in_handler(const struct sim_fiber *fiber)
{
	unsigned int n;

	for (n = 0; n < fiber->nr; n++) {
		if (fiber->frames[n].handler)
			return true;
	}
	return false;
}

/* As swapcontext() does: one fiber calls, and another returns. */
static void do_switch(struct program *p)
{
	unsigned int next = program_random(p, PROGRAM_FIBERS);

	do_call(p);
	p->fiber = &p->fibers[next];
	if (p->fiber->nr) {
		do_return(p);
		return;
	}
	lbr_remove(p, 0);
	enter(p, 1, PROGRAM_STACKS + (next + 1) * SMALL_STACK - 24, FIBER_EXIT, 0);
}

/* One random thing that the program's traits allow. */
void program_step(struct program *p)
{
	const unsigned int bottom = p->fiber == p->fibers ? 2 : 1;
	const struct sim_function *function;
	struct sim_frame *frame;
	bool room;

	build_frame(p);
	frame = top(p);
	function = &p->functions[frame->function];
	room = has_room(p);

	if (room && sometimes(p, DOES_SIGNALS, 40)) {
		do_signal(p);
	} else if (room && p->fiber->nr > bottom && sometimes(p, DOES_LONGJMP, 40)) {
		do_call(p);
		p->fiber->nr = bottom + program_random(p, p->fiber->nr - bottom);
	} else if (room && !in_handler(p->fiber) && sometimes(p, DOES_FIBERS, 60)) {
		do_switch(p);
	} else if (sometimes(p, DOES_ZERO_CALLS, 60)) {
		store(p, frame->sp - p->word, entry(frame->function) + ZERO_CALL + 5);
		lbr_push(p, entry(frame->function) + ZERO_CALL, 0);
	} else if (room && function->keeps_fp && sometimes(p, DOES_LARGE_FRAMES, 20)) {
		frame->sp -= 16 * program_random(p, 64);
	} else if (room && (p->fiber->nr <= bottom || program_random(p, 2))) {
		do_call(p);
	} else if (p->fiber->nr > bottom) {
		if (function->tail && room && program_random(p, 2))
			do_tail_call(p);
		else
			do_return(p);
	}
}

static unsigned int read_from(const u8 *memory, u64 offset, u64 end, void *to, unsigned int size)
{
	size = min_t(u64, size, end - offset);
	memcpy(to, memory + offset, size);
	return size;
}

static struct program *program_of(struct lbrcs_sample *sample)
{
	return (struct program *)sample;
}

static unsigned int read_code(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size)
{
	struct program *p = program_of(sample);

	p->bytes_read += size;
	if (from - PROGRAM_CODE >= TABLE - PROGRAM_CODE)
		return 0;
	return read_from(p->code, from - PROGRAM_CODE, PROGRAM_CODE_SIZE, to, size);
}

static unsigned int read_data(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size)
{
	struct program *p = program_of(sample);

	p->bytes_read += size;
	if (from - PROGRAM_CODE < PROGRAM_CODE_SIZE)
		return read_from(p->code, from - PROGRAM_CODE, PROGRAM_CODE_SIZE, to, size);
	if (from - PROGRAM_STACKS < PROGRAM_STACKS_SIZE && from - p->hole >= LBRCS_PAGE_SIZE)
		return read_from(p->stacks, from - PROGRAM_STACKS, PROGRAM_STACKS_SIZE, to, size);
	return 0;
}

static enum lbrcs_code find_code(struct lbrcs_sample *sample, u64 address)
{
	return address - PROGRAM_CODE < TABLE - PROGRAM_CODE ? LBRCS_CODE_FILE : LBRCS_CODE_NONE;
}

static u64 read_target(struct lbrcs_sample *sample, unsigned int index)
{
	return program_of(sample)->targets[index];
}

static u64 read_reg(struct lbrcs_sample *sample, enum lbrcs_reg reg)
{
	return 0;
}

static void describe_code(struct program *p, u64 address, struct lbrcs_frame_rule *rule)
{
	const u64 index = (address - TEXT) / FUNCTION_SIZE;
	const u64 offset = (address - TEXT) % FUNCTION_SIZE;
	const struct sim_function *function;
	struct lbrcs_rule *row = &rule->row;

	*rule = (struct lbrcs_frame_rule){ .into_function = LBRCS_NO_FUNCTION };
	if (index >= PROGRAM_FUNCTIONS || !(p->traits & HAS_RULES) ||
	    (p->traits & HAS_RULE_GAPS && index % 16 == 15))
		return;

	function = &p->functions[index];
	rule->into_function = offset;
	*row = (struct lbrcs_rule){ .kind = index ? LBRCS_RULE_REG : LBRCS_RULE_ROOT, .base = LBRCS_SP,
				   .offset = p->word, .index = LBRCS_NO_REG, .ret = LBRCS_NO_REG };
	rule->flags = LBRCS_RULE_SIMPLE;
	if (offset < BODY || offset >= RETURN)
		return;
	row->base = function->keeps_fp ? LBRCS_BP : LBRCS_SP;
	row->offset += function->keeps_fp ? p->word : function->size;
	row->saved[0] = function->uses_bp ? LBRCS_SAVED_BELOW_CFA + 2 : LBRCS_SAVED_UNCHANGED;
	/* As in assembly whose CFI leaves out a change of the stack pointer. */
	if (p->traits & HAS_WRONG_RULES && index % 16 == 7 && !function->keeps_fp)
		row->offset -= round_down(function->size / 2, 16);
}

static struct lbrcs_frame_rule *find_rule(struct lbrcs_sample *sample, u64 address)
{
	struct program *p = program_of(sample);
	struct sim_slot *slot = &p->cache[address % PROGRAM_CACHE];

	if (slot->address != address) {
		*slot = (struct sim_slot){ .address = address };
		describe_code(p, address, &slot->rule);
	}
	return &slot->rule;
}

static struct lbrcs_frame_size *find_size(struct lbrcs_sample *sample, u64 address, bool create)
{
	struct program *p = program_of(sample);

	return address - PROGRAM_CODE < PROGRAM_CACHE ? &p->sizes[address - PROGRAM_CODE] : NULL;
}

void program_start(struct program *p, unsigned int traits, u64 seed)
{
	unsigned int n;

	memset(p, 0, sizeof(*p));
	p->traits = traits;
	p->random = seed;
	p->word = traits & HAS_32_BITS ? 4 : 8;
	p->depth = traits & HAS_SHALLOW_LBR ? 16 : 32;

	memset(p->code, 1, sizeof(p->code));
	for (n = 0; n < PROGRAM_FUNCTIONS; n++)
		make_function(p, n);
	emit(p, emit_relative(p, RETPOLINE, 0xe8, RETPOLINE + 12), "\xf3\x90", 2);
	emit(p, RESTORER,
	     p->word == 8 ? "\x48\xc7\xc0\x0f\0\0\0\x0f\x05" : "\xb8\xad\0\0\0\xcd\x80\0", 9);

	emit(p, FIBER_EXIT, p->word == 8 ? "\x48\x89\xdc" : "\x8d\x24\x9c", 3);

	p->fiber = p->fibers;
	enter(p, 0, MAIN_TOP - 8, 0, 0);
	build_frame(p);
	do_call(p);
}

/* Takes the registers and the true stack, in a prologue, a body or an epilogue. */
void program_observe(struct program *p)
{
	const struct sim_frame *frame = top(p);

	if (program_random(p, 4))
		build_frame(p);
	p->sample = (struct lbrcs_sample){
		.ip = frame->pc, .sp = frame->sp, .bp = frame->bp,
		.is32 = p->word == 4,
		.careful = p->wary,
		.settled = true,
		.has_rules = p->traits & HAS_RULES,
		.main_stack = { MAIN_STACK, MAIN_TOP },
		.code = { PROGRAM_CODE, TABLE },
		.records = &p->lbr,
		.read = read_data,
		.read_code = read_code,
		.code_at = find_code,
		.target = read_target,
		.reg = read_reg,
		.rule = find_rule,
		.size = p->traits & HAS_RULES ? find_size : NULL,
	};
	if (frame->built && p->fiber->nr > 1 && !program_random(p, 8)) {
		p->sample.ip = entry(frame->function) + RETURN;
		p->sample.sp = frame->slot;
		p->sample.bp = frame[-1].bp;
	}

	p->truth[0] = p->sample.ip;
	for (p->nr_true = 1; frame >= p->fiber->frames && frame->ret; frame--) {
		p->truth[p->nr_true++] = frame->ret;
		if (frame->handler)
			p->truth[p->nr_true++] = frame[-1].pc;
	}
}

/* Builds the chain for the last observation, and acts on it as the module does. */
void program_build_chain(struct program *p, unsigned int max)
{
	unsigned int n;

	p->bytes_read = 0;
	p->sample.budget = LBRCS_BUDGET;
	p->chain = (struct lbrcs_chain){ .ips = p->ips, .sites = p->sites, .max = max };
	lbrcs_chain_build(&p->walk, &p->sample, &p->chain);
	p->wary = lbrcs_chain_wariness(&p->chain, p->wary);
	for (n = LBRCS_MAX_RECORDS; n--;) {
		if (p->chain.stale & 1U << n)
			lbr_remove(p, n);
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

/* Adds the verdict on @samples more samples. */
void program_run(struct program *p, unsigned int samples, struct verdict *verdict)
{
	unsigned int n;

	while (samples--) {
		for (n = program_random(p, 40); n; n--)
			program_step(p);
		program_observe(p);
		program_build_chain(p, PROGRAM_MAX_CHAIN);

		while (n < p->chain.nr && n < p->nr_true && p->ips[n] == p->truth[n])
			n++;
		verdict->samples++;
		verdict->contradicted += p->chain.contradicted;
		verdict->wrong += n < p->chain.nr;
		/* A fiber's stack starts with an address that no call has left. */
		verdict->complete += n == p->chain.nr && n >= p->nr_true - (p->fiber != p->fibers);
		verdict->callers += n - 1;
		verdict->invented += !is_subsequence(p->ips, p->chain.nr, p->truth, p->nr_true);
	}
}
