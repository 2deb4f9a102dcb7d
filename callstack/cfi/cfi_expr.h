/* SPDX-License-Identifier: GPL-2.0 */
/* Recognises DWARF's registers, and the few DWARF expressions that real CFI has. */
#ifndef LBRCS_CFI_EXPR_H
#define LBRCS_CFI_EXPR_H

#include "cfi_cursor.h"
#include "rule.h"

/* The register that DWARF calls @number, or %LBRCS_NO_REG if it is no general register. */
static inline enum lbrcs_reg cfi_register(u64 number, bool is32)
{
	static const u8 from_i386[] = {
		LBRCS_AX, LBRCS_CX, LBRCS_DX, LBRCS_BX, LBRCS_SP, LBRCS_BP, LBRCS_SI, LBRCS_DI,
	};

	if (is32)
		return number < sizeof(from_i386) ? from_i386[number] : LBRCS_NO_REG;
	return number < LBRCS_REGS ? number : LBRCS_NO_REG;
}

static inline unsigned int cfi_word_shift(bool is32)
{
	return is32 ? 2 : 3;
}

void lbrcs_cfi_cfa_expression(struct cfi_cursor c, u64 address, bool is32, struct lbrcs_rule *rule);
u16 lbrcs_cfi_saved_expression(struct cfi_cursor c, bool is32);

#endif /* LBRCS_CFI_EXPR_H */
