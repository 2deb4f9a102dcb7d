/* SPDX-License-Identifier: GPL-2.0 */
/* Follows what instructions do to the registers and the stack, and makes a rule of the result. */
#ifndef LBRCS_MACHINE_H
#define LBRCS_MACHINE_H

#include <linux/compiler.h>

#include "insn.h"
#include "rule.h"

#define LBRCS_GPRS		16
/* A prologue saves no more than six registers and the stack pointer. */
#define LBRCS_MAX_STORES	8
#define LBRCS_MAX_SYMBOLS	448

/**
 * struct lbrcs_machine - the state along one path through the code
 * @regs: the registers' values. machine.c says what a value is.
 * @unknown: a bit for each of them that has since been overwritten. Never that of %rsp.
 * @stores: the first values that were written to the stack, and where
 * @nr_stores: how many
 */
struct lbrcs_machine {
	u64 regs[LBRCS_GPRS];
	unsigned int unknown, nr_stores;
	struct lbrcs_store {
		u64 address, value;
	} stores[LBRCS_MAX_STORES];
};

/**
 * struct lbrcs_symbols - what all the paths from one address share
 * @word: the size of a stack word
 * @nr: how many symbols there are. The first are the registers at that address.
 * @loaded_from: for the others, the address that each was loaded from
 */
struct lbrcs_symbols {
	unsigned int word, nr;
	u64 loaded_from[LBRCS_MAX_SYMBOLS];
};

/* All: any context. */
void lbrcs_machine_start(struct lbrcs_machine *m, struct lbrcs_symbols *symbols, unsigned int word);
void lbrcs_machine_lose_sp(struct lbrcs_machine *m, struct lbrcs_symbols *symbols);
void lbrcs_machine_set_sp(struct lbrcs_machine *m, unsigned int reg);
void lbrcs_machine_execute(struct lbrcs_machine *m, struct lbrcs_symbols *symbols,
			   const struct lbrcs_insn *insn);
bool lbrcs_machine_leave_link(struct lbrcs_machine *m, struct lbrcs_symbols *symbols);
void lbrcs_machine_rule_at_start(struct lbrcs_machine *m, struct lbrcs_symbols *symbols,
				 struct lbrcs_rule *rule);
void lbrcs_machine_rule_at_end(const struct lbrcs_machine *m, const struct lbrcs_symbols *symbols,
			       struct lbrcs_rule *rule);

/* Makes the registers unknown that have a bit in @regs. */
static inline void lbrcs_machine_clobber(struct lbrcs_machine *m, struct lbrcs_symbols *symbols,
					 unsigned int regs)
{
	m->unknown |= regs;
	if (unlikely(regs & 1U << GPR_SP))
		lbrcs_machine_lose_sp(m, symbols);
}

#endif /* LBRCS_MACHINE_H */
