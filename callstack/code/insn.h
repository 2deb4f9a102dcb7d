/* SPDX-License-Identifier: GPL-2.0 */
/* Decodes one x86 instruction: its length, and what it does to the general registers. */
#ifndef LBRCS_INSN_H
#define LBRCS_INSN_H

#include <linux/types.h>

#define LBRCS_MAX_INSN		15
/* The decoder may look at this many bytes before it finds that an instruction is too long. */
#define LBRCS_INSN_BUFFER	32

/* The numbers by which instructions name registers. They are not DWARF's. */
enum lbrcs_gpr {
	GPR_AX, GPR_CX, GPR_DX, GPR_BX, GPR_SP, GPR_BP, GPR_SI, GPR_DI,
	GPR_NONE = 16,
	GPR_FIXED,	/* as a base: the address is absolute, or relative to %rip */
};

/* From %INSN_LOAD to %INSN_LEAVE, the operands are as wide as a stack word. */
enum lbrcs_insn_kind {
	INSN_OTHER,		/* changes no general register but those in @writes */
	INSN_NOP,
	INSN_ENDBR,
	INSN_LOAD,		/* @reg = operand */
	INSN_STORE,		/* operand = @reg */
	INSN_LEA,		/* @reg = the address of the operand */
	INSN_ADD,		/* operand += @imm */
	INSN_COMPARE,		/* @reg with the operand */
	INSN_PUSH,		/* the operand */
	INSN_POP,		/* into the operand */
	INSN_LEAVE,
	INSN_CALL,		/* these three go @imm bytes past the instruction's end */
	INSN_JUMP,
	INSN_BRANCH,
	INSN_CALL_INDIRECT,
	INSN_JUMP_INDIRECT,
	INSN_RETURN,
	INSN_HALT,
	INSN_STOP,		/* traps, or moves the stack in a way that is not followed */
};

/**
 * struct lbrcs_insn - a decoded instruction
 * @length: in bytes
 * @kind: an &enum lbrcs_insn_kind
 * @opcode: its last byte. That of a branch ends with the condition.
 * @reg: the register that the ModRM byte's reg field names
 * @rm: the operand if it is a register, else %GPR_NONE
 * @base: the operand is in memory at this register plus @disp; else %GPR_NONE
 * @writes: a bit for each register that it may change
 * @disp: see @base
 * @imm: the immediate operand, if it has no more than four bytes
 */
struct lbrcs_insn {
	u8 length, kind, opcode;
	u8 reg, rm, base;
	u16 writes;
	s32 disp, imm;
};

bool lbrcs_insn_decode(const u8 *text, bool is32, struct lbrcs_insn *insn);

#endif /* LBRCS_INSN_H */
