// SPDX-License-Identifier: GPL-2.0
/*
 * All paths from an address to a return leave the stack in the same state, and so
 * do all paths from the function's entry to the address. So any one of them gives
 * the rule, and the reader only has to find one. It gives a path up at an indirect
 * jump, as it cannot know where that leads.
 *
 * The danger is a call that never returns: what follows it is another function.
 * So a path ends where a call is followed by what separates functions, and a thorough
 * reading takes the paths with the fewest calls first.
 */

#include <linux/kernel.h>
#include <linux/string.h>

#include "call_site.h"
#include "reader.h"

/* Beyond its decoding, following an instruction takes a step. So does copying a path. */
#define STEPS_TO_FETCH		2
#define STEPS_TO_SIFT		4
#define STEPS_FOR_RULE		4
/* How many calls and dead ends %LBRCS_TO_NEAR_RETURN goes past. */
#define NEAR_DETOURS		8
/* Compilers move rare cases out of the way, so a longer jump leads away from the return. */
#define NEAR_JUMP		2048

#define CONDITION_EQUAL		4

static bool seeks_return(const struct lbrcs_reader *reader)
{
	return reader->q.goal < LBRCS_FROM_ENTRY;
}

static void fetch(struct lbrcs_reader *reader, u64 address)
{
	reader->text->steps -= STEPS_TO_FETCH;
	reader->window_start = address;
	reader->window_size = reader->text->read(reader->text, reader->window, address,
						 LBRCS_CODE_WINDOW);
	reader->window_starts = max(reader->window_size, LBRCS_MAX_INSN + 0U) - LBRCS_MAX_INSN;
}

static __always_inline bool decode(struct lbrcs_reader *reader, u64 pc, struct lbrcs_insn *insn)
{
	const u64 offset = pc - reader->window_start;

	reader->text->steps--;
	if (likely(offset < reader->window_starts))
		return lbrcs_insn_decode(reader->window + offset, reader->text->is32, insn);
	fetch(reader, pc);
	return lbrcs_insn_decode(reader->window, reader->text->is32, insn) &&
	       insn->length <= reader->window_size;
}

/* Whether any path has been at @pc before. Far addresses may share a bit, which loses a path. */
static bool visit(struct lbrcs_reader *reader, u64 pc)
{
	const unsigned int bit = (pc - reader->start) / 2 % LBRCS_VISITED_BITS;
	const u64 before = reader->visited[bit / 64];

	reader->visited[bit / 64] |= 1ULL << bit % 64;
	return reader->visited[bit / 64] == before;
}

/* Sets a copy of the current path aside, to go on at @pc. With no room, one is lost. */
static struct lbrcs_path *postpone(struct lbrcs_reader *reader, u64 pc)
{
	struct lbrcs_path *copy = &reader->waiting[pc % LBRCS_MAX_PATHS];

	reader->text->steps--;
	if (reader->nr_paths < LBRCS_MAX_PATHS)
		copy = &reader->waiting[reader->nr_paths++];
	*copy = reader->path;
	copy->pc = pc;
	return copy;
}

/* Takes up the newest of the paths that have the fewest calls. */
static bool resume(struct lbrcs_reader *reader)
{
	struct lbrcs_path *best = reader->waiting, *path;

	if (!reader->nr_paths)
		return false;
	reader->text->steps -= 2 + reader->nr_paths / 8;
	for (path = best; path < reader->waiting + reader->nr_paths; path++) {
		if (path->calls <= best->calls)
			best = path;
	}
	reader->path = *best;
	if (best != &reader->waiting[--reader->nr_paths])
		*best = reader->waiting[reader->nr_paths];
	return true;
}

static void pass_call(struct lbrcs_reader *reader)
{
	struct lbrcs_path *path = &reader->path;

	path->calls++;
	path->after_call = true;
	path->sp_at_call = path->machine.regs[GPR_SP];
	/* Code that uses another scratch register after a call knows the callee to keep it. */
	lbrcs_machine_clobber(&path->machine, &reader->symbols, BIT(GPR_AX));
}

/*
 * Follows one side of a branch, and postpones the other. A return is sought forwards,
 * out of any loop, and an address in its direction.
 *
 * A loop that probes the pages of a large frame moves the stack pointer until that
 * equals a register. A reading that starts at such a loop's branch has not
 * seen the comparison, so it goes round @once.
 */
static void branch(struct lbrcs_reader *reader, const struct lbrcs_insn *insn, bool once)
{
	struct lbrcs_path *path = &reader->path, *other;
	const u64 next = path->pc, target = lbrcs_relative(reader->text, next, insn->imm);
	const u64 end = reader->q.pc - reader->q.after_call;
	const bool jump = seeks_return(reader) ? target - next < NEAR_JUMP || once :
			  target <= end && (target > next || next > end);

	other = postpone(reader, jump ? next : target);
	path->pc = jump ? target : next;
	if (reader->compared_at == next - insn->length && (insn->opcode & 0xe) == CONDITION_EQUAL)
		lbrcs_machine_set_sp(&(jump == !(insn->opcode & 1) ? path : other)->machine,
				     reader->compared);
}

/* Follows an instruction that moves data. Returns true if that has shown the return address. */
static bool execute(struct lbrcs_reader *reader, const struct lbrcs_insn *insn)
{
	struct lbrcs_path *path = &reader->path;

	if (insn->kind == INSN_COMPARE) {
		reader->compared = insn->rm == GPR_SP ? insn->reg : insn->rm;
		if (reader->compared < LBRCS_GPRS && (insn->rm == GPR_SP || insn->reg == GPR_SP))
			reader->compared_at = path->pc;
		return false;
	}
	if (insn->writes & BIT(GPR_SP) && !path->left_function)
		path->witness = path->pc - insn->length;
	reader->text->steps--;
	lbrcs_machine_execute(&path->machine, &reader->symbols, insn);
	return insn->writes & BIT(GPR_BP) && seeks_return(reader) && !path->calls &&
	       lbrcs_machine_leave_link(&path->machine, &reader->symbols);
}

/* Most moves have nothing to do with the frame, and need not be followed. */
static bool concerns_frame(const struct lbrcs_insn *insn)
{
	return insn->kind >= INSN_PUSH ||
	       (BIT(insn->reg) | BIT(insn->rm) | BIT(insn->base)) & (BIT(GPR_SP) | BIT(GPR_BP));
}

enum outcome { GOES_ON, STOPS, AT_GOAL };

/* Follows an instruction that jumps, which was at @pc. */
static enum outcome transfer(struct lbrcs_reader *reader, const struct lbrcs_insn *insn, u64 pc)
{
	const enum lbrcs_goal goal = reader->q.goal;
	struct lbrcs_path *path = &reader->path;
	const bool is_first = pc == reader->start && !visit(reader, pc - 2);

	/* A jump through a fixed slot is a tail call of another file's function. */
	if (insn->kind == INSN_RETURN ||
	    (insn->kind == INSN_JUMP_INDIRECT && insn->base == GPR_FIXED))
		return seeks_return(reader) ? AT_GOAL : STOPS;
	if (insn->kind == INSN_JUMP_INDIRECT)
		return goal >= LBRCS_FROM_PROLOGUE ? AT_GOAL : STOPS;
	if (goal == LBRCS_FROM_PROLOGUE && path->witness)
		return AT_GOAL;
	if (insn->kind > INSN_RETURN || (!is_first && visit(reader, pc)))
		return STOPS;

	if (insn->kind == INSN_JUMP) {
		path->pc = lbrcs_relative(reader->text, path->pc, insn->imm);
		path->left_function |= path->witness && !(path->pc % LBRCS_FUNCTION_ALIGN);
	} else if (insn->kind == INSN_BRANCH) {
		branch(reader, insn, is_first);
	} else if (insn->kind == INSN_CALL && !insn->imm) {
		/* It only pushes its own address. */
		path->machine.regs[GPR_SP] -= reader->symbols.word;
	} else {
		if (goal == LBRCS_FROM_PROLOGUE)
			return AT_GOAL;
		pass_call(reader);
		if (goal == LBRCS_TO_NEAR_RETURN || goal == LBRCS_TO_ANY_RETURN)
			return --reader->detours > 0 ? GOES_ON : STOPS;
		if (reader->nr_paths && path->pc != reader->q.pc) {
			postpone(reader, path->pc);
			return STOPS;
		}
	}
	return GOES_ON;
}

/* Follows the current path until it ends or is postponed. Returns true at the goal. */
static bool follow(struct lbrcs_reader *reader)
{
	const u64 end = seeks_return(reader) ? 0 : reader->q.pc;
	struct lbrcs_path *path = &reader->path;
	enum outcome outcome = GOES_ON;
	struct lbrcs_insn insn;

	while (outcome == GOES_ON) {
		const u64 pc = path->pc;

		/* If a call never returns, its return address is reached with other frames. */
		if (unlikely(pc == end) && path->after_call >= reader->q.after_call)
			return true;
		if (reader->text->steps <= reader->last_step || !decode(reader, pc, &insn))
			return false;
		path->pc = pc + insn.length;
		if (unlikely(path->after_call)) {
			if (!end && (insn.kind == INSN_NOP || insn.kind == INSN_ENDBR))
				return false;
			path->after_call = false;
		}

		if (insn.kind > INSN_LEAVE)
			outcome = transfer(reader, &insn, pc);
		else if (insn.kind >= INSN_LOAD && concerns_frame(&insn))
			outcome = execute(reader, &insn) ? AT_GOAL : GOES_ON;
		else
			lbrcs_machine_clobber(&path->machine, &reader->symbols, insn.writes);
	}
	return outcome == AT_GOAL;
}

/*
 * A function that is entered from behind a call returns from the very slot that was
 * on top at that call. So does one that makes a call with no frame, which the ABI
 * forbids but assembly does. Such a path counts only if there is no other.
 */
static bool may_have_strayed(const struct lbrcs_reader *reader)
{
	const struct lbrcs_path *path = &reader->path;

	return seeks_return(reader) && path->calls &&
	       path->machine.regs[GPR_SP] == path->sp_at_call;
}

static void begin(struct lbrcs_reader *reader, const struct lbrcs_question *q)
{
	struct lbrcs_path *path = &reader->path;

	reader->q = *q;
	reader->detours = q->goal == LBRCS_TO_NEAR_RETURN ? NEAR_DETOURS : q->steps;
	reader->start = seeks_return(reader) ? q->pc : q->entry;
	reader->last_step = reader->text->steps - q->steps;
	reader->text->steps -= STEPS_FOR_RULE;
	reader->nr_paths = 0;
	reader->window_starts = 0;
	reader->compared_at = 0;
	memset(reader->visited, 0, sizeof(reader->visited));
	path->pc = reader->start;
	path->witness = 0;
	path->calls = 0;
	path->after_call = false;
	path->left_function = false;
	lbrcs_machine_start(&path->machine, &reader->symbols, lbrcs_word_size(reader->text));
	if (seeks_return(reader) && q->after_call)
		pass_call(reader);
}

/**
 * lbrcs_read() - find a rule by reading the code
 * @reader: scratch space
 * @q: the question
 * @reading: the answer, if one is found. It is for @q->pc if the path starts or ends there,
 *	and otherwise for the path's end.
 *
 * Return: whether one was found.
 */
bool lbrcs_read(struct lbrcs_reader *reader, const struct lbrcs_question *q,
		struct lbrcs_reading *reading)
{
	struct lbrcs_path *path = &reader->path;
	bool found = false, doubtful;

	if (q->steps <= 0)
		return false;
	begin(reader, q);
	do {
		if (!follow(reader))
			continue;
		doubtful = may_have_strayed(reader);
		if (doubtful && found)
			continue;
		reader->text->steps -= STEPS_FOR_RULE;
		if (seeks_return(reader))
			lbrcs_machine_rule_at_start(&path->machine, &reader->symbols,
						    &reading->rule);
		else
			lbrcs_machine_rule_at_end(&path->machine, &reader->symbols, &reading->rule);
		reading->witness = path->witness ?: reader->start;
		reading->passed_call = path->calls;
		if (!doubtful)
			return true;
		found = true;
	} while (reader->text->steps > reader->last_step && --reader->detours > 0 &&
		 resume(reader));

	return found && reader->detours > 0;
}

/* Whether the first instructions at @pc make a frame. A test of the stack may come first. */
static bool is_prologue(struct lbrcs_reader *reader, u64 pc)
{
	struct lbrcs_insn insn;
	unsigned int n;

	for (n = 0; n < 4 && decode(reader, pc, &insn) &&
	     (insn.kind < INSN_CALL || insn.kind == INSN_BRANCH); n++) {
		if (insn.kind == INSN_PUSH)
			return insn.rm >= GPR_BX && insn.rm < GPR_NONE;
		if (insn.kind == INSN_ADD && insn.rm == GPR_SP)
			return insn.imm < 0;
		pc += insn.length;
	}
	return false;
}

/* A guess: the closest address within @distance up to @pc that looks like an entry, or 0. */
u64 lbrcs_find_prologue(struct lbrcs_reader *reader, u64 pc, u64 distance, int steps)
{
	struct lbrcs_text *text = reader->text;
	const int last_step = text->steps - steps;
	u64 entry = round_down(pc, LBRCS_FUNCTION_ALIGN);
	u8 code[LBRCS_CODE_WINDOW];

	reader->window_starts = 0;
	while (pc - entry < distance && text->steps > last_step) {
		const u64 base = round_down(entry - 1, sizeof(code));

		text->steps -= STEPS_TO_FETCH + STEPS_TO_SIFT;
		/* Nothing precedes the first function of a mapping. */
		if (text->read(text, code, base, sizeof(code)) < sizeof(code))
			return is_prologue(reader, entry) ? entry : 0;
		for (; entry > base && pc - entry < distance && text->steps > last_step;
		     entry -= LBRCS_FUNCTION_ALIGN) {
			if (lbrcs_ends_function(code + (entry - base)) &&
			    is_prologue(reader, entry))
				return entry;
		}
	}
	return 0;
}

/**
 * lbrcs_readings_overrule() - whether both ways of reading the code agree against a table
 * @table: the table's rule at an address, whose caller neither of the others gives
 * @to_return: the rule from that address to a return
 * @from_entry: the rule from the function's entry to that address
 *
 * They also agree if the table counts from the stack pointer, and both find that
 * overwritten. The function has then changed stacks, and its table does not say so.
 *
 * Return: true if they do.
 */
bool lbrcs_readings_overrule(const struct lbrcs_rule *table, const struct lbrcs_rule *to_return,
			     const struct lbrcs_rule *from_entry)
{
	if (to_return->kind == LBRCS_RULE_NONE)
		return table->kind == LBRCS_RULE_REG && table->base == LBRCS_SP &&
		       (from_entry->kind == LBRCS_RULE_NONE || from_entry->base != LBRCS_SP);
	return to_return->kind == from_entry->kind && to_return->base == from_entry->base &&
	       to_return->offset == from_entry->offset;
}
