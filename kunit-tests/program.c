// SPDX-License-Identifier: GPL-2.0
/* Runs the simulated program, one instruction at a time. */

#include "program.h"

/* From the bottom: the signal stack, two fibers' stacks side by side, and the main stack. */
#define SMALL_STACK	(128 * 1024)
#define SIGNAL_TOP	(PROGRAM_STACKS + SMALL_STACK)
#define MAIN_BOTTOM	(PROGRAM_STACKS + PROGRAM_FIBERS * SMALL_STACK)
#define SIGNAL_FRAME	1024

static unsigned int pick_below(struct program *p, unsigned int below)
{
	return sim_random(&p->random, below);
}

static bool sometimes(struct program *p, unsigned int trait, unsigned int one_in)
{
	return p->traits & trait && !pick_below(p, one_in);
}

static void store(struct program *p, u64 address, u64 value)
{
	memcpy(&p->stacks[address - PROGRAM_STACKS], &value, p->word);
}

static void push(struct program *p, u64 value)
{
	p->now.sp -= p->word;
	store(p, p->now.sp, value);
}

static u64 pop(struct program *p)
{
	u64 value = 0;

	memcpy(&value, &p->stacks[p->now.sp - PROGRAM_STACKS], p->word);
	p->now.sp += p->word;
	return value;
}

static void add_record(struct program *p, u64 from, u64 target)
{
	if (!p->lbr_depth)
		return;
	p->lbr.nr = min(p->lbr.nr + 1, p->lbr_depth);
	memmove(&p->lbr.from[1], &p->lbr.from[0], (p->lbr.nr - 1) * sizeof(u64));
	memmove(&p->targets[1], &p->targets[0], (p->lbr.nr - 1) * sizeof(u64));
	p->lbr.from[0] = from;
	p->targets[0] = target;
}

void program_drop_record(struct program *p, unsigned int index)
{
	if (index >= p->lbr.nr)
		return;
	p->lbr.nr--;
	memmove(&p->lbr.from[index], &p->lbr.from[index + 1], (p->lbr.nr - index) * sizeof(u64));
	memmove(&p->targets[index], &p->targets[index + 1], (p->lbr.nr - index) * sizeof(u64));
}

/* Goes to @pc, and leaves the present place for a return. */
static void enter(struct program *p, u64 pc)
{
	p->fiber->frames[p->fiber->nr++] = p->now;
	push(p, p->now.pc);
	p->now.pc = pc;
}

static bool has_room(struct program *p)
{
	const u64 sp = p->now.sp;
	const u64 left = sp > MAIN_BOTTOM ? sp - MAIN_BOTTOM :
					    (sp - 1 - PROGRAM_STACKS) % SMALL_STACK;

	return left > 3 * PROGRAM_LARGEST_FRAME &&
	       p->fiber->nr + 3 < (p->traits & DOES_DEEP ? PROGRAM_FRAMES : p->lbr_depth ?: 32);
}

/* Whether the code from @start to @end is running in @fiber, or will be returned to. */
static bool is_active(struct program *p, const struct sim_fiber *fiber, u64 start, u64 end)
{
	unsigned int n;

	for (n = 0; n < fiber->nr; n++) {
		if (fiber->frames[n].pc - start < end - start)
			return true;
	}
	return p->now.pc - start < end - start;
}

static bool in_handler(struct program *p)
{
	return is_active(p, p->fiber, RESTORER, FIBER_EXIT);
}

static void take_signal(struct program *p)
{
	const bool is64 = p->word == 8, moves = p->now.sp > SIGNAL_TOP && pick_below(p, 2);
	const u64 top = moves ? SIGNAL_TOP : round_down(p->now.sp - LBRCS_RED_ZONE, 16);
	const u64 frame = top - SIGNAL_FRAME - p->word;

	store(p, frame + (is64 ? 128 : 188), p->now.bp);
	store(p, frame + (is64 ? 168 : 192), p->now.sp);
	store(p, frame + (is64 ? 176 : 220), p->now.pc);
	add_record(p, lbrcs_signal_marker(frame), 0);
	p->fiber->frames[p->fiber->nr++] = p->now;
	p->now.pc = RESTORER;
	p->now.sp = frame + p->word;
	enter(p, ENTRY_OF(2 + pick_below(p, FIRST_GENERATED - 2)));
}

/* As swapcontext() does: one fiber has called, and another returns. */
static void switch_fibers(struct program *p)
{
	const unsigned int next = pick_below(p, PROGRAM_FIBERS);

	program_drop_record(p, 0);
	p->fiber = &p->fibers[next];
	if (p->fiber->nr) {
		p->now = p->fiber->frames[--p->fiber->nr];
		return;
	}
	p->now = (struct sim_place){ FIBER_EXIT, PROGRAM_STACKS + (next + 1) * SMALL_STACK - 16 };
	enter(p, ENTRY_OF(1));
}

static void call(struct program *p, const struct sim_insn *insn)
{
	add_record(p, p->now.pc - insn->length, insn->arg);
	enter(p, insn->arg == RETPOLINE ? ENTRY_OF(insn->callee) : insn->arg);
	if (p->fiber->nr < 2)
		return;
	if (sometimes(p, DOES_LONGJMP, 30)) {
		p->fiber->nr = 1 + pick_below(p, p->fiber->nr - 1);
		p->now = p->fiber->frames[p->fiber->nr];
	} else if (sometimes(p, DOES_FIBERS, 30) && !in_handler(p)) {
		switch_fibers(p);
	}
}

static void replace_code(struct program *p)
{
	const unsigned int function = FIRST_GENERATED +
				      pick_below(p, PROGRAM_FUNCTIONS - FIRST_GENERATED);
	const struct sim_fiber *fiber;

	for (fiber = p->fibers; fiber < p->fibers + PROGRAM_FIBERS; fiber++) {
		if (is_active(p, fiber, ENTRY_OF(function), ENTRY_OF(function + 1)))
			return;
	}
	program_recompile(p, function, pick_below(p, 12));
}

static void execute(struct program *p, const struct sim_insn *insn)
{
	struct sim_place *now = &p->now;
	const bool deeper = p->fiber->nr < p->goal && has_room(p);

	now->pc += insn->length;
	switch (insn->op) {
	case SIM_ADD_SP:
		now->sp += (s32)insn->arg;
		break;
	case SIM_ALLOCA:
		now->sp -= 16 * pick_below(p, 64);
		break;
	case SIM_ZERO_CALL:
		add_record(p, now->pc - insn->length, now->pc);
		push(p, now->pc);
		break;
	case SIM_PUSH:
	case SIM_PUSH_BP:
		push(p, insn->op == SIM_PUSH ? insn->arg : now->bp);
		break;
	case SIM_LEAVE:
	case SIM_POP_BP:
		now->sp = insn->op == SIM_LEAVE ? now->bp : now->sp;
		now->bp = pop(p);
		break;
	case SIM_BP_FROM_SP:
		now->bp = now->sp + (s32)insn->arg;
		break;
	case SIM_SP_FROM_BP:
		now->sp = now->bp + (s32)insn->arg;
		break;
	case SIM_SET_BP:
		now->bp = insn->arg;
		break;
	case SIM_JUMP:
		now->pc = insn->arg;
		break;
	case SIM_SKIP:
		if (!has_room(p) || pick_below(p, deeper ? 2 : 12))
			now->pc = insn->arg;
		break;
	case SIM_LOOP:
		/* The first function on each stack never returns. */
		if (p->fiber->nr == 1 || (deeper && pick_below(p, 4)))
			now->pc = insn->arg;
		break;
	case SIM_CALL:
		call(p, insn);
		break;
	case SIM_RETURN:
		program_drop_record(p, 0);
		now->pc = pop(p);
		program_check(p, !memcmp(now, &p->fiber->frames[p->fiber->nr - 1], sizeof(*now)));
		p->fiber->nr--;
		break;
	case SIM_SIGRETURN:
		*now = p->fiber->frames[--p->fiber->nr];
		break;
	default:
		program_note_fault(p, "the program has left its code");
	}
}

/* Runs one instruction, and perhaps something else that the program's traits allow. */
void program_step(struct program *p)
{
	if (p->fault)
		return;
	if (!pick_below(p, 1000))
		p->goal = pick_below(p, p->traits & DOES_DEEP ? PROGRAM_FRAMES : 32);
	execute(p, &p->insns[p->now.pc - PROGRAM_CODE]);
	if (sometimes(p, DOES_SIGNALS, 400) && p->fiber->nr && has_room(p))
		take_signal(p);
	if (sometimes(p, HAS_GENERATED_CODE, 100))
		replace_code(p);
}

/* Makes a program, and runs it up to main(). */
void program_start(struct program *p, unsigned int traits, u64 seed)
{
	memset(p, 0, sizeof(*p));
	p->traits = traits;
	p->seed = seed;
	p->random = seed;
	p->word = traits & HAS_32_BITS ? 4 : 8;
	p->lbr_depth = traits & WITH_SHALLOW_LBR ? 16 : traits & WITH_LBR ? 32 : 0;
	p->goal = PROGRAM_FRAMES;
	program_compile(p);

	p->fiber = p->fibers;
	p->now = (struct sim_place){ ENTRY_OF(0), PROGRAM_MAIN_STACK };
	while (!p->fiber->nr && !p->fault)
		program_step(p);
}
