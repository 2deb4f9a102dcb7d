/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A simulated program with real machine code, unwind tables, a stack that is never
 * cleaned, and an LBR. It knows its true stack, against which chains are judged.
 * compiler.c makes its code, program.c runs it, and profiler.c samples it.
 */
#ifndef LBRCS_PROGRAM_H
#define LBRCS_PROGRAM_H

#include <linux/kernel.h>
#include <linux/string.h>

#include "unwind/marker.h"
#include "unwind/walker.h"

/* What the program does besides plain calls and returns. */
#define DOES_INDIRECT		BIT(0)	/* calls of all lengths, PLT stubs, retpolines */
#define DOES_TAIL_CALLS		BIT(1)
#define DOES_LARGE_FRAMES	BIT(2)	/* and alloca, and arguments on the stack */
#define DOES_SIGNALS		BIT(3)
#define DOES_LONGJMP		BIT(4)
#define DOES_FIBERS		BIT(5)
#define DOES_ZERO_CALLS		BIT(6)
#define DOES_DEEP		BIT(7)	/* more frames than the LBR holds */
#define DOES_EVERYTHING		(BIT(8) - 1)
/* How it is built. */
#define HAS_SOME_FP		BIT(8)
#define HAS_ALL_FP		BIT(9)
#define HAS_32_BITS		BIT(10)
#define HAS_OPAQUE_CODE		BIT(11)	/* some functions leave only by an indirect jump */
#define HAS_GENERATED_CODE	BIT(12)	/* some have no file, and are replaced in place */
#define HAS_TABLE_GAPS		BIT(13)	/* some have no rules */
#define HAS_WRONG_TABLES	BIT(14)	/* the rules of some leave out their local variables */
/* What the walker has to go by. */
#define WITH_TABLES		BIT(15)
#define WITH_CODE		BIT(16)
#define WITH_LBR		BIT(17)
#define WITH_SHALLOW_LBR	BIT(18)
#define WITH_HOLES		BIT(19)	/* one sample in four cannot read a page of its stack */
#define WITH_SWITCHES		BIT(20)	/* one in two follows a switch, which loses the targets */

#define PROGRAM_FUNCTIONS	64
#define PROGRAM_FRAMES		100
#define PROGRAM_FIBERS		3
#define PROGRAM_MAX_CHAIN	(PROGRAM_FRAMES + 1)

/* The code: odds and ends, the PLT and the functions. The PLT's slots follow. */
#define PROGRAM_CODE		0x400000
#define RETPOLINE		(PROGRAM_CODE + 32)
#define RESTORER		(PROGRAM_CODE + 64)
#define FIBER_EXIT		(PROGRAM_CODE + 96)
#define STUB(function)		(PROGRAM_CODE + 128 + 16 * (function))
#define FUNCTION_SIZE		224
#define ENTRY_OF(function)	(STUB(PROGRAM_FUNCTIONS) + FUNCTION_SIZE * (function))
#define FIRST_GENERATED		(PROGRAM_FUNCTIONS - 12)
#define PROGRAM_CODE_END	ENTRY_OF(PROGRAM_FUNCTIONS)
#define PROGRAM_CODE_SIZE	(PROGRAM_CODE_END - PROGRAM_CODE)
#define PROGRAM_IMAGE_SIZE	(PROGRAM_CODE_SIZE + 8 * PROGRAM_FUNCTIONS)

#define PROGRAM_STACKS		0x70000000
#define PROGRAM_STACKS_SIZE	(1024 * 1024)
#define PROGRAM_MAIN_STACK	(PROGRAM_STACKS + PROGRAM_STACKS_SIZE - 512)
#define PROGRAM_LARGEST_FRAME	(16 * 1024)

/* What an instruction does. The simulator never decodes, so it shares no fault with the reader. */
enum sim_op {
	SIM_INVALID,
	SIM_ADD_SP,		/* by @arg, which may be 0 */
	SIM_ALLOCA,
	SIM_PUSH,		/* @arg */
	SIM_PUSH_BP,
	SIM_POP_BP,
	SIM_LEAVE,
	SIM_BP_FROM_SP,		/* plus @arg */
	SIM_SP_FROM_BP,		/* likewise */
	SIM_SET_BP,		/* to @arg */
	SIM_JUMP,		/* these three go to @arg */
	SIM_SKIP,		/* a branch round a call */
	SIM_LOOP,		/* a branch back */
	SIM_CALL,		/* the CPU goes to @arg first, and ends up in @callee */
	SIM_ZERO_CALL,
	SIM_RETURN,
	SIM_SIGRETURN,
};

/* The instruction that a byte belongs to. Before it, the CFA is @base + @offset. */
struct sim_insn {
	u8 op, length, callee;
	u8 base;
	u16 offset, saved_bp;
	u32 arg;
};

/* Where the program is, or where a pending call or signal will return to. */
struct sim_place {
	u64 pc, sp, bp;
};

struct sim_fiber {
	unsigned int nr;
	struct sim_place frames[PROGRAM_FRAMES];
};

struct program {
	unsigned int traits, word;
	u64 seed, random;
	u8 image[PROGRAM_IMAGE_SIZE];
	struct sim_insn insns[PROGRAM_CODE_SIZE];

	struct sim_place now;
	struct sim_fiber fibers[PROGRAM_FIBERS], *fiber;
	/* The depth that the program is heading for. */
	unsigned int goal;
	unsigned int lbr_depth;
	struct lbrcs_records lbr;
	u64 targets[LBRCS_MAX_RECORDS];
	u8 stacks[PROGRAM_STACKS_SIZE] __aligned(8);

	struct lbrcs_sample sample;
	struct lbrcs_rule_cache cache;
	struct lbrcs_sources sources;
	struct lbrcs_chain chain;
	/* Those of @chain, or zeroes. */
	struct lbrcs_findings found;
	u64 truth[PROGRAM_MAX_CHAIN], ips[PROGRAM_MAX_CHAIN], sites[PROGRAM_MAX_CHAIN];
	unsigned int nr_true, wary;
	bool wants_sites;
	/* The addresses that have been counted as mistakes. */
	bool misjudged[PROGRAM_CODE_SIZE];
	/* A page of the stacks that cannot be read, or 0. */
	u64 hole;
	/* The entry of a function whose code cannot be read, or 0. */
	u64 unmapped_function;
	/* For tests to set: the value of all other registers, and any rule for one address. */
	u64 other_registers, odd_address;
	struct lbrcs_rule odd_rule;
	/* Likewise: the steps that a sample has lost before its walk, as to kernel frames. */
	int spent_steps;
	/* The range that user access is open for. */
	bool open;
	u64 open_from, open_size;
	/* Of the last walk. */
	unsigned int callbacks, direct_reads, table_reads;
	bool has_records;
	/* The first promise that the walker or the simulator has broken, or NULL. */
	const char *fault;
};

/**
 * struct verdict - chains against the truth
 * @cut: how many were right, but ended early and said so
 * @wrong: how many were not a prefix of it, or ended early and claimed to be at the root
 * @mistakes: at how many addresses those went wrong. A misjudged outer frame spoils any
 *	number of samples, so this varies far less from one program to the next.
 * @inventions: how many of the mistakes did more than leave frames out
 * @contradicted: rules of tables that were taken to be wrong
 */
struct verdict {
	unsigned int cut, wrong, mistakes, inventions, contradicted;
};

/* SplitMix64, with which neighbouring seeds give unrelated programs. */
static inline unsigned int sim_random(u64 *state, unsigned int below)
{
	u64 bits = *state += 0x9e3779b97f4a7c15ULL;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
	return (u32)(bits >> 32) % below;
}

#define program_check(p, condition) \
	program_note_fault(p, (condition) ? NULL : #condition)

static inline void program_note_fault(struct program *p, const char *fault)
{
	p->fault = p->fault ?: fault;
}

/* compiler.c */
void program_compile(struct program *p);
void program_recompile(struct program *p, unsigned int function, unsigned int version);

/* program.c */
void program_start(struct program *p, unsigned int traits, u64 seed);
void program_step(struct program *p);
void program_drop_record(struct program *p, unsigned int index);

/* profiler.c */
void program_observe(struct program *p);
void program_walk(struct program *p, unsigned int max);
void program_judge(struct program *p, struct verdict *verdict);
void program_run(struct program *p, unsigned int samples, unsigned int period,
		 struct verdict *verdict);
bool program_access_begin(u64 from, u64 size);
void program_access_end(void);
bool program_get_user(u64 from, u64 *word, unsigned int size);

#endif /* LBRCS_PROGRAM_H */
