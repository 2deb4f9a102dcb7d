/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that the walker knows of the sampled task. The walker is a pure function of
 * this, so KUnit and the fuzzer run the very code that serves samples.
 */
#ifndef LBRCS_UNWIND_SAMPLE_H
#define LBRCS_UNWIND_SAMPLE_H

#include "code/text.h"
#include "records.h"
#include "rule_cache.h"

/* The unit in which memory is mapped. */
#define LBRCS_PAGE_SIZE		4096
/* A thread's stack may be larger. The rest then counts as a fiber's, which only costs work. */
#define LBRCS_THREAD_STACK	(16 << 20)

/*
 * The steps that one sample has. Decoding an instruction takes one, and other work
 * counts as a few. Frames whose rules are cached and believed take none.
 */
#define LBRCS_STEPS		650
/* Reading and searching leave this many, for the outer frames that need neither. */
#define LBRCS_STEPS_KEPT	56
/* A read that faults takes this many. */
#define LBRCS_STEPS_TO_FAULT	10

/* What kind of mapping holds an address. */
enum lbrcs_code {
	LBRCS_CODE_NONE,	/* no executable one */
	LBRCS_CODE_FILE,
	LBRCS_CODE_UNLISTED,	/* either of its neighbours here: the mappings are not known yet */
	LBRCS_CODE_GENERATED,
};

/**
 * struct lbrcs_region - addresses that have the same unwind table, or none
 * @start: its first address
 * @size: in bytes
 * @offset: what stands for @start in the rule cache
 * @key: what stands for the table there, or 0
 */
struct lbrcs_region {
	u64 start, size, offset, key;
};

/**
 * struct lbrcs_sample - a task at one moment
 * @text: its code, and the sample's steps. The functions below draw on those too.
 * @ip: its registers
 * @sp: likewise
 * @bp: likewise
 * @main_stack: the stack pointer that the process started with
 * @thread_stack: an address just above the thread's own stack, or 0
 * @cache: the rules of earlier samples, or NULL
 * @own_key: what stands there for this address space, with its present mappings
 * @owns_cache: it may be written; else a sample that this one has interrupted has it
 * @reads_code: rules may be taken from the machine code
 * @may_read: the page tables in use are known to be the task's, so user access may be
 *	opened. A read that succeeds sets it.
 * @at_entry: @ip seems to be a function's first instruction, which a uprobe hides
 * @outdated: the registers may be older than the records
 * @read_stack: copies from a stack, and returns how many bytes it could
 * @reg: any other register, or 0 if it is not known
 * @code_at: what kind of mapping holds an address
 * @region_at: finds the region of an address
 * @table_rule: looks an address up in its table, and finds the start of its function or 0.
 *	Returns false if there is no table, or too few steps.
 * @record: the record at an index, or 0. Cheaper than @records.
 * @records: all the calls that the LBR believes to be pending. Sets *@wary if the task's
 *	recent samples had stale ones.
 * @target: where the call in a record went. A hint: it may be anything.
 */
struct lbrcs_sample {
	struct lbrcs_text text;
	u64 ip, sp, bp;
	u64 main_stack, thread_stack;
	struct lbrcs_rule_cache *cache;
	u64 own_key;
	bool owns_cache;
	bool reads_code;
	bool may_read;
	bool at_entry;
	bool outdated;
	unsigned int (*read_stack)(struct lbrcs_sample *sample, void *to, u64 from,
				   unsigned int size);
	u64 (*reg)(struct lbrcs_sample *sample, enum lbrcs_reg reg);
	enum lbrcs_code (*code_at)(struct lbrcs_sample *sample, u64 address);
	void (*region_at)(struct lbrcs_sample *sample, u64 address, struct lbrcs_region *region);
	bool (*table_rule)(struct lbrcs_sample *sample, u64 address, struct lbrcs_rule *rule,
			   u64 *function);
	u64 (*record)(struct lbrcs_sample *sample, unsigned int index);
	const struct lbrcs_records *(*records)(struct lbrcs_sample *sample, bool *wary);
	u64 (*target)(struct lbrcs_sample *sample, unsigned int index);
};

/* Five-level page tables give user space 56 bits. */
static inline bool lbrcs_is_user(u64 address)
{
	return address - LBRCS_PAGE_SIZE < (1ULL << 56) - 2 * LBRCS_PAGE_SIZE;
}

/* The top of the thread's own stack, or 0 if @sp is on another. */
static __always_inline u64 lbrcs_stack_top(const struct lbrcs_sample *sample, u64 sp)
{
	if (sample->main_stack - sp < LBRCS_THREAD_STACK)
		return sample->main_stack;
	return sample->thread_stack - sp < LBRCS_THREAD_STACK ? sample->thread_stack : 0;
}

/* How many steps a reading or a search may take now. */
static inline int lbrcs_spare_steps(const struct lbrcs_sample *sample)
{
	return sample->text.steps - LBRCS_STEPS_KEPT;
}

#endif /* LBRCS_UNWIND_SAMPLE_H */
