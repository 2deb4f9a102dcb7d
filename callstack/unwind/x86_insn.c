// SPDX-License-Identifier: GPL-2.0
/* The little that a walk needs to know of x86 instructions. */

#include "walk.h"

#define OP_CALL		0xe8
#define OP_JUMP		0xe9
#define OP_SHORT_JUMP	0xeb
/* The bits that those two have in common. */
#define EITHER_JUMP	0xfd
#define OP_GROUP_5	0xff
#define OP_NOP		0x90
#define OP_SUB_REGISTER	0x29
/* The ModRM byte of "add $N, %rsp", and the bits of any that name the same operand. */
#define MODRM_RSP	0xc4
#define MODRM_OPERAND	0xc7
/* The prefixes of 64-bit instructions on %rsp differ in REX.R alone. */
#define WITHOUT_REX_R	0xfb
#define PREFIX_REP	0xf3
#define PREFIX_BND	0xf2

#define MAX_INSTRUCTION	15
#define DIRECT_LENGTH	5
/* The lengths assumed of a call that cannot be read. More would take in the next call. */
#define SHORTEST_CALL	2
#define LONGEST_CALL	8

/* How much of a function is searched for its tail calls, and for its prologue. */
#define JUMP_SEARCH	(2 * CODE_WINDOW)
#define PROLOGUE	40
/* A larger function is taken to have a frame. */
#define FRAMELESS	256
#define COST_DECODE		80
#define COST_JUMP_BYTE		4
#define COST_JUMP		80
#define COST_RSP_BYTE		4
#define COST_RSP_WORD		110
#define COST_PROLOGUE_BYTE	18

static s32 displacement(const u8 *text)
{
	s32 value;

	memcpy(&value, text, sizeof(value));
	return value;
}

static u64 destination(const struct lbrcs_walk *w, u64 next, s32 offset)
{
	return w->word == 8 ? next + offset : (u32)(next + offset);
}

static bool is_prefix(const struct lbrcs_walk *w, u8 byte)
{
	return (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 || (byte & 0xfe) == PREFIX_BND ||
	       (w->word == 8 && (byte & 0xf0) == 0x40);
}

/* The length of the indirect near call at @text, or 0. It looks at three bytes. */
static __always_inline unsigned int indirect_length(const u8 *text)
{
	if (text[0] != OP_GROUP_5 || (text[1] & 0x38) != 0x10)
		return 0;
	return 1 + operand_length(text + 1);
}

/* Whether the call that ends at @end is one of those that only push an address. */
static bool only_pushes(const u8 *end, s32 offset)
{
	/* To the next instruction, or in a retpoline over the loop that starts with PAUSE. */
	return !offset || (offset > 0 && offset < 16 && end[0] == PREFIX_REP && end[1] == OP_NOP);
}

/* Decodes the call that a record says is at @from. */
void lbrcs_code_call_at(struct lbrcs_walk *w, u64 from, struct call *call)
{
	unsigned int got, n = 0, length;
	u8 *text = w->text;

	charge(w, COST_DECODE);
	/* Nearly every call has no prefix, and eight bytes are cheap to read. */
	got = lbrcs_walk_read_code(w, text, from, 8);
	if (text[0] != OP_CALL && is_prefix(w, text[0])) {
		got = lbrcs_walk_read_code(w, text, from, 24);
		while (n < MAX_INSTRUCTION - SHORTEST_CALL && is_prefix(w, text[n]))
			n++;
	}
	length = text[n] == OP_CALL ? DIRECT_LENGTH : indirect_length(text + n);

	*call = (struct call){ .ret = from + n + length, .span = 1 };
	if (!length || n + length > got) {
		/* Paged out, not yet mapped in a forked child, under a probe, or rewritten. */
		call->ret = from + SHORTEST_CALL;
		call->span = LONGEST_CALL - SHORTEST_CALL + 1;
	} else if (text[n] == OP_CALL) {
		s32 offset = displacement(text + n + 1);

		if (unlikely(only_pushes(text + n + DIRECT_LENGTH, offset)))
			*call = (struct call){ .marker = LBRCS_PADDING };
		else
			call->entry = destination(w, call->ret, offset);
	}
}

static const u8 *skip_endbr(const u8 *text)
{
	return memcmp(text, "\xf3\x0f\x1e", 3) ? text : text + 4;
}

/* Go's exit is a call after a NOP. That of glibc's makecontext() takes its stack from %rbx. */
static bool is_exit(const struct lbrcs_walk *w, const u8 *text)
{
	if (text[-1] == OP_NOP && text[0] == OP_CALL)
		return true;
	return w->word == 8 ? !memcmp(skip_endbr(text), "\x48\x89\xdc", 3) :
			      !memcmp(text, "\x8d\x24\x9c", 3);
}

/* Whether the 16 bytes at @text call sigreturn, and for which kind of frame. */
static bool calls_sigreturn(const u8 *text, bool is32, u32 *kind)
{
	if (!is32) {
		*kind = LBRCS_SIGNAL_RT64;
		return (text[0] == 0x48 && !memcmp(text, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9)) ||
		       (text[0] == 0xb8 && !memcmp(text, "\xb8\x0f\0\0\0\x0f\x05", 7));
	}
	*kind = text[0] == 0xb8 ? LBRCS_SIGNAL_RT32 : LBRCS_SIGNAL_OLD32;
	return !memcmp(text, "\xb8\xad\0\0\0\xcd\x80", 7) ||
	       !memcmp(text, "\x58\xb8\x77\0\0\0\xcd\x80", 8);
}

/* It may look at the byte at @end too. */
static bool ends_indirect_call(const u8 *end)
{
	unsigned int length;

	for (length = SHORTEST_CALL; length < LONGEST_CALL; length++) {
		if (indirect_length(end - length) == length)
			return true;
	}
	return false;
}

/* Whether the eight bytes of code in @text end with a call of a function. */
bool lbrcs_ends_with_call(u64 text)
{
	const u64 padded[2] = { text };
	const u8 *end = (const u8 *)&padded[1];

	/* A retpoline's call, and one that only reads the IP, go no further than this. */
	return (end[-DIRECT_LENGTH] == OP_CALL && (u32)displacement(end - 4) >= 16) ||
	       ends_indirect_call(end);
}

/* Tells what @ret is, and decodes the call that ends there if there is one. */
enum site lbrcs_code_call_before(struct lbrcs_walk *w, u64 ret, struct call *call)
{
	const u8 *end = w->text + LONGEST_CALL;
	bool direct;
	s32 offset;

	*call = (struct call){ .ret = ret, .span = 1 };
	if (!is_user(ret) || code_at(w, ret - 1) == LBRCS_CODE_NONE)
		return SITE_NONE;
	charge(w, COST_DECODE);
	if (lbrcs_walk_read_code(w, w->text, ret - LONGEST_CALL, 24) < LONGEST_CALL)
		return SITE_UNREADABLE;
	if (calls_sigreturn(end, w->word == 4, &call->marker))
		return SITE_SIGNAL;

	direct = end[-DIRECT_LENGTH] == OP_CALL;
	offset = displacement(end - 4);
	/* The last bytes of an indirect call would make a huge displacement. */
	if ((!direct || !is_near(offset, 0, SAME_BINARY)) && ends_indirect_call(end))
		return SITE_CALL;
	if (direct && !only_pushes(end, offset)) {
		call->entry = destination(w, ret, offset);
		return SITE_CALL;
	}
	return is_exit(w, end) ? SITE_EXIT : SITE_OTHER;
}

/* Where a call of @entry ends up: past a PLT stub, and at 0 if that cannot be told. */
u64 lbrcs_code_through_stub(struct lbrcs_walk *w, u64 entry)
{
	u8 stub[16];
	const u8 *text;

	lbrcs_walk_read_code(w, stub, entry, sizeof(stub));
	text = skip_endbr(stub);
	if (text[0] == OP_CALL && only_pushes(text + DIRECT_LENGTH, displacement(text + 1)))
		return 0;
	text += text[0] == PREFIX_BND;
	if (text[0] != OP_GROUP_5 || (text[1] & 0x38) != 0x20)
		return entry;
	if (text[1] != 0x25)
		return 0;
	/* The operand is relative in 64-bit code and absolute in 32-bit code. */
	return lbrcs_walk_word(w, destination(w, w->word == 8 ? entry + (text - stub) + 6 : 0,
					      displacement(text + 2)));
}

/* Where the jump that may start at @text, which is at @address, goes; or 0. */
static u64 jump_target(struct lbrcs_walk *w, const u8 *text, u64 address)
{
	if (text[0] == OP_JUMP)
		return destination(w, address + 5, displacement(text + 1));
	if (text[0] == OP_SHORT_JUMP)
		return destination(w, address + 2, (s8)text[1]);
	if (text[0] == 0x0f && (text[1] & 0xf0) == 0x80)
		return destination(w, address + 6, displacement(text + 2));
	return 0;
}

/* The first offset from @n on at which a jump may start, or one no less than @size. */
static __always_inline unsigned int next_jump(const u8 *text, unsigned int n, unsigned int size)
{
	for (; n < size; n += 8) {
		const u64 found = matching_bytes(text + n, EITHER_JUMP, OP_JUMP) |
				  (matching_bytes(text + n, 0xff, 0x0f) &
				   matching_bytes(text + n + 1, 0xf0, 0x80));

		if (found)
			return n + __builtin_ctzll(found) / 8;
	}
	return n;
}

/*
 * Where in [@low, @high] the function in [@entry, @end) seems to jump, as it does
 * for a tail call or for a part that the compiler has moved away; or 0.
 */
u64 lbrcs_code_jumps_to(struct lbrcs_walk *w, u64 entry, u64 end, u64 low, u64 high)
{
	const unsigned int step = CODE_WINDOW - 8;
	unsigned int n, size;
	u64 base, target;

	end = min(end, entry + JUMP_SEARCH);
	/* The jumps inside that range prove nothing. */
	if (low > entry)
		end = min(end, low);
	for (base = entry; base < end && may_search(w); base += step) {
		if (!lbrcs_walk_read_code(w, w->text, base, CODE_WINDOW))
			break;
		size = min_t(u64, step, end - base);
		charge(w, size * COST_JUMP_BYTE);
		for (n = 0; (n = next_jump(w->text, n, size)) < size && may_search(w); n++) {
			charge(w, COST_JUMP);
			target = jump_target(w, w->text + n, base + n);
			if (!target)
				continue;
			/* A tail call into a library goes by a stub, which precedes the code. */
			if (w->text[n] == OP_JUMP && entry - target < SAME_BINARY &&
			    !is_near(high, target, LARGE_FUNCTION))
				target = lbrcs_code_through_stub(w, target);
			if (target >= low && target <= high)
				return target;
		}
	}
	return 0;
}

/* If the function at @entry starts by making a link: how many bytes that takes. Else 0. */
unsigned int lbrcs_code_link_prologue(struct lbrcs_walk *w, u64 entry)
{
	const u8 *text = w->text;
	unsigned int n, stored = 0;
	bool pushed = false;

	if (!lbrcs_walk_read_code(w, w->text, entry, PROLOGUE + 8))
		return 0;
	for (n = 0; n < PROLOGUE; n++) {
		charge(w, COST_PROLOGUE_BYTE);
		if (text[n] == 0x89 && pushed && text[n + 1] == 0xe5)
			return n + 2;
		/* Or, as older Go does, by storing it near %rsp and loading that address. */
		if (text[n] == 0x8d && pushed && (text[n + 1] & 0x3f) == 0x2c && stored &&
		    text[n + 2] == 0x24 && text[n + 3] == text[stored + 3])
			return n + 4;
		if (text[n] == 0x89 && (text[n + 1] & 0x3f) == 0x2c && text[n + 2] == 0x24)
			stored = n;
		pushed |= text[n] == OP_PUSH_BP || stored;
	}
	return 0;
}

/* Whether @pc passes a result to exit(2), as clone() does when the thread's function returns. */
bool lbrcs_code_ends_thread(struct lbrcs_walk *w, u64 pc)
{
	lbrcs_walk_read_code(w, w->text, pc, 8);
	return !memcmp(w->text, "\x48\x89\xc7\xb8\x3c\0\0\0", 8);
}

bool lbrcs_code_is_return(struct lbrcs_walk *w, u64 pc)
{
	return lbrcs_walk_read_code(w, w->text, pc, 1) && w->text[0] == OP_RETURN;
}

/* The N of a "sub $N, %rsp" at *@text, which is then moved past it; or 0. */
u32 lbrcs_code_subtracted(const u8 **text)
{
	const u8 *insn = *text;
	u32 bytes = 0;

	if (insn[0] != REX_W || (insn[1] | 2) != 0x83 || insn[2] != SUB_RSP)
		return 0;
	memcpy(&bytes, insn + 3, insn[1] == 0x81 ? 4 : 1);
	*text += insn[1] == 0x81 ? 7 : 4;
	return bytes;
}

/* What the 64-bit instruction at @text does to %rsp: one of &enum rsp_change, or 0. */
unsigned int lbrcs_code_rsp_change(const u8 *text)
{
	if ((text[0] & WITHOUT_REX_R) != REX_W || (text[2] & MODRM_OPERAND) != MODRM_RSP)
		return 0;
	if (text[1] == OP_SUB_REGISTER)
		return RSP_VARIES;
	return (text[1] | 2) == 0x83 && text[2] == MODRM_RSP ? RSP_RISES : RSP_MOVES;
}

/* The same for all that seem to start in [@from, @to). Code that cannot be read may move it. */
unsigned int lbrcs_code_rsp_changes(struct lbrcs_walk *w, u64 from, u64 to)
{
	unsigned int size, n, byte, changes = 0;

	for (; from < to; from += size) {
		size = min_t(u64, to - from, CODE_WINDOW - 16);
		if (!may_search(w) || lbrcs_walk_read_code(w, w->text, from, size + 16) < size)
			return changes | RSP_MOVES;
		charge(w, size * COST_RSP_BYTE);
		for (n = 0; n < size; n += 8) {
			if (!(matching_bytes(w->text + n, WITHOUT_REX_R, REX_W) &
			      matching_bytes(w->text + n + 2, MODRM_OPERAND, MODRM_RSP)))
				continue;
			for (byte = n; byte < min(n + 8, size); byte++)
				changes |= lbrcs_code_rsp_change(w->text + byte);
			charge(w, COST_RSP_WORD);
		}
	}
	return changes;
}

/* Whether @text is at a move of the stack pointer into the frame pointer. */
bool lbrcs_code_sets_link(const struct lbrcs_walk *w, const u8 *text)
{
	if (w->word == 8 && *text++ != REX_W)
		return false;
	return !memcmp(text, "\x89\xe5", 2) || !memcmp(text, "\x8b\xec", 2);
}

/*
 * If @pc is about to make a link or to return, so that the frame pointer is the
 * caller's: how far above the stack pointer the return address is. Else -1.
 */
int lbrcs_code_return_offset(struct lbrcs_walk *w, u64 pc)
{
	const u8 *text = w->text;

	lbrcs_walk_read_code(w, w->text, pc, 8);
	if (text[0] == OP_RETURN)
		return 0;
	/* add $N, %rsp; ret. Go restores the frame pointer before that. */
	if (w->word == 8 && !memcmp(text, "\x48\x83\xc4", 3) && text[4] == OP_RETURN)
		return text[3] % 8 ? -1 : (s8)text[3];
	if (lbrcs_code_sets_link(w, text))
		return lbrcs_walk_read_code(w, w->text, pc - 1, 1) && text[0] == OP_PUSH_BP ?
		       w->word : -1;
	text = skip_endbr(text);
	return text[0] == OP_PUSH_BP && lbrcs_code_sets_link(w, text + 1) ? 0 : -1;
}

/* Whether @pc is in the small function at @entry, and that has made no room on the stack. */
bool lbrcs_code_is_frameless(struct lbrcs_walk *w, u64 entry, u64 pc)
{
	const u64 size = pc - entry;
	const u8 *text;

	if (size > FRAMELESS || lbrcs_walk_read_code(w, w->text, entry, size + 1) <= size)
		return false;
	charge(w, size * COST_PROLOGUE_BYTE);
	for (text = w->text; text < w->text + size; text++) {
		/* Arithmetic with a constant on %rsp, or a link. */
		if (((text[0] | 2) == 0x83 && (text[1] & 0xc7) == 0xc4) ||
		    (text[0] == 0x89 && text[1] == 0xe5))
			return false;
	}
	return true;
}

/* Whether the function at @entry has a link while it is at the current frame's address. */
bool lbrcs_code_link_is_made(struct lbrcs_walk *w, u64 entry)
{
	unsigned int prologue = lbrcs_code_link_prologue(w, entry);

	return prologue && w->at.pc >= entry + prologue &&
	       !(w->at.interrupted && lbrcs_code_is_return(w, w->at.pc));
}
