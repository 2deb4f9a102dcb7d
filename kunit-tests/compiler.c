// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the simulated program's code as a compiler would, and notes what each instruction
 * does and the rule that holds there. Function 0 is the entry point, and 1 is main().
 */

#include "program.h"

struct compiler {
	struct program *p;
	u64 random;
	u32 at;
	/* What holds at @at. */
	unsigned int depth;
	bool linked;
	u16 saved_bp;
	/* What the table leaves out of @depth. */
	unsigned int error;
};

static bool sometimes(struct compiler *c, unsigned int trait, unsigned int one_in)
{
	return !sim_random(&c->random, one_in) && c->p->traits & trait;
}

static struct sim_insn *insn_at(struct compiler *c, u32 address)
{
	return &c->p->insns[address - PROGRAM_CODE];
}

/* Adds the instruction that is @opcode and @size bytes of @operand. Returns its address. */
static u32 emit(struct compiler *c, const char *opcode, u32 operand, unsigned int size,
		enum sim_op op, u32 arg)
{
	u8 *to = &c->p->image[c->at - PROGRAM_CODE];
	const u32 start = c->at;
	unsigned int length;

	/* Without its REX prefix, each is the same instruction for 32 bits. */
	opcode += c->p->word == 4 && (*opcode & 0xf0) == 0x40;
	length = strlen(opcode);
	memcpy(to, opcode, length);
	memcpy(to + length, &operand, size);
	for (length += size; c->at < start + length; c->at++) {
		*insn_at(c, c->at) = (struct sim_insn){
			.op = c->at == start ? op : SIM_INVALID, .length = length, .arg = arg,
			.base = c->linked ? LBRCS_BP : LBRCS_SP, .saved_bp = c->saved_bp,
			.offset = c->linked ? 2 * c->p->word : c->depth - c->error,
		};
	}
	if (op == SIM_PUSH || op == SIM_PUSH_BP || op == SIM_ZERO_CALL)
		c->depth += c->p->word;
	else if (op == SIM_ADD_SP)
		c->depth -= arg;
	return start;
}

static u32 emit_plain(struct compiler *c, const char *opcode, enum sim_op op, u32 arg)
{
	return emit(c, opcode, 0, 0, op, arg);
}

static u32 emit_relative(struct compiler *c, const char *opcode, enum sim_op op, u32 target)
{
	return emit(c, opcode, target - (c->at + strlen(opcode) + 4), 4, op, target);
}

static void emit_add_sp(struct compiler *c, int bytes)
{
	const int size = bytes < 0 ? -bytes : bytes;

	if (size >= 128)
		emit(c, bytes < 0 ? "\x48\x81\xec" : "\x48\x81\xc4", size, 4, SIM_ADD_SP, bytes);
	else if (size)
		emit(c, bytes < 0 ? "\x48\x83\xec" : "\x48\x83\xc4", size, 1, SIM_ADD_SP, bytes);
}

/* test %eax, %eax; je to where land() is called. */
static u32 emit_skip(struct compiler *c)
{
	emit_plain(c, "\x85\xc0", SIM_ADD_SP, 0);
	return emit(c, "\x74", 0, 1, SIM_SKIP, 0);
}

static void land(struct compiler *c, u32 skip)
{
	c->p->image[skip + 1 - PROGRAM_CODE] = c->at - (skip + 2);
	insn_at(c, skip)->arg = c->at;
}

static bool is_generated(struct compiler *c, unsigned int function)
{
	return c->p->traits & HAS_GENERATED_CODE && function >= FIRST_GENERATED;
}

static void emit_call(struct compiler *c, unsigned int callee)
{
	static const char *const indirect[] = {
		"\xff\xd0", "\xff\x50\x08", "\xff\x54\x24\x08", "\xff\x15\x01\x01\x01\x01",
		"\xff\x94\x24\x01\x01\x01\x01", "\x3e\x2e\x3e\x64\xff\x14\x25\x01\x01\x01\x01",
	};
	const unsigned int kind = is_generated(c, callee) ? 0 :
				  c->p->traits & DOES_INDIRECT ? sim_random(&c->random, 24) : 24;
	u32 call;

	if (kind < ARRAY_SIZE(indirect))
		call = emit_plain(c, indirect[kind], SIM_CALL, ENTRY_OF(callee));
	else
		call = emit_relative(c, kind == 11 ? "\x67\xe8" : "\xe8", SIM_CALL,
				     kind == 6 ? RETPOLINE :
				     kind < 11 ? STUB(callee) : ENTRY_OF(callee));
	insn_at(c, call)->callee = callee;
}

/* A loop of calls, each of which may be skipped. */
static void emit_body(struct compiler *c, unsigned int function)
{
	static const char *const work[] = {
		"\x48\x01\xc1", "\x31\xd2", "\x48\x8b\x47\x10", "\x0f\x28\xc1", "\xc5\xfd\xfe\xc1",
	};
	const u32 loop = c->at;
	unsigned int n;

	for (n = 2 + sim_random(&c->random, 3); n; n--) {
		const bool arguments = sometimes(c, DOES_LARGE_FRAMES, 6);
		const u32 skip = emit_skip(c);

		if (arguments) {
			emit_add_sp(c, c->p->word - 16);
			emit_plain(c, "\x6a\x07", SIM_PUSH, 7);
		}
		emit_call(c, function > 1 && !sim_random(&c->random, 24) ? function :
			     2 + sim_random(&c->random, PROGRAM_FUNCTIONS - 2));
		emit_add_sp(c, arguments ? 16 : 0);
		land(c, skip);
		emit_plain(c, work[sim_random(&c->random, ARRAY_SIZE(work))], SIM_ADD_SP, 0);
	}
	emit_relative(c, "\x0f\x85", SIM_LOOP, loop);
}

/* jmp *%rax, as in a switch. It happens to lead to the next instruction. */
static void emit_dispatch(struct compiler *c)
{
	emit_plain(c, "\xff\xe0", SIM_JUMP, c->at + 2);
}

/* Two versions of a function may differ in nothing but the size of their frames. */
void program_recompile(struct program *p, unsigned int function, unsigned int version)
{
	static const char *const pushes[] = { "\x41\x57", "\x41\x56", "\x53" };
	static const char *const pops[] = { "\x41\x5f", "\x41\x5e", "\x5b" };
	struct compiler compiler = {
		p, p->seed << 16 | function << 8 | version / 4, ENTRY_OF(function), p->word
	}, *c = &compiler;
	const bool links = sometimes(c, HAS_SOME_FP, 3) || p->traits & HAS_ALL_FP;
	const bool uses_bp = sim_random(&c->random, 2) || links;
	const bool allocates = sometimes(c, DOES_LARGE_FRAMES, 4) && links;
	const bool opaque = sometimes(c, HAS_OPAQUE_CODE, 4);
	const unsigned int saved = sim_random(&c->random, ARRAY_SIZE(pushes) + 1);
	unsigned int size = 16 * (sim_random(&c->random, 10) + version % 4), n;

	memset(&p->image[c->at - PROGRAM_CODE], function % 2 ? 0xcc : 0x90, FUNCTION_SIZE);
	memset(insn_at(c, c->at), 0, FUNCTION_SIZE * sizeof(struct sim_insn));
	if (sometimes(c, DOES_LARGE_FRAMES, 12))
		size += 16 * sim_random(&c->random, PROGRAM_LARGEST_FRAME / 16 - 32);

	if (sometimes(c, DOES_INDIRECT, 3))
		emit(c, "\xf3\x0f\x1e", p->word == 8 ? 0xfa : 0xfb, 1, SIM_ADD_SP, 0); /* endbr */
	if (uses_bp) {
		emit_plain(c, "\x55", SIM_PUSH_BP, 0);
		c->saved_bp = LBRCS_SAVED_BELOW_CFA | 2;
	}
	if (links)
		emit_plain(c, "\x48\x89\xe5", SIM_BP_FROM_SP, 0);
	c->linked = links;
	for (n = 0; n < saved; n++)
		emit_plain(c, pushes[n], SIM_PUSH, sim_random(&c->random, 1 << 16));
	size += -c->depth % 16;
	emit_add_sp(c, -size);
	if (p->traits & HAS_WRONG_TABLES && function % 8 == 7)
		c->error = size;

	n = sim_random(&c->random, 1 << 30);
	if (uses_bp && !links && n % 2)
		emit(c, "\xbd", n, 4, SIM_SET_BP, n);
	else if (uses_bp && !links)
		emit(c, "\x48\x8d\x6c\x24", n & 0x38, 1, SIM_BP_FROM_SP, n & 0x38);
	if (allocates)
		emit_plain(c, "\x48\x29\xc4", SIM_ALLOCA, 0);
	if (sometimes(c, DOES_ZERO_CALLS, 8)) {
		emit(c, "\xe8", 0, 4, SIM_ZERO_CALL, 0);
		emit_plain(c, "\x58", SIM_ADD_SP, p->word);
	}
	if (opaque && function % 2)
		emit_dispatch(c);
	emit_body(c, function);
	if (opaque)
		emit_dispatch(c);

	if (links && !saved) {
		emit_plain(c, "\xc9", SIM_LEAVE, 0);
	} else {
		if (allocates)
			emit(c, "\x48\x8d\x65", -saved * p->word, 1, SIM_SP_FROM_BP,
			     -saved * p->word);
		else
			emit_add_sp(c, size);
		c->error = 0;
		for (n = saved; n--;)
			emit_plain(c, pops[n], SIM_ADD_SP, p->word);
		if (uses_bp)
			emit_plain(c, "\x5d", SIM_POP_BP, 0);
	}
	/* As gcc's, the rule goes on naming the slot that %rbp was popped from. */
	c->linked = false;
	c->depth = p->word;
	c->error = 0;
	/* Tail calls go to lower numbers, so that they come to an end. */
	n = min_t(unsigned int, function, FIRST_GENERATED);
	if (sometimes(c, DOES_TAIL_CALLS, 4) && n > 2)
		emit_relative(c, "\xe9", SIM_JUMP, ENTRY_OF(2 + sim_random(&c->random, n - 2)));
	else
		emit_plain(c, "\xc3", SIM_RETURN, 0);
	program_check(p, c->at < ENTRY_OF(function + 1));
}

void program_compile(struct program *p)
{
	struct compiler c = { .p = p, .depth = p->word };
	unsigned int n;

	memset(p->image, 0xcc, sizeof(p->image));
	for (n = 0; n < PROGRAM_FUNCTIONS; n++) {
		const u64 slot = PROGRAM_CODE_END + 8 * n, entry = ENTRY_OF(n);

		memcpy(&p->image[slot - PROGRAM_CODE], &entry, sizeof(entry));
		c.at = STUB(n);
		emit(&c, "\xff\x25", p->word == 8 ? slot - (c.at + 6) : slot, 4, SIM_JUMP, entry);
		if (n)
			program_recompile(p, n, 0);
	}

	/* call 1f; 0: pause; lfence; jmp 0b; 1: mov %rax, (%rsp); ret. It is run in one step. */
	c.at = RETPOLINE;
	emit_relative(&c, "\xe8", SIM_INVALID, RETPOLINE + 12);
	emit_plain(&c, "\xf3\x90\x0f\xae\xe8\xeb\xf9", SIM_INVALID, 0);
	emit_plain(&c, "\x48\x89\x04\x24\xc3", SIM_INVALID, 0);

	c.at = RESTORER;
	emit(&c, p->word == 8 ? "\x48\xc7\xc0" : "\xb8", p->word == 8 ? 15 : 173, 4, SIM_ADD_SP, 0);
	emit_plain(&c, p->word == 8 ? "\x0f\x05" : "\xcd\x80", SIM_SIGRETURN, 0);

	c.at = FIBER_EXIT;
	emit_plain(&c, "\x48\x89\xdc\xf4", SIM_INVALID, 0);

	c.at = ENTRY_OF(0);
	emit_plain(&c, "\x31\xed", SIM_SET_BP, 0);
	/* The 32-bit entry point of a C library pushes its arguments. */
	emit_add_sp(&c, p->word == 8 ? -16 : -48);
	insn_at(&c, emit_relative(&c, "\xe8", SIM_CALL, ENTRY_OF(1)))->callee = 1;
	emit_plain(&c, "\xf4", SIM_INVALID, 0);
}
