/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A simulated program with real call instructions, a stack that is never
 * cleaned, and an LBR. It knows its true stack, against which chains are judged.
 */
#ifndef LBRCS_PROGRAM_H
#define LBRCS_PROGRAM_H

#include "../callstack/unwind/walk.h"

/* What the program does besides plain calls and returns. */
#define DOES_INDIRECT		BIT(0)	/* calls of all lengths, PLT stubs, retpolines */
#define DOES_TAIL_CALLS		BIT(1)
#define DOES_LARGE_FRAMES	BIT(2)	/* and alloca */
#define DOES_SIGNALS		BIT(3)
#define DOES_LONGJMP		BIT(4)
#define DOES_FIBERS		BIT(5)
#define DOES_ZERO_CALLS		BIT(6)
#define DOES_DEEP		BIT(7)	/* more frames than the LBR holds */
#define DOES_EVERYTHING		(BIT(8) - 1)
/* How it is built and observed. */
#define HAS_SOME_FP		BIT(8)
#define HAS_ALL_FP		BIT(9)
#define HAS_RULES		BIT(10)
#define HAS_32_BITS		BIT(11)
#define HAS_SHALLOW_LBR		BIT(12)
#define HAS_RULE_GAPS		BIT(13)	/* a sixteenth of the functions have none */
#define HAS_WRONG_RULES		BIT(14)	/* or a wrong one */

#define PROGRAM_CODE		0x400000
#define PROGRAM_CODE_SIZE	(32 * 1024)
#define PROGRAM_STACKS		0x70000000
#define PROGRAM_STACKS_SIZE	(1024 * 1024)

/* Covers the functions. */
#define PROGRAM_CACHE		(18 * 1024)

#define PROGRAM_FUNCTIONS	64
#define PROGRAM_SITES		8
#define PROGRAM_FRAMES		100
#define PROGRAM_FIBERS		3
#define PROGRAM_MAX_CHAIN	(2 * PROGRAM_FRAMES + 1)

struct sim_function {
	unsigned int size;
	unsigned int tail;
	bool keeps_fp, uses_bp;
	struct sim_site {
		u32 from, ret, target;
		unsigned int callee;
	} sites[PROGRAM_SITES];
};

struct sim_frame {
	unsigned int function;
	u64 slot, ret;
	u64 pc, sp, bp;
	bool built, handler;
};

struct sim_fiber {
	unsigned int nr;
	struct sim_frame frames[PROGRAM_FRAMES];
};

struct program {
	struct lbrcs_sample sample;
	unsigned int traits, word, depth;
	u64 random;
	struct sim_function functions[PROGRAM_FUNCTIONS];
	struct sim_fiber fibers[PROGRAM_FIBERS], *fiber;
	struct lbrcs_records lbr;
	u64 targets[LBRCS_MAX_RECORDS];
	struct sim_slot {
		u64 address;
		struct lbrcs_frame_rule rule;
	} cache[PROGRAM_CACHE];
	struct lbrcs_frame_size sizes[PROGRAM_CACHE];
	/* A page of the stacks that cannot be read, or 0. */
	u64 hole;
	unsigned long bytes_read;
	unsigned int wary;
	u8 code[PROGRAM_CODE_SIZE];
	u8 stacks[PROGRAM_STACKS_SIZE];

	u64 truth[PROGRAM_MAX_CHAIN], ips[PROGRAM_MAX_CHAIN], sites[PROGRAM_MAX_CHAIN];
	unsigned int nr_true;
	struct lbrcs_chain chain;
	struct lbrcs_walk walk;
};

/**
 * struct verdict - chains against the truth
 * @samples: how many were judged
 * @complete: equal to the true stack
 * @wrong: not a prefix of it
 * @invented: wrong by more than frames that are left out
 * @callers: right callers, all chains together
 * @contradicted: rules that were taken to be wrong
 */
struct verdict {
	unsigned int samples, complete, wrong, invented, callers, contradicted;
};

unsigned int program_random(struct program *p, unsigned int below);
void program_start(struct program *p, unsigned int traits, u64 seed);
void program_step(struct program *p);
void program_observe(struct program *p);
void program_build_chain(struct program *p, unsigned int max);
void program_run(struct program *p, unsigned int samples, struct verdict *verdict);

#endif /* LBRCS_PROGRAM_H */
