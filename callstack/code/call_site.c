// SPDX-License-Identifier: GPL-2.0
/* Looks at the few instructions around a call. */

#include <linux/kernel.h>
#include <linux/string.h>

#include "call_site.h"
#include "insn.h"

#define OP_CALL		0xe8
#define OP_INDIRECT	0xff
#define DIRECT_LENGTH	5
/* Without its prefixes, no call is longer. */
#define LONGEST_CALL	7
#define BEFORE		8
#define STEPS_TO_READ	2
/* How many instructions lead from a thread's function to its exit. */
#define EXIT_LENGTH	8

static bool decode_at(struct lbrcs_text *text, u64 pc, u8 *code, struct lbrcs_insn *insn)
{
	const unsigned int size = text->read(text, code, pc, LBRCS_MAX_INSN + 1);

	text->steps -= STEPS_TO_READ + 1;
	return size && lbrcs_insn_decode(code, text->is32, insn) && insn->length <= size;
}

/* Whether the eight bytes before @end are the end of a function: a jump, a trap or padding. */
bool lbrcs_ends_function(const u8 *end)
{
	u64 bytes;

	memcpy(&bytes, end - sizeof(bytes), sizeof(bytes));
	if ((end[-DIRECT_LENGTH] & ~1) == OP_CALL || end[-2] == 0xeb || bytes >> 48 == 0x0b0f)
		return true;
	/* A long NOP is 0x0f 0x1f, perhaps a ModRM byte, and zeroes. Zeroes also part sections. */
	if (!end[-1]) {
		bytes <<= __builtin_clzll(bytes | 1) & ~7;
		if (!bytes || bytes >> 48 == 0x1f0f || (u16)(bytes >> 40) == 0x1f0f)
			return true;
	}
	return bytes >> 56 == 0xc3 || bytes >> 56 == 0xcc || bytes >> 56 == 0x90 ||
	       bytes >> 56 == 0xf4;
}

/* A direct call of the next instruction only pushes an address. So does a retpoline's. */
static bool calls_function(const u8 *end, s32 offset)
{
	return offset && ((u32)offset >= LBRCS_FUNCTION_ALIGN || memcmp(end, "\xf3\x90", 2));
}

static bool ends_indirect_call(const struct lbrcs_text *text, const u8 *end)
{
	struct lbrcs_insn insn;
	unsigned int length;

	for (length = 2; length <= LONGEST_CALL; length++) {
		if (*(end - length) == OP_INDIRECT &&
		    lbrcs_insn_decode(end - length, text->is32, &insn) &&
		    insn.kind == INSN_CALL_INDIRECT && insn.length == length)
			return true;
	}
	return false;
}

/* The kernel, and every debugger, knows these by their bytes, so C libraries keep to them. */
static enum lbrcs_site sigreturn_at(const u8 *code, bool is32)
{
	if (is32 && !memcmp(code, "\x58\xb8\x77\0\0\0\xcd\x80", 8))
		return LBRCS_SITE_SIGRETURN_OLD;
	if (is32 ? !memcmp(code, "\xb8\xad\0\0\0\xcd\x80", 7) :
		   !memcmp(code, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9) ||
		   !memcmp(code, "\xb8\x0f\0\0\0\x0f\x05", 7))
		return LBRCS_SITE_SIGRETURN;
	return LBRCS_SITE_NONE;
}

/* What is at @ret, which is in executable memory. *@target is as in &struct lbrcs_call. */
enum lbrcs_site lbrcs_site_at(struct lbrcs_text *text, u64 ret, u64 *target)
{
	u8 code[BEFORE + LBRCS_INSN_BUFFER] = {};
	const u8 *end = code + BEFORE;
	enum lbrcs_site site;
	s32 offset;

	*target = 0;
	text->steps -= STEPS_TO_READ;
	if (text->read(text, code, ret - BEFORE, BEFORE + 16) < BEFORE)
		return LBRCS_SITE_UNREADABLE;
	site = *end == 0x48 || *end == 0xb8 || *end == 0x58 ? sigreturn_at(end, text->is32) : 0;
	if (unlikely(site))
		return site;

	memcpy(&offset, end - sizeof(offset), sizeof(offset));
	/* The bytes of a short indirect call would be the top of a huge displacement. */
	if (end[-DIRECT_LENGTH] == OP_CALL && (u8)(end[-1] + 8) < 16) {
		*target = lbrcs_relative(text, ret, offset);
		return calls_function(end, offset) ? LBRCS_SITE_CALL : LBRCS_SITE_NONE;
	}
	text->steps -= STEPS_TO_READ;
	if (end[-DIRECT_LENGTH] == OP_CALL || ends_indirect_call(text, end))
		return LBRCS_SITE_CALL;
	return !(ret % LBRCS_FUNCTION_ALIGN) && lbrcs_ends_function(end) ? LBRCS_SITE_ENTRY :
									   LBRCS_SITE_OTHER;
}

/* Decodes the call at @address. Returns false if there is none to be read. */
bool lbrcs_call_at(struct lbrcs_text *text, u64 address, struct lbrcs_call *call)
{
	u8 code[LBRCS_INSN_BUFFER] = {};
	struct lbrcs_insn insn;

	if (!decode_at(text, address, code, &insn) ||
	    (insn.kind != INSN_CALL && insn.kind != INSN_CALL_INDIRECT))
		return false;
	*call = (struct lbrcs_call){ .ret = address + insn.length };
	if (insn.kind == INSN_CALL_INDIRECT)
		return true;
	call->target = lbrcs_relative(text, call->ret, insn.imm);
	if (!calls_function(code + insn.length, insn.imm))
		call->ret = 0;
	return true;
}

/* If @entry is a stub of the PLT, the address of the slot that it jumps through; else 0. */
u64 lbrcs_stub_slot(struct lbrcs_text *text, u64 entry)
{
	u8 code[LBRCS_INSN_BUFFER] = {};
	struct lbrcs_insn insn;

	if (!decode_at(text, entry, code, &insn))
		return 0;
	if (insn.kind == INSN_ENDBR) {
		entry += insn.length;
		if (!decode_at(text, entry, code, &insn))
			return 0;
	}
	if (insn.kind != INSN_JUMP_INDIRECT || insn.base != GPR_FIXED)
		return 0;
	return lbrcs_relative(text, text->is32 ? 0 : entry + insn.length, insn.disp);
}

/* Whether the code at @pc runs straight into a HLT, as it does when a thread's function returns. */
bool lbrcs_code_halts(struct lbrcs_text *text, u64 pc)
{
	u8 code[LBRCS_INSN_BUFFER] = {};
	struct lbrcs_insn insn;
	unsigned int n;

	for (n = 0; n < EXIT_LENGTH && decode_at(text, pc, code, &insn); n++, pc += insn.length) {
		if (insn.kind >= INSN_CALL)
			return insn.kind == INSN_HALT;
	}
	return false;
}
