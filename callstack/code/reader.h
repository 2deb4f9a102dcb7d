/* SPDX-License-Identifier: GPL-2.0 */
/* Finds the rule at an address by reading the machine code. */
#ifndef LBRCS_READER_H
#define LBRCS_READER_H

#include "machine.h"
#include "text.h"

/* The most steps that one reading takes. */
#define LBRCS_READING_STEPS	560

#define LBRCS_CODE_WINDOW	256
#define LBRCS_MAX_PATHS		16
#define LBRCS_VISITED_BITS	4096

/* Which path a reading looks for. */
enum lbrcs_goal {
	LBRCS_TO_RETURN,	/* from the address to a return, past the fewest calls */
	LBRCS_TO_ANY_RETURN,	/* the first such path that it finds */
	LBRCS_TO_NEAR_RETURN,	/* the same, but it gives up after a few calls and dead ends */
	LBRCS_FROM_ENTRY,	/* from the function's entry to the address */
	LBRCS_FROM_PROLOGUE,	/* the same, but it ends as soon as the frame is made */
	LBRCS_TO_DISPATCH,	/* from the function's entry to an indirect jump */
};

/**
 * struct lbrcs_question - what a reading is to find
 * @goal: which path
 * @entry: where the function is called, for the goals that start there
 * @pc: the address, for those that have one
 * @after_call: @pc is a return address
 * @steps: about how many it may take, from those of the reader's @text
 */
struct lbrcs_question {
	enum lbrcs_goal goal;
	u64 entry, pc;
	bool after_call;
	int steps;
};

/**
 * struct lbrcs_reading - what the code says of an address
 * @rule: the rule. If its kind is none, the stack pointer is overwritten on the way.
 * @witness: the instruction that has most to do with the frame's size
 * @passed_call: the path goes on after a call, so it is wrong if that never returns
 */
struct lbrcs_reading {
	struct lbrcs_rule rule;
	u64 witness;
	bool passed_call;
};

/**
 * struct lbrcs_path - one way through the code
 * @pc: the next instruction
 * @witness: the last instruction that has set the stack pointer, or 0
 * @sp_at_call: the stack pointer at the last call, as a value of @machine
 * @calls: how many calls it has passed
 * @after_call: @pc follows one
 * @left_function: it seems to have made a tail call, so @witness is final
 * @machine: its registers
 */
struct lbrcs_path {
	u64 pc, witness, sp_at_call;
	unsigned int calls;
	bool after_call, left_function;
	struct lbrcs_machine machine;
};

/* Scratch space for one reading at a time. Its user sets @text; the rest is reader.c's. */
struct lbrcs_reader {
	struct lbrcs_text *text;
	struct lbrcs_question q;
	int last_step, detours;
	u64 start, window_start, window_starts, compared_at;
	unsigned int window_size, nr_paths, compared;
	u8 window[LBRCS_CODE_WINDOW + LBRCS_INSN_BUFFER];
	u64 visited[LBRCS_VISITED_BITS / 64];
	struct lbrcs_path path, waiting[LBRCS_MAX_PATHS];
	struct lbrcs_symbols symbols;
};

/* All: any context. */
bool lbrcs_read(struct lbrcs_reader *reader, const struct lbrcs_question *q,
		struct lbrcs_reading *reading);
u64 lbrcs_find_prologue(struct lbrcs_reader *reader, u64 pc, u64 distance, int steps);
bool lbrcs_readings_overrule(const struct lbrcs_rule *table, const struct lbrcs_rule *to_return,
			     const struct lbrcs_rule *from_entry);

#endif /* LBRCS_READER_H */
