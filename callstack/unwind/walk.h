/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The chain builder's state, and what its parts offer each other. A walk
 * belongs to the one call of lbrcs_chain_build() that it was passed to.
 *
 * Every loop over user memory draws on the sample's budget, and every read fails
 * once that is spent. All other loops are bounded by an array.
 */
#ifndef LBRCS_WALK_H
#define LBRCS_WALK_H

#include <linux/kernel.h>
#include <linux/string.h>

#include "chain.h"

/* The stack is copied in aligned pieces of this size, so that none spans two pages. */
#define WINDOW		2048
/* And code in pieces of at most this size. */
#define CODE_WINDOW	512
/* Most frames are smaller. A slot farther away may be on another fiber's stack. */
#define NEAR_FRAME	2048
/* Most functions are smaller than the first, and all are smaller than the second. */
#define SMALL_FUNCTION	4096
#define LARGE_FUNCTION	(256 * 1024)
/* How far apart the code of one binary is taken to lie. */
#define SAME_BINARY	(64ULL << 20)
/* How far below their base the libraries are taken to lie. */
#define LIBRARIES	(4 * SAME_BINARY)

/* Searches leave this much of the budget, so that rules and frame pointers can be followed. */
#define RESERVE		18000
/* The cost of a look-up that hits the cache, of asking a source for a frame, and of adding one. */
#define COST_LOOKUP	50
#define COST_SOURCE	200
#define COST_STEP	120
/* That of a look at one record. */
#define COST_RECORD	10

#define OP_RETURN	0xc3
#define OP_PUSH_BP	0x55
#define REX_W		0x48
/* The third byte of "sub $N, %rsp". */
#define SUB_RSP		0xec

#define MAX_ENTRIES	96

/**
 * struct call - a record, or a call instruction, decoded
 * @ret: the return address; for a signal marker, the signal frame
 * @entry: the function called, or 0 if the instruction does not tell
 * @span: @ret is one of this many addresses, as the instruction could not be
 *	read. 0 if the record stands for no call.
 * @marker: if @span is 0: an &enum lbrcs_marker
 */
struct call {
	u64 ret;
	u64 entry;
	u32 span;
	u32 marker;
};

/* What lies at an address that is offered as a return address. */
enum site {
	SITE_NONE,		/* in no executable mapping */
	SITE_UNREADABLE,
	SITE_OTHER,		/* readable, and none of the below */
	SITE_EXIT,		/* what the stack of a fiber or a goroutine starts with */
	SITE_SIGNAL,		/* the code that ends a signal handler */
	SITE_CALL,		/* the end of a call instruction */
};

/* What an instruction other than a push, a pop or a call does to the stack pointer. */
enum rsp_change {
	RSP_RISES	= 1,	/* a constant is added, as in an epilogue */
	RSP_VARIES	= 2,	/* a register is subtracted, as for alloca() */
	RSP_MOVES	= 4,	/* anything else */
};

/**
 * struct fp_frame - a frame-pointer link
 * @bp: where it is, or 0 if there is nothing to read there
 * @next: the frame pointer saved in it
 * @call: its return address; the rest is valid once @decoded
 * @site: what that follows, once @decoded
 * @decoded: the code at the return address has been looked at
 */
struct fp_frame {
	u64 bp;
	u64 next;
	struct call call;
	enum site site;
	bool decoded;
};

/**
 * struct caller - where a row says that the current frame's caller is
 * @cfa: the caller's stack pointer
 * @ret: the return address
 * @site: what that follows
 * @marker: for %SITE_SIGNAL, an &enum lbrcs_marker
 */
struct caller {
	u64 cfa, ret;
	enum site site;
	u32 marker;
};

/**
 * struct crossing - a frame whose caller was found by searching for a record
 * @address: the frame's address in the code
 * @sp: its stack pointer
 * @cfa: its caller's
 * @ret: its return address
 * @exact: @sp was certain
 */
struct crossing {
	u64 address, sp, cfa, ret;
	bool exact;
};

/**
 * struct trial - how far rules have led from a guessed position
 * @sp: the guess
 * @bp: likewise
 * @last_sp: where they stopped
 * @steps: the frames found
 * @confirmed: how many of the first the records named, in turn
 * @disputed: a step has gone against the records
 * @suspect: no record is left, and the first caller has called another function.
 *	It is a dead frame, unless tail calls came between.
 * @ended: no rule failed. They led to the root, to code without one, or far enough.
 * @ran_out: they led to the root or to code without one, as at a fiber's start
 * @needs_bp: a rule has used a register other than the stack pointer
 */
struct trial {
	u64 sp, bp, last_sp;
	unsigned int steps, confirmed;
	bool disputed, suspect, ended, ran_out, needs_bp;
};

/**
 * struct position - how far a walk has come. A copy is enough to go back.
 * @pc: the last address in the chain
 * @guessed_cfa: the CFA of the last frame without a rule, which may have pushed %rbp
 * @guessed_bp: the value of %rbp that was assumed there
 * @sp: that frame's stack pointer if @exact, else no more than it
 * @bp: that frame's frame pointer, as far as can be told
 * @stack_end: the top of the thread's own stack, or 0 if @sp is on another
 * @fiber_end: the top of the fiber's stack; ~0 if the links show none, 0 if not yet looked for
 * @signal_bp: where %rbp is in the last signal frame, or 0 before the first
 * @saved: where the registers that calls preserve are, by lbrcs_saved_index()
 * @saved_for: the @nr for which @saved holds
 * @crossed: bit n says that &lbrcs_walk.crossed has an entry for record n
 * @nr: the length of the chain, which may exceed the room for it
 * @nr_confirmed: see &struct lbrcs_chain
 * @frames: likewise
 * @stale: likewise
 * @next: the first record not yet used or passed over
 * @fp_run: how many of the last frames in a row had frame-pointer links
 * @interrupted: @pc is where the code stopped, and not a return address
 * @exact: see @sp
 * @root: this frame has no caller
 */
struct position {
	u64 guessed_cfa, guessed_bp;
	u64 pc, sp, bp;
	u64 stack_end, fiber_end;
	u64 signal_bp;
	u64 saved[LBRCS_SAVED_REGS];
	unsigned int saved_for;
	u32 crossed;
	unsigned int nr;
	unsigned int nr_confirmed;
	unsigned int frames[LBRCS_SOURCES];
	u32 stale;
	unsigned int next;
	unsigned int fp_run;
	bool interrupted;
	bool exact;
	bool root;
};

/**
 * struct lbrcs_walk - the chain builder's scratch space
 * @sample: the input
 * @chain: the output
 * @at: the position
 * @reserve: how much of the budget searches leave in this step
 * @far_links: what lbrcs_far_links_cost() gave for the sample
 * @word: the size of a stack word
 * @nr_calls: the number of records
 * @first_decoded: @calls is valid from this index on
 * @careful: only records that the code vouches for are taken
 * @doubt: a record looks wrong, so the walk must start over and be careful
 * @holes: a search has passed over stack that could not be read
 * @nr_entries: how many @entries there are, or -1 before the survey
 * @window_base: the address of @window, or 1
 * @link: the link at @at.bp, if its @bp says so
 * @calls: the records
 * @crossed: the frames that they have led across
 * @entries: known starts of functions
 * @window: a piece of the stack, and room for a word that stops a search
 * @text: a piece of code
 */
struct lbrcs_walk {
	struct lbrcs_sample *sample;
	struct lbrcs_chain *chain;
	struct position at;
	int reserve;
	int far_links;
	unsigned int word;
	unsigned int nr_calls;
	unsigned int first_decoded;
	bool careful;
	bool doubt;
	bool holes;
	int nr_entries;
	u64 window_base;
	struct fp_frame link;
	struct call calls[LBRCS_MAX_RECORDS];
	struct crossing crossed[LBRCS_MAX_RECORDS];
	u64 entries[MAX_ENTRIES];
	union {
		u64 words64[WINDOW / 8 + 1];
		u32 words32[WINDOW / 4 + 2];
	} window;
	u8 text[CODE_WINDOW];
};

/* Five-level page tables give user space 56 bits. */
static inline bool is_user(u64 address)
{
	return address - LBRCS_PAGE_SIZE < (1ULL << 56) - 2 * LBRCS_PAGE_SIZE;
}

static inline bool is_near(u64 a, u64 b, u64 distance)
{
	return a - b + distance < 2 * distance;
}

/* Whether the function that starts at @entry could be the one that holds @pc. */
static inline bool may_hold(u64 entry, u64 pc)
{
	return entry && pc - entry < LARGE_FUNCTION;
}

/* How much code from the entry point of @call on is taken to be that function's, or up to @pc. */
static inline u64 own_code(const struct call *call, u64 pc)
{
	return may_hold(call->entry, pc) ? pc - call->entry : SMALL_FUNCTION;
}

static inline bool returns_to(const struct call *call, u64 address)
{
	return address - call->ret < call->span;
}

static inline bool is_padding(const struct call *call)
{
	return !call->span && call->marker == LBRCS_PADDING;
}

static inline bool in_window(const struct lbrcs_walk *w, u64 address)
{
	return (address & ~(WINDOW - 1ULL)) == w->window_base;
}

/* @address is aligned, and in the window. */
static inline u64 window_word(const struct lbrcs_walk *w, u64 address)
{
	const unsigned int offset = address % WINDOW;

	return w->word == 8 ? w->window.words64[offset / 8] : w->window.words32[offset / 4];
}

static inline void charge(struct lbrcs_walk *w, unsigned int instructions)
{
	w->sample->budget -= instructions;
}

static inline struct lbrcs_frame_rule *rule_at(struct lbrcs_walk *w, u64 address)
{
	charge(w, COST_LOOKUP);
	return w->sample->rule(w->sample, address);
}

static inline struct lbrcs_frame_size *size_at(struct lbrcs_walk *w, u64 address, bool create)
{
	if (!w->sample->size)
		return NULL;
	charge(w, COST_LOOKUP);
	return w->sample->size(w->sample, address, create);
}

static inline enum lbrcs_code code_at(struct lbrcs_walk *w, u64 address)
{
	charge(w, COST_LOOKUP);
	return w->sample->code_at(w->sample, address);
}

static inline bool is_generated(struct lbrcs_walk *w, u64 address)
{
	return code_at(w, address) == LBRCS_CODE_GENERATED;
}

static inline bool is_executable(struct lbrcs_walk *w, u64 address)
{
	return is_user(address) && code_at(w, address) >= LBRCS_CODE_FILE;
}

static inline bool has_cfa(const struct lbrcs_rule *row)
{
	return row->kind == LBRCS_RULE_REG || row->kind == LBRCS_RULE_DEREF;
}

/* Code may be paged out, and a forked child has none mapped until it runs it. */
static inline bool may_be_return(struct lbrcs_walk *w, enum site site, u64 address)
{
	const struct lbrcs_sample *sample = w->sample;
	enum lbrcs_code code;

	if (site != SITE_UNREADABLE)
		return site >= SITE_EXIT;
	code = code_at(w, address - 1);
	if (code != LBRCS_CODE_UNKNOWN)
		return code != LBRCS_CODE_NONE;
	return (address > sample->code[0] && address <= sample->code[1]) ||
	       sample->libraries - address < LIBRARIES;
}

/* Bit 7 of each of the eight bytes at @text that is @value under @mask, and of few others. */
static __always_inline u64 matching_bytes(const u8 *text, u8 mask, u8 value)
{
	const u64 ones = 0x0101010101010101ULL;
	u64 word;

	memcpy(&word, text, sizeof(word));
	word = (word & ones * mask) ^ ones * value;
	return (word - ones) & ~word & ones << 7;
}

/* The length of an operand, from its ModRM byte at @text on. */
static __always_inline unsigned int operand_length(const u8 *text)
{
	const unsigned int mod = text[0] >> 6, sib = mod != 3 && (text[0] & 7) == 4;

	if (mod == 3)
		return 1;
	return 1 + sib + (mod == 2 || (!mod && (text[sib] & 7) == 5) ? 4 : mod);
}

static inline bool may_search(const struct lbrcs_walk *w)
{
	return w->sample->budget > w->reserve;
}

/* Lets searches have at most @share of the budget. Returns the rest, to be given back. */
static inline int withhold(struct lbrcs_walk *w, int share)
{
	const int withheld = max(w->sample->budget - w->reserve - share, 0);

	w->sample->budget -= withheld;
	return withheld;
}

/* An address inside the function of the current frame: a call may be its last instruction. */
static inline u64 inside(const struct lbrcs_walk *w)
{
	return w->at.pc - !w->at.interrupted;
}

/* The end of the stack within @distance of the current frame. */
static inline u64 reach(const struct lbrcs_walk *w, u64 distance)
{
	const struct position *at = &w->at;
	u64 end = at->sp + distance;

	if (at->fiber_end && at->fiber_end < end)
		end = at->fiber_end;
	return at->stack_end && at->stack_end < end ? at->stack_end : end;
}

static inline bool next_record_is_short_call(const struct lbrcs_walk *w, u64 ret)
{
	return w->at.next < w->nr_calls && is_user(ret) &&
	       lbrcs_is_short_call(w->sample->records->from[w->at.next], ret);
}

/* Adds the frame at @pc, whose call instruction covers @site. */
static inline void append(struct lbrcs_walk *w, u64 pc, u64 site, enum lbrcs_source source)
{
	struct lbrcs_chain *chain = w->chain;
	struct position *at = &w->at;

	at->pc = pc;
	at->interrupted = false;
	if (at->nr < chain->max) {
		chain->ips[at->nr] = pc;
		if (chain->sites)
			chain->sites[at->nr] = site;
		at->frames[source]++;
		if (source == LBRCS_FROM_LBR)
			at->nr_confirmed = at->nr + 1;
	}
	at->nr++;
}

/* user_stack.c */
unsigned int lbrcs_walk_read_code(struct lbrcs_walk *w, void *to, u64 from, unsigned int size);
bool lbrcs_walk_focus(struct lbrcs_walk *w, u64 address);
u64 lbrcs_walk_word(struct lbrcs_walk *w, u64 address);
u64 lbrcs_walk_search(struct lbrcs_walk *w, u64 from, u64 far, u64 to, u64 low, u64 span);
void lbrcs_walk_move(struct lbrcs_walk *w, u64 sp);

/* x86_insn.c */
void lbrcs_code_call_at(struct lbrcs_walk *w, u64 from, struct call *call);
enum site lbrcs_code_call_before(struct lbrcs_walk *w, u64 ret, struct call *call);
u64 lbrcs_code_through_stub(struct lbrcs_walk *w, u64 entry);
u64 lbrcs_code_jumps_to(struct lbrcs_walk *w, u64 entry, u64 end, u64 low, u64 high);
unsigned int lbrcs_code_link_prologue(struct lbrcs_walk *w, u64 entry);
bool lbrcs_code_link_is_made(struct lbrcs_walk *w, u64 entry);
bool lbrcs_code_ends_thread(struct lbrcs_walk *w, u64 pc);
bool lbrcs_code_is_return(struct lbrcs_walk *w, u64 pc);
u32 lbrcs_code_subtracted(const u8 **text);
unsigned int lbrcs_code_rsp_change(const u8 *text);
unsigned int lbrcs_code_rsp_changes(struct lbrcs_walk *w, u64 from, u64 to);
bool lbrcs_code_sets_link(const struct lbrcs_walk *w, const u8 *text);
int lbrcs_code_return_offset(struct lbrcs_walk *w, u64 pc);
bool lbrcs_code_is_frameless(struct lbrcs_walk *w, u64 entry, u64 pc);

/* stack_scan.c */
bool lbrcs_next_return(struct lbrcs_walk *w, u64 *slot, u64 end, u64 low, u64 span,
		       struct call *call);
bool lbrcs_gap_has_return(struct lbrcs_walk *w, u64 end, u64 low, u64 span);

/* evidence.c */
u64 lbrcs_entry_leads_here(struct lbrcs_walk *w, u64 entry, u64 floor);
u64 lbrcs_record_entry(struct lbrcs_walk *w, unsigned int index);
u64 lbrcs_record_vouched(struct lbrcs_walk *w, unsigned int index, u64 floor);
bool lbrcs_calls_elsewhere(struct lbrcs_walk *w, u64 ret, u64 function);
bool lbrcs_record_trusted(struct lbrcs_walk *w, unsigned int index, u64 slot);
u64 lbrcs_closest_entry(struct lbrcs_walk *w);

/* records.c */
const struct call *lbrcs_record_decode(struct lbrcs_walk *w, unsigned int index);
void lbrcs_records_ready(struct lbrcs_walk *w);
void lbrcs_records_pass(struct lbrcs_walk *w, unsigned int index);
bool lbrcs_next_record_names(struct lbrcs_walk *w, u64 ret);
void lbrcs_walk_past(struct lbrcs_walk *w, u64 slot);
bool lbrcs_record_take(struct lbrcs_walk *w, unsigned int index, u64 slot);
void lbrcs_walk_return(struct lbrcs_walk *w, u64 ret, enum lbrcs_source source);
unsigned int lbrcs_first_missing(struct lbrcs_walk *w);

/* stale.c */
bool lbrcs_take_later_record(struct lbrcs_walk *w, u64 refused);

/* plain.c */
bool lbrcs_take_plain_frames(struct lbrcs_walk *w);

/* lbr_match.c */
bool lbrcs_step_by_record(struct lbrcs_walk *w);

/* frame_pointer.c */
struct fp_frame *lbrcs_link_load(struct lbrcs_walk *w);
void lbrcs_link_decode(struct lbrcs_walk *w, struct fp_frame *link);
bool lbrcs_link_plausible(struct lbrcs_walk *w, struct fp_frame *link);
bool lbrcs_link_sound(struct lbrcs_walk *w, struct fp_frame *link);
bool lbrcs_link_follow(struct lbrcs_walk *w, const struct fp_frame *link);
bool lbrcs_step_without_frame(struct lbrcs_walk *w);
bool lbrcs_step_by_link(struct lbrcs_walk *w);
bool lbrcs_step_by_any_link(struct lbrcs_walk *w);
u64 lbrcs_links_fiber_end(struct lbrcs_walk *w);
int lbrcs_far_links_cost(struct lbrcs_walk *w);
bool lbrcs_take_bare_links(struct lbrcs_walk *w);

/* signal_frame.c */
bool lbrcs_signal_leave(struct lbrcs_walk *w, u64 frame, enum lbrcs_marker kind);
u64 lbrcs_interrupted_reg(struct lbrcs_walk *w, enum lbrcs_reg reg);
bool lbrcs_signal_saved_bp(struct lbrcs_walk *w, u64 frame, u64 bp);
bool lbrcs_signal_at_edge(struct lbrcs_walk *w);
bool lbrcs_step_by_marker(struct lbrcs_walk *w, unsigned int index);

/* cfa.c */
bool lbrcs_row_locate(struct lbrcs_walk *w, const struct lbrcs_rule *row, struct caller *caller);
bool lbrcs_caller_plausible(struct lbrcs_walk *w, struct caller *caller);
bool lbrcs_row_follow(struct lbrcs_walk *w, const struct lbrcs_rule *row,
		      const struct caller *caller);

/* trial.c */
void lbrcs_trial_run(struct lbrcs_walk *w, struct trial *trial);
bool lbrcs_find_exact_sp(struct lbrcs_walk *w);
void lbrcs_find_bp(struct lbrcs_walk *w);

/* frame_size.c */
u32 lbrcs_code_fingerprint(struct lbrcs_walk *w, u64 entry, u64 address);
void lbrcs_size_contradict(struct lbrcs_walk *w);
bool lbrcs_size_is_contradicted(struct lbrcs_walk *w);
void lbrcs_sizes_learn(struct lbrcs_walk *w);
bool lbrcs_step_by_size(struct lbrcs_walk *w);

/* prologue.c */
bool lbrcs_step_by_prologue(struct lbrcs_walk *w);

/* direct_call.c */
bool lbrcs_step_by_direct_call(struct lbrcs_walk *w);

/* frame_rule.c */
bool lbrcs_step_by_rule(struct lbrcs_walk *w);

/* simple_rule.c */
bool lbrcs_take_simple_frames(struct lbrcs_walk *w);
bool lbrcs_try_simple_frame(struct lbrcs_walk *w, struct lbrcs_frame_rule *rule);

/* The function that @call leads to, as far as the code tells; else 0. */
static inline u64 callee_of(struct lbrcs_walk *w, const struct call *call)
{
	return call->entry ? lbrcs_code_through_stub(w, call->entry) : 0;
}

/* The frame is about to make its link or has just undone it, so its return address is on top. */
static inline bool is_at_edge(struct lbrcs_walk *w)
{
	return w->at.interrupted && lbrcs_code_return_offset(w, w->at.pc) >= 0;
}

static inline u64 lbrcs_walk_find(struct lbrcs_walk *w, u64 from, u64 to, u64 low, u64 span)
{
	return lbrcs_walk_search(w, from, from + NEAR_FRAME, to, low, span);
}

static inline u64 find_record(struct lbrcs_walk *w, unsigned int index, u64 from, u64 to)
{
	return lbrcs_walk_find(w, from, to, w->calls[index].ret, w->calls[index].span);
}

/* The frame pointer is this frame's or an outer one's, if it is one at all. */
static inline bool bp_is_above(const struct lbrcs_walk *w, u64 bp)
{
	const struct position *at = &w->at;

	return bp - at->sp < (at->stack_end ? at->stack_end - at->sp : 8 * LBRCS_MAX_FRAME) &&
	       !(bp & (w->word - 1));
}

#endif /* LBRCS_WALK_H */
