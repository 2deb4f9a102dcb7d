// SPDX-License-Identifier: GPL-2.0
/*
 * A value is a symbol plus a constant. A symbol stands for what a register held
 * where the path began, or for a word that the path has loaded. The symbol is in
 * the top bits, so adding to a value and comparing two are plain arithmetic.
 *
 * Only moves, pushes, pops and additions of a constant are followed. Any other
 * instruction makes the registers that it writes unknown.
 */

#include <linux/kernel.h>

#include "machine.h"

/* A path is too short for its 32-bit constants to add up to a carry into the symbol. */
#define SYMBOL_SHIFT	48
#define VALUE(symbol)	((u64)(symbol) << SYMBOL_SHIFT)
#define UNKNOWN		VALUE(LBRCS_MAX_SYMBOLS)

static const u8 dwarf_number[LBRCS_GPRS] = {
	LBRCS_AX, LBRCS_CX, LBRCS_DX, LBRCS_BX, LBRCS_SP, LBRCS_BP, LBRCS_SI, LBRCS_DI,
	LBRCS_R8, LBRCS_R9, LBRCS_R10, LBRCS_R11, LBRCS_R12, LBRCS_R13, LBRCS_R14, LBRCS_R15,
};

static unsigned int symbol_of(u64 value)
{
	return (value + VALUE(1) / 2) >> SYMBOL_SHIFT;
}

static s64 constant_of(u64 value)
{
	return value - VALUE(symbol_of(value));
}

static bool is_known(u64 value)
{
	return symbol_of(value) < LBRCS_MAX_SYMBOLS;
}

static u64 new_symbol(struct lbrcs_symbols *symbols, u64 loaded_from)
{
	if (symbols->nr == LBRCS_MAX_SYMBOLS)
		return UNKNOWN;
	symbols->loaded_from[symbols->nr] = loaded_from;
	return VALUE(symbols->nr++);
}

/* The address that the symbol of @value was loaded from, if it was. */
static u64 origin_of(const struct lbrcs_symbols *symbols, u64 value)
{
	const unsigned int symbol = symbol_of(value);

	return symbol >= LBRCS_GPRS && symbol < symbols->nr ? symbols->loaded_from[symbol] :
							      UNKNOWN;
}

void lbrcs_machine_start(struct lbrcs_machine *m, struct lbrcs_symbols *symbols, unsigned int word)
{
	unsigned int n;

	for (n = 0; n < LBRCS_GPRS; n++)
		m->regs[n] = VALUE(n);
	m->unknown = 0;
	m->nr_stores = 0;
	symbols->nr = LBRCS_GPRS;
	symbols->word = word;
}

static u64 get(const struct lbrcs_machine *m, unsigned int reg)
{
	return reg < LBRCS_GPRS && !(m->unknown & BIT(reg)) ? m->regs[reg] : UNKNOWN;
}

/* Code that aligns its stack keeps the old pointer there, so the new one gets a symbol. */
static void set(struct lbrcs_machine *m, struct lbrcs_symbols *symbols, unsigned int reg, u64 value)
{
	if (reg >= LBRCS_GPRS)
		return;
	m->unknown &= ~BIT(reg);
	m->regs[reg] = reg != GPR_SP || is_known(value) ? value : new_symbol(symbols, UNKNOWN);
}

void lbrcs_machine_lose_sp(struct lbrcs_machine *m, struct lbrcs_symbols *symbols)
{
	set(m, symbols, GPR_SP, UNKNOWN);
}

/* The stack pointer has been found to equal @reg. */
void lbrcs_machine_set_sp(struct lbrcs_machine *m, unsigned int reg)
{
	m->regs[GPR_SP] = get(m, reg);
}

static struct lbrcs_store *find_store(struct lbrcs_machine *m, u64 address)
{
	struct lbrcs_store *store = m->stores + m->nr_stores;

	while (store-- > m->stores) {
		if (store->address == address)
			return store;
	}
	return NULL;
}

static u64 load(struct lbrcs_machine *m, struct lbrcs_symbols *symbols, u64 address)
{
	const struct lbrcs_store *store;

	if (!is_known(address))
		return UNKNOWN;
	store = find_store(m, address);
	return store ? store->value : new_symbol(symbols, address);
}

static void store(struct lbrcs_machine *m, u64 address, u64 value)
{
	struct lbrcs_store *store;

	if (symbol_of(address) != symbol_of(m->regs[GPR_SP]))
		return;
	store = find_store(m, address);
	if (!store && m->nr_stores < LBRCS_MAX_STORES)
		store = &m->stores[m->nr_stores++];
	if (store)
		*store = (struct lbrcs_store){ address, value };
}

static u64 pop(struct lbrcs_machine *m, struct lbrcs_symbols *symbols)
{
	const u64 sp = m->regs[GPR_SP], value = load(m, symbols, sp);

	if (m->nr_stores && m->stores[m->nr_stores - 1].address == sp)
		m->nr_stores--;
	m->regs[GPR_SP] += symbols->word;
	return value;
}

/* For the kinds from %INSN_LOAD to %INSN_LEAVE. */
void lbrcs_machine_execute(struct lbrcs_machine *m, struct lbrcs_symbols *symbols,
			   const struct lbrcs_insn *insn)
{
	const u64 address = get(m, insn->base) + insn->disp;
	const bool in_register = insn->rm < LBRCS_GPRS;
	u64 value = get(m, insn->rm);

	switch (insn->kind) {
	case INSN_LOAD:
		set(m, symbols, insn->reg, in_register ? value : load(m, symbols, address));
		break;
	case INSN_STORE:
		if (in_register)
			set(m, symbols, insn->rm, get(m, insn->reg));
		else
			store(m, address, get(m, insn->reg));
		break;
	case INSN_LEA:
		set(m, symbols, insn->reg, address);
		break;
	case INSN_ADD:
		set(m, symbols, insn->rm, value + insn->imm);
		break;
	case INSN_PUSH:
		if (!in_register)
			value = load(m, symbols, address);
		m->regs[GPR_SP] -= symbols->word;
		store(m, m->regs[GPR_SP], value);
		break;
	case INSN_POP:
		set(m, symbols, insn->rm, pop(m, symbols));
		break;
	case INSN_LEAVE:
		set(m, symbols, GPR_SP, get(m, GPR_BP));
		set(m, symbols, GPR_BP, pop(m, symbols));
		break;
	}
}

/* If the path has saved %rbp and pointed it at that slot, undoes the frame as LEAVE would. */
bool lbrcs_machine_leave_link(struct lbrcs_machine *m, struct lbrcs_symbols *symbols)
{
	const struct lbrcs_store *link = find_store(m, get(m, GPR_BP));

	/* The link is the last thing pushed, or lies in the frame that was just made. */
	if (!link || link->value != VALUE(GPR_BP) || (s64)(link->address - m->regs[GPR_SP]) < 0)
		return false;
	m->regs[GPR_SP] = link->address + symbols->word;
	m->regs[GPR_BP] = link->value;
	return true;
}

/* Makes @value the CFA of @rule, if it is a register's or a word that one points at. */
static bool set_cfa(struct lbrcs_rule *rule, const struct lbrcs_symbols *symbols, u64 value)
{
	const bool loaded = symbol_of(value) >= LBRCS_GPRS;
	const u64 base = loaded ? origin_of(symbols, value) : value;

	if (symbol_of(base) >= LBRCS_GPRS || constant_of(base) != (s32)base ||
	    constant_of(value) != (s32)value)
		return false;
	rule->kind = loaded ? LBRCS_RULE_DEREF : LBRCS_RULE_REG;
	rule->base = dwarf_number[symbol_of(base)];
	rule->offset = base;
	rule->addend = loaded ? value : 0;
	return true;
}

/* Where a register's @value was when the path began, as an LBRCS_SAVED_*. */
static u16 place_at_start(const struct lbrcs_symbols *symbols, u64 value, u64 cfa)
{
	const u64 slot = origin_of(symbols, value);
	const bool is32 = symbols->word == 4;

	if (constant_of(value))
		return LBRCS_SAVED_UNKNOWN;
	if (symbol_of(value) < LBRCS_GPRS)
		return LBRCS_SAVED_IN_REG | dwarf_number[symbol_of(value)];
	if (symbol_of(slot) == symbol_of(cfa))
		return lbrcs_saved_at(LBRCS_SAVED_BELOW_CFA, cfa - slot, is32);
	if (symbol_of(slot) == GPR_SP)
		return lbrcs_saved_at(LBRCS_SAVED_ABOVE_SP, slot - VALUE(GPR_SP), is32);
	return lbrcs_saved_at(LBRCS_SAVED_BELOW_BP, VALUE(GPR_BP) - slot, is32);
}

/* For a path that has come to a return: the rule where it began. Its kind may be none. */
void lbrcs_machine_rule_at_start(struct lbrcs_machine *m, struct lbrcs_symbols *symbols,
				 struct lbrcs_rule *rule)
{
	const u64 ret = pop(m, symbols);
	u64 cfa = origin_of(symbols, ret) + symbols->word;
	unsigned int reg;

	*rule = LBRCS_EMPTY_RULE;
	/* vfork() keeps its return address in a register while the child uses the stack. */
	if (symbol_of(ret) < LBRCS_GPRS) {
		rule->ret = dwarf_number[symbol_of(ret)];
		cfa = m->regs[GPR_SP];
	}
	if (constant_of(ret) || !set_cfa(rule, symbols, cfa))
		return;
	for (reg = GPR_BX; reg < LBRCS_GPRS; reg++) {
		const int index = lbrcs_saved_index(dwarf_number[reg], symbols->word == 4);

		if (index >= 0 && get(m, reg) != VALUE(reg))
			rule->saved[index] = place_at_start(symbols, get(m, reg), cfa);
	}
}

/* Where the value is now that @reg had when the path began, as an LBRCS_SAVED_*. */
static u16 place_at_end(const struct lbrcs_machine *m, unsigned int word, unsigned int reg)
{
	const struct lbrcs_store *store;

	/* The slot comes first: the register may change later in a loop that leads back here. */
	for (store = m->stores; store < m->stores + m->nr_stores; store++) {
		if (store->value == VALUE(reg))
			return lbrcs_saved_at(LBRCS_SAVED_BELOW_CFA,
					      VALUE(GPR_SP) + word - store->address, word == 4);
	}
	return get(m, reg) == VALUE(reg) ? LBRCS_SAVED_UNCHANGED : LBRCS_SAVED_UNKNOWN;
}

/* The register that the CFA is best counted from, or %GPR_NONE. */
static unsigned int frame_base(const struct lbrcs_machine *m, unsigned int word)
{
	unsigned int reg;

	/* A frame pointer holds on every path, also on one that has called alloca(). */
	if (get(m, GPR_BP) == VALUE(GPR_SP) - word)
		return GPR_BP;
	if (symbol_of(m->regs[GPR_SP]) == GPR_SP)
		return GPR_SP;
	/* Assembly that aligns its stack keeps the old pointer in a callee-saved register. */
	for (reg = GPR_BX; reg < LBRCS_GPRS; reg++) {
		if (symbol_of(get(m, reg)) == GPR_SP &&
		    lbrcs_saved_index(dwarf_number[reg], word == 4) >= 0)
			return reg;
	}
	return GPR_NONE;
}

/* For a path that began at a function's entry: the rule where it is now. Its kind may be none. */
void lbrcs_machine_rule_at_end(const struct lbrcs_machine *m, const struct lbrcs_symbols *symbols,
			       struct lbrcs_rule *rule)
{
	const u64 cfa = VALUE(GPR_SP) + symbols->word;
	const unsigned int base = frame_base(m, symbols->word);
	unsigned int reg;

	*rule = LBRCS_EMPTY_RULE;
	if (base == GPR_NONE || !set_cfa(rule, symbols, VALUE(base) + cfa - get(m, base)))
		return;
	for (reg = GPR_BX; reg < LBRCS_GPRS; reg++) {
		const int index = lbrcs_saved_index(dwarf_number[reg], symbols->word == 4);

		if (index >= 0)
			rule->saved[index] = place_at_end(m, symbols->word, reg);
	}
}
