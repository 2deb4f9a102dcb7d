// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the caller of a function in a file that has neither a table nor a record.
 *
 * A return address on the stack that follows a direct call names a function, and
 * that function's prologue tells where its return address must be. It is the
 * current frame's if it is in that very slot, and if the code from the prologue
 * to the frame's address does no more arithmetic on %rsp. A later push goes unseen,
 * but then the slot holds such an address only by chance.
 */

#include "walk.h"

/* A compiler puts other instructions among the pushes. This many bytes are decoded. */
#define PROLOGUE_BYTES		64
#define OP_PUSH			0x50
#define OP_MOVE_CONSTANT	0xb8
#define COST_INSTRUCTION	50

/* The length of the instruction at @text, if it is one that prologues commonly have; else 0. */
static unsigned int length_of(const u8 *text)
{
	const unsigned int rex = (text[0] & 0xf0) == 0x40;
	const u8 *op = text + rex;

	if ((*op & 0xf8) == OP_PUSH)
		return rex + 1;
	if ((*op & 0xf8) == OP_MOVE_CONSTANT)
		return rex + (rex && text[0] >= REX_W ? 9 : 5);
	switch (*op) {
	case 0x01: case 0x29: case 0x31: case 0x39:	/* add, sub, xor, cmp */
	case 0x63: case 0x85:				/* movslq, test */
	case 0x89: case 0x8b: case 0x8d:		/* mov, lea */
		return rex + 1 + operand_length(op + 1);
	case 0x83: case 0xc1:				/* arithmetic with one byte */
		return rex + 2 + operand_length(op + 1);
	case 0x70 ... 0x7f:				/* an early way out */
		return rex + 2;
	case 0x0f:
		return (op[1] & 0xf0) == 0x80 ? rex + 6 : 0;
	}
	return memcmp(text, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4;	/* endbr64 */
}

/* The frame size that the prologue at *@address gives, which is moved to the prologue's end. */
static u64 decode_prologue(struct lbrcs_walk *w, u64 *address)
{
	const u8 *text = w->text, *end = text;
	unsigned int length;
	u64 bytes = 8;

	lbrcs_walk_read_code(w, w->text, *address, PROLOGUE_BYTES + 16);
	for (; text < w->text + PROLOGUE_BYTES; text += length) {
		charge(w, COST_INSTRUCTION);
		if (lbrcs_code_rsp_change(text)) {
			bytes += lbrcs_code_subtracted(&text);
			end = text;
			break;
		}
		length = length_of(text);
		if (!length)
			break;
		if (length <= 2 && (text[(text[0] & 0xf0) == 0x40] & 0xf8) == OP_PUSH) {
			bytes += 8;
			end = text + length;
		}
	}
	*address += end - w->text;
	return bytes;
}

bool lbrcs_step_by_direct_call(struct lbrcs_walk *w)
{
	const u64 pc = inside(w), end = reach(w, NEAR_FRAME);
	/* An epilogue on the way to a call is another path's. One before a sample may have run. */
	const unsigned int harmless = w->at.interrupted ? 0 : RSP_RISES;
	u64 cfa = w->at.sp, closest = 0, entry;
	struct call call;

	/* Like a remembered size, this stands in for a table. */
	if (w->word != 8 || !w->sample->size || code_at(w, pc) != LBRCS_CODE_FILE)
		return false;
	while (lbrcs_next_return(w, &cfa, end, LBRCS_PAGE_SIZE, 1ULL << 56, &call)) {
		entry = callee_of(w, &call);
		if (pc - entry >= SMALL_FUNCTION || entry < closest)
			continue;
		closest = entry;
		if (decode_prologue(w, &entry) != cfa - w->at.sp)
			continue;
		if (entry > w->at.pc || lbrcs_code_rsp_changes(w, entry, w->at.pc) & ~harmless)
			return false;
		lbrcs_walk_past(w, cfa - 8);
		lbrcs_walk_return(w, call.ret, LBRCS_FROM_RULES);
		return true;
	}
	return false;
}
