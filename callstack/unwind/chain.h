/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The chain builder: a pure function of registers, call records and a memory
 * reader. It runs in any context, and in user space under the fuzzer.
 * Documentation/design.rst explains its reasoning.
 */
#ifndef LBRCS_CHAIN_H
#define LBRCS_CHAIN_H

#include <linux/types.h>

#include "records.h"
#include "rule.h"

/* The unit in which memory is mapped. */
#define LBRCS_PAGE_SIZE		4096
/* The farthest that a return address is looked for above the last one. */
#define LBRCS_MAX_FRAME		(128 * 1024)
/* A thread's stack may be larger. It then counts as a foreign one, which only costs work. */
#define LBRCS_THREAD_STACK	(16 << 20)
/*
 * The work for one chain, in instructions. The costs that are taken from it are
 * rounded up from counts. With the kernel's own work, a sample stays below 100,000.
 */
#define LBRCS_BUDGET		88000
/* What a short read costs. The reader charges for anything more. */
#define LBRCS_COST_READ		130

/*
 * A record that stands for no call. The kernel makes user code return to
 * places it never called from; a marker is what that return takes off the LBR.
 */
#define LBRCS_MARKER		0xffff800000000000ULL
#define LBRCS_MARKER_KIND	3ULL

enum lbrcs_marker {
	LBRCS_SIGNAL_RT64,	/* these three carry the address of the signal frame */
	LBRCS_SIGNAL_RT32,
	LBRCS_SIGNAL_OLD32,
	LBRCS_PADDING,
};

static inline u64 lbrcs_marker(enum lbrcs_marker kind, u64 frame)
{
	if (frame & (LBRCS_MARKER | LBRCS_MARKER_KIND))
		return LBRCS_MARKER | LBRCS_PADDING;
	return LBRCS_MARKER | frame | kind;
}

/* Most calls are this short, and are matched with a return address without reading the code. */
static inline bool lbrcs_is_short_call(u64 from, u64 ret)
{
	return ret - from - 2 <= 5;
}

enum lbrcs_source {
	LBRCS_FROM_LBR,
	LBRCS_FROM_RULES,
	LBRCS_FROM_FP,
	LBRCS_FROM_SIGNAL,
	LBRCS_SOURCES
};

/* Documentation/ABI/ says what each means. */
enum lbrcs_end {
	LBRCS_END_ROOT,
	LBRCS_END_DEPTH,
	LBRCS_END_EXHAUSTED,
	LBRCS_END_STALE,
	LBRCS_END_UNREADABLE,
	LBRCS_END_BUDGET,
	LBRCS_ENDS
};

/* What kind of mapping holds an address. */
enum lbrcs_code {
	LBRCS_CODE_UNKNOWN,	/* the mappings have not been listed */
	LBRCS_CODE_NONE,	/* no executable one */
	LBRCS_CODE_FILE,
	LBRCS_CODE_GENERATED,
};

#define LBRCS_NO_FUNCTION	0xffffffff

/* A record has named the caller that the row gave. */
#define LBRCS_RULE_CHECKED	0x01
/* A record has contradicted it in some process, so it is never taken as checked. */
#define LBRCS_RULE_DISPUTED	0x02
/* The address is the last byte of a call. */
#define LBRCS_RULE_ENDS_CALL	0x04
/* lbrcs_rule_is_simple() holds, and the rule is not disputed. */
#define LBRCS_RULE_SIMPLE	0x08
/* The cache has given it its best place, once. */
#define LBRCS_RULE_PROMOTED	0x10

/**
 * struct lbrcs_frame_rule - what is known of an address in the code
 * @row: where the caller of a frame at this address is
 * @into_function: how far the address is into its FDE, or %LBRCS_NO_FUNCTION
 * @flags: LBRCS_RULE_*
 * @tried: if there is no row because the look-up was cut short, the work that it had
 */
struct lbrcs_frame_rule {
	struct lbrcs_rule row;
	u32 into_function;
	u8 flags;
	u16 tried;
};

/* From now on, each use of @rule first asks whether this address space has contradicted it. */
static inline void lbrcs_rule_dispute(struct lbrcs_frame_rule *rule)
{
	rule->flags &= ~(LBRCS_RULE_CHECKED | LBRCS_RULE_SIMPLE);
	rule->flags |= LBRCS_RULE_DISPUTED;
}

/**
 * struct lbrcs_frame_size - what the LBR has shown of the frame at an address
 * @ret: the return address that it last had
 * @entry: the start of its function, or 0
 * @bytes: its size, return address included; 0 if not known
 * @by_prologue: its size according to the prologue, or 0
 * @fingerprint: of its code at the time
 * @searched: a prologue has been looked for
 * @repeated: it has had that size twice
 * @varies: it has had another too, or its code allocates on the stack
 * @contradicted: its rule is wrong
 *
 * Starts as zeroes, and is written by the walk.
 */
struct lbrcs_frame_size {
	u64 ret;
	u64 entry;
	u32 bytes;
	u32 by_prologue;
	u32 fingerprint;
	bool searched;
	bool repeated;
	bool varies;
	bool contradicted;
};

/**
 * struct lbrcs_sample - what a chain is built from
 * @ip: the user registers
 * @sp: likewise
 * @bp: likewise
 * @dx: likewise
 * @ret_in_register: the return address if it is known to be in no stack slot, else 0
 * @at_entry: @ip seems to be the first instruction of a function
 * @is32: the code is 32-bit
 * @careful: recent samples had stale records, so take none on trust
 * @outdated: the registers may be older than the records
 * @settled: they are known to be current, so the sample may teach the caches
 * @has_rules: there may be rows from tables
 * @main_stack: where the process's first stack lies: its lowest address, and
 *	the stack pointer it started with
 * @thread_stack: an address just above the thread's own stack, or 0
 * @code: where the code of the executable starts and ends
 * @libraries: the address below which libraries are mapped
 * @records: the calls that the LBR believes to be pending
 * @budget: the work that the chain may still take. The functions below draw on it too.
 * @read: copies from a stack, and returns how many bytes it could
 * @read_code: likewise, from an executable mapping
 * @target: where the call in a record went. A hint: it may be anything.
 * @reg: any other user register, or 0 if it is not known
 * @code_at: what kind of mapping holds an address
 * @rule: what is known of an address; valid until the next call
 * @size: the remembered size of the frame at an address, or NULL; valid until
 *	the next call. NULL itself if none are kept.
 */
struct lbrcs_sample {
	u64 ip, sp, bp, dx;
	u64 ret_in_register;
	bool at_entry;
	bool is32;
	bool careful;
	bool outdated;
	bool settled;
	bool has_rules;
	u64 main_stack[2];
	u64 thread_stack;
	u64 code[2];
	u64 libraries;
	const struct lbrcs_records *records;
	int budget;
	unsigned int (*read)(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size);
	unsigned int (*read_code)(struct lbrcs_sample *sample, void *to, u64 from,
				  unsigned int size);
	u64 (*target)(struct lbrcs_sample *sample, unsigned int index);
	u64 (*reg)(struct lbrcs_sample *sample, enum lbrcs_reg reg);
	enum lbrcs_code (*code_at)(struct lbrcs_sample *sample, u64 address);
	struct lbrcs_frame_rule *(*rule)(struct lbrcs_sample *sample, u64 address);
	struct lbrcs_frame_size *(*size)(struct lbrcs_sample *sample, u64 address, bool create);
};

/**
 * struct lbrcs_chain - what is built
 * @ips: the caller's room for the sampled IP and the return addresses
 * @sites: optional room, as large, for the address of each frame's call
 * @max: how many fit; at least 1
 * @nr: how many there are
 * @nr_confirmed: how many up to the last one that a record named
 * @frames: the callers by source
 * @end: why there are no more
 * @stale: bit n says that record n is of a call that will never return
 * @irregular: the records and the stack disagreed
 * @beyond_rules: a frame had no rule, or one that could not be followed
 * @contradicted: how many rules a record has shown to be wrong
 */
struct lbrcs_chain {
	u64 *ips;
	u64 *sites;
	unsigned int max;
	unsigned int nr;
	unsigned int nr_confirmed;
	unsigned int frames[LBRCS_SOURCES];
	enum lbrcs_end end;
	u32 stale;
	bool irregular;
	bool beyond_rules;
	unsigned int contradicted;
};

/* Each irregular sample makes this many more careful, up to a limit. */
#define LBRCS_WARY_STEP		32
#define LBRCS_WARY_MAX		1024

/* For how many samples a task is to be careful after @chain, if it was for @wary before. */
static inline unsigned int lbrcs_chain_wariness(const struct lbrcs_chain *chain, unsigned int wary)
{
	if (!chain->irregular)
		return wary ? wary - 1 : 0;
	return wary < LBRCS_WARY_MAX ? wary + LBRCS_WARY_STEP : wary;
}

struct lbrcs_walk;

void lbrcs_chain_build(struct lbrcs_walk *scratch, struct lbrcs_sample *sample,
		       struct lbrcs_chain *chain);
bool lbrcs_ends_with_call(u64 text);

#endif /* LBRCS_CHAIN_H */
