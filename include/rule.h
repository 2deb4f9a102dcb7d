/* SPDX-License-Identifier: GPL-2.0 */
/* A rule: where a frame's caller is, at one address. Every source gives its answer as one. */
#ifndef LBRCS_RULE_H
#define LBRCS_RULE_H

#include <linux/types.h>

/* DWARF's numbers for x86-64. A 32-bit register has the number of the one that contains it. */
enum lbrcs_reg {
	LBRCS_AX, LBRCS_DX, LBRCS_CX, LBRCS_BX, LBRCS_SI, LBRCS_DI, LBRCS_BP, LBRCS_SP,
	LBRCS_R8, LBRCS_R9, LBRCS_R10, LBRCS_R11, LBRCS_R12, LBRCS_R13, LBRCS_R14, LBRCS_R15,
	LBRCS_REGS,
	LBRCS_NO_REG = LBRCS_REGS
};

/* How the CFA is found. It is the caller's stack pointer. */
enum lbrcs_rule_kind {
	LBRCS_RULE_NONE,		/* not known */
	LBRCS_RULE_REG,		/* base + offset */
	LBRCS_RULE_DEREF,	/* *(base + offset + index * word size) + addend */
	LBRCS_RULE_ROOT,	/* there is no caller */
	LBRCS_RULE_SIGNAL,	/* from a sigcontext, whose %rbp is at %rsp + offset */
};

/* The registers that a function keeps for its caller, besides the stack pointer. */
#define LBRCS_SAVED_REGS	6

/* The place of @reg in &lbrcs_rule.saved, or -1 if a call need not preserve it. */
static inline int lbrcs_saved_index(enum lbrcs_reg reg, bool is32)
{
	if (reg == LBRCS_BP || reg == LBRCS_BX)
		return reg == LBRCS_BX;
	if (is32)
		return reg == LBRCS_SI || reg == LBRCS_DI ? 2 + (int)reg - LBRCS_SI : -1;
	return reg >= LBRCS_R12 && reg <= LBRCS_R15 ? 2 + (int)reg - LBRCS_R12 : -1;
}

/* Where the caller's value of a register is: one of these, plus a number up to the mask. */
#define LBRCS_SAVED_UNCHANGED	0x0000	/* still in the register */
#define LBRCS_SAVED_BELOW_CFA	0x2000	/* so many words below the CFA */
#define LBRCS_SAVED_BELOW_BP	0x4000	/* so many words below the frame's own %rbp */
#define LBRCS_SAVED_ABOVE_SP	0x6000	/* so many words above the frame's own %rsp */
#define LBRCS_SAVED_IN_REG	0x8000	/* in that &enum lbrcs_reg */
#define LBRCS_SAVED_UNKNOWN	0xe000
#define LBRCS_SAVED_MASK	0x1fff

/* @place, an LBRCS_SAVED_*, at a distance of @bytes, if a rule can hold that. */
static inline u16 lbrcs_saved_at(u16 place, u64 bytes, bool is32)
{
	unsigned int shift = is32 ? 2 : 3;

	return bytes & ~((u64)LBRCS_SAVED_MASK << shift) ? LBRCS_SAVED_UNKNOWN :
							   place | bytes >> shift;
}

/**
 * struct lbrcs_rule - where a frame's caller is
 * @offset: see &enum lbrcs_rule_kind
 * @addend: likewise
 * @kind: an &enum lbrcs_rule_kind. Other fields count only for those that have a CFA.
 * @base: an &enum lbrcs_reg
 * @index: an &enum lbrcs_reg, or %LBRCS_NO_REG
 * @ret: the &enum lbrcs_reg that holds the return address, or %LBRCS_NO_REG if
 *	that is the word below the CFA
 * @saved: LBRCS_SAVED_*, by lbrcs_saved_index()
 */
struct lbrcs_rule {
	s32 offset;
	s32 addend;
	u8 kind;
	u8 base;
	u8 index;
	u8 ret;
	u16 saved[LBRCS_SAVED_REGS];
};

#define LBRCS_EMPTY_RULE	((struct lbrcs_rule){ .index = LBRCS_NO_REG, .ret = LBRCS_NO_REG })

/* Whether @rule is that of a function's first instruction, and not of its cold part's. */
static inline bool lbrcs_rule_is_entry(const struct lbrcs_rule *rule, unsigned int word)
{
	return rule->kind == LBRCS_RULE_REG && rule->base == LBRCS_SP && rule->offset == (s32)word;
}

#endif /* LBRCS_RULE_H */
