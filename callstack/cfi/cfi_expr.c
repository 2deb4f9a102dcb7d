// SPDX-License-Identifier: GPL-2.0
/*
 * Matches DWARF expressions against a fixed set of shapes, which
 * Documentation/cfi.rst lists. Nothing is evaluated: there is no operand stack
 * and no loop.
 */
#include "cfi_expr.h"

enum {
	DW_OP_DEREF		= 0x06,
	DW_OP_AND		= 0x1a,
	DW_OP_MUL		= 0x1e,
	DW_OP_PLUS		= 0x22,
	DW_OP_PLUS_UCONST	= 0x23,
	DW_OP_SHL		= 0x24,
	DW_OP_GE		= 0x2a,
	DW_OP_LIT0		= 0x30,
	DW_OP_BREG0		= 0x70,
};

#define DWARF_IP(is32)	((is32) ? 8 : 16)
#define PLT_ENTRY_SIZE	16

/* "register + offset". Gives %LBRCS_NO_REG for any other operation. */
static enum lbrcs_reg read_breg(struct cfi_cursor *c, bool is32, u64 *offset)
{
	enum lbrcs_reg reg = cfi_register(cfi_byte(c) - DW_OP_BREG0, is32);

	*offset = cfi_sleb(c);
	return reg;
}

/*
 * "+ (((ip & 15) >= n) << log2(word size))", after the ip: a PLT entry has
 * pushed a word once it is n bytes in. Files are mapped at page boundaries, so
 * @address has the low bits of the ip.
 */
static bool match_plt(struct cfi_cursor *c, u64 address, bool is32, u64 *offset)
{
	unsigned int shift = cfi_word_shift(is32);
	u8 pushed_at;

	if (!cfi_accept(c, 0) || !cfi_accept(c, DW_OP_LIT0 + PLT_ENTRY_SIZE - 1) ||
	    !cfi_accept(c, DW_OP_AND))
		return false;
	pushed_at = cfi_byte(c) - DW_OP_LIT0;
	if (address % PLT_ENTRY_SIZE >= pushed_at)
		*offset += 1 << shift;
	return pushed_at <= PLT_ENTRY_SIZE && cfi_accept(c, DW_OP_GE) &&
	       cfi_accept(c, DW_OP_LIT0 + shift) && cfi_accept(c, DW_OP_SHL) &&
	       cfi_accept(c, DW_OP_PLUS);
}

/* "+ register * word size", which OpenSSL has where a frame holds an array of any length. */
static bool match_index(struct cfi_cursor *c, bool is32, struct lbrcs_rule *rule)
{
	u64 offset;

	rule->index = read_breg(c, is32, &offset);
	return rule->index != LBRCS_NO_REG && !offset &&
	       cfi_accept(c, DW_OP_LIT0 + (1 << cfi_word_shift(is32))) &&
	       cfi_accept(c, DW_OP_MUL) && cfi_accept(c, DW_OP_PLUS);
}

/**
 * lbrcs_cfi_cfa_expression() - understand the operand of DW_CFA_def_cfa_expression
 * @c: the expression
 * @address: the address that is being looked up
 * @is32: the file is 32-bit
 * @rule: its CFA is set; its kind to %LBRCS_RULE_NONE if the shape is not known
 */
void lbrcs_cfi_cfa_expression(struct cfi_cursor c, u64 address, bool is32, struct lbrcs_rule *rule)
{
	u64 offset, addend = 0;
	bool known = true;

	rule->kind = LBRCS_RULE_REG;
	rule->index = LBRCS_NO_REG;
	rule->base = read_breg(&c, is32, &offset);

	if (cfi_accept(&c, DW_OP_BREG0 + DWARF_IP(is32))) {
		known = match_plt(&c, address, is32, &offset);
	} else if (cfi_left(&c)) {
		rule->kind = LBRCS_RULE_DEREF;
		known = cfi_accept(&c, DW_OP_DEREF) ||
			(match_index(&c, is32, rule) && cfi_accept(&c, DW_OP_DEREF));
		if (cfi_accept(&c, DW_OP_PLUS_UCONST))
			addend = cfi_uleb(&c);
	}

	rule->offset = offset;
	rule->addend = addend;
	if (!known || c.failed || cfi_left(&c) || !cfi_fits_s32(offset) || !cfi_fits_s32(addend))
		rule->kind = LBRCS_RULE_NONE;
}

/**
 * lbrcs_cfi_saved_expression() - understand the operand of DW_CFA_expression
 * @c: the expression, which gives the address of a saved register
 * @is32: the file is 32-bit
 *
 * Return: LBRCS_SAVED_*.
 */
u16 lbrcs_cfi_saved_expression(struct cfi_cursor c, bool is32)
{
	u64 offset;
	enum lbrcs_reg base = read_breg(&c, is32, &offset);

	if (c.failed || cfi_left(&c))
		return LBRCS_SAVED_UNKNOWN;
	if (base == LBRCS_BP)
		return lbrcs_saved_at(LBRCS_SAVED_BELOW_BP, -offset, is32);
	if (base == LBRCS_SP)
		return lbrcs_saved_at(LBRCS_SAVED_ABOVE_SP, offset, is32);
	return LBRCS_SAVED_UNKNOWN;
}
