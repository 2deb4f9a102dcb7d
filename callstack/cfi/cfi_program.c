// SPDX-License-Identifier: GPL-2.0
/*
 * CFI describes a table with a row for each address and a column for each
 * register. Its instructions each change a cell or move on to a later address.
 * None jumps, so the work is bounded by the number of bytes.
 */

#include "cfi_expr.h"
#include "cfi_program.h"

enum {
	DW_CFA_NOP			= 0x00,
	DW_CFA_SET_LOC			= 0x01,
	DW_CFA_ADVANCE_LOC1		= 0x02,
	DW_CFA_ADVANCE_LOC2		= 0x03,
	DW_CFA_ADVANCE_LOC4		= 0x04,
	DW_CFA_OFFSET_EXTENDED		= 0x05,
	DW_CFA_RESTORE_EXTENDED		= 0x06,
	DW_CFA_UNDEFINED		= 0x07,
	DW_CFA_SAME_VALUE		= 0x08,
	DW_CFA_REGISTER			= 0x09,
	DW_CFA_REMEMBER_STATE		= 0x0a,
	DW_CFA_RESTORE_STATE		= 0x0b,
	DW_CFA_DEF_CFA			= 0x0c,
	DW_CFA_DEF_CFA_REGISTER		= 0x0d,
	DW_CFA_DEF_CFA_OFFSET		= 0x0e,
	DW_CFA_DEF_CFA_EXPRESSION	= 0x0f,
	DW_CFA_EXPRESSION		= 0x10,
	DW_CFA_OFFSET_EXTENDED_SF	= 0x11,
	DW_CFA_DEF_CFA_SF		= 0x12,
	DW_CFA_DEF_CFA_OFFSET_SF	= 0x13,
	DW_CFA_VAL_OFFSET		= 0x14,
	DW_CFA_VAL_OFFSET_SF		= 0x15,
	DW_CFA_VAL_EXPRESSION		= 0x16,
	DW_CFA_GNU_ARGS_SIZE		= 0x2e,
	/* These three have their first operand in the low six bits. */
	DW_CFA_ADVANCE_LOC		= 0x40,
	DW_CFA_OFFSET			= 0x80,
	DW_CFA_RESTORE			= 0xc0,
};

#define OPERAND_MASK	0x3f

enum { COLUMN_SP = LBRCS_SAVED_REGS, COLUMN_RET, COLUMN_IGNORED };

/* A cell holds an LBRCS_SAVED_*, or one of these two. An undefined return address marks a root. */
#define CELL_UNDEFINED	(LBRCS_SAVED_UNKNOWN | 1)
/* The caller's stack pointer is stated to be the CFA, as it is by default. */
#define CELL_IS_CFA	(LBRCS_SAVED_UNKNOWN | 2)

static u16 place_of(u16 cell)
{
	return cell & ~LBRCS_SAVED_MASK;
}

static __always_inline unsigned int column_of(const struct lbrcs_fde *fde, u64 number)
{
	const enum lbrcs_reg reg = cfi_register(number, fde->is32);
	const int index = lbrcs_saved_index(reg, fde->is32);

	if (number == fde->ret_column)
		return COLUMN_RET;
	if (index >= 0)
		return index;
	return reg == LBRCS_SP ? COLUMN_SP : COLUMN_IGNORED;
}

static __always_inline u16 at_offset(const struct lbrcs_fde *fde, u64 factored)
{
	return lbrcs_saved_at(LBRCS_SAVED_BELOW_CFA, -(factored * fde->data_align), fde->is32);
}

/* The cell that an instruction gives a @column, which it has named. */
static u16 read_cell(struct lbrcs_cfi_machine *m, u8 op, unsigned int column)
{
	struct cfi_cursor *c = &m->fde.program;
	enum lbrcs_reg reg;

	switch (op) {
	case DW_CFA_OFFSET_EXTENDED:
	case DW_CFA_OFFSET_EXTENDED_SF:
		return at_offset(&m->fde, cfi_leb(c, op == DW_CFA_OFFSET_EXTENDED_SF));
	case DW_CFA_RESTORE_EXTENDED:
		return m->initial.cells[column];
	case DW_CFA_UNDEFINED:
		return column == COLUMN_RET ? CELL_UNDEFINED : LBRCS_SAVED_UNKNOWN;
	case DW_CFA_SAME_VALUE:
		return column == COLUMN_SP ? LBRCS_SAVED_UNKNOWN : LBRCS_SAVED_UNCHANGED;
	case DW_CFA_REGISTER:
		reg = cfi_register(cfi_uleb(c), m->fde.is32);
		return reg == LBRCS_NO_REG ? LBRCS_SAVED_UNKNOWN : LBRCS_SAVED_IN_REG | reg;
	case DW_CFA_EXPRESSION:
		return lbrcs_cfi_saved_expression(cfi_block(c), m->fde.is32);
	case DW_CFA_VAL_OFFSET:
	case DW_CFA_VAL_OFFSET_SF:
		return !cfi_uleb(c) && column == COLUMN_SP ? CELL_IS_CFA : LBRCS_SAVED_UNKNOWN;
	case DW_CFA_VAL_EXPRESSION:
		cfi_skip(c, cfi_uleb(c));
		return LBRCS_SAVED_UNKNOWN;
	}
	return cfi_fail(c);
}

/* DWARF allows half of a CFA to be changed only if it is "register + offset". */
static __always_inline void set_cfa_offset(struct lbrcs_cfi_row *row, u64 offset)
{
	row->offset = offset;
	row->has_cfa = cfi_fits_s32(offset) && !row->expression;
}

/* Makes each cell unknown that is at @place. */
static void forget(u16 *cells, u16 place)
{
	unsigned int n;

	/*@ LOOP(LBRCS_SAVED_REGS - n, n, cells[0 .. LBRCS_SAVED_REGS - 1]) */
	for (n = 0; n < LBRCS_SAVED_REGS; n++) {
		if (place_of(cells[n]) == place)
			cells[n] = LBRCS_SAVED_UNKNOWN;
	}
}

/* For DW_CFA_def_cfa and its like. */
static void define_cfa(struct lbrcs_cfi_machine *m, u8 op)
{
	struct cfi_cursor *c = &m->fde.program;
	struct lbrcs_cfi_row *row = &m->state.now;

	if (op == DW_CFA_DEF_CFA_EXPRESSION) {
		row->expression = c->at;
		row->has_cfa = true;
		cfi_skip(c, cfi_uleb(c));
		return;
	}
	if (op != DW_CFA_DEF_CFA_OFFSET_SF)
		row->base = cfi_register(cfi_uleb(c), m->fde.is32);
	if (op == DW_CFA_DEF_CFA_REGISTER) {
		row->has_cfa = row->has_cfa && !row->expression;
		return;
	}
	if (op != DW_CFA_DEF_CFA_OFFSET_SF && row->expression) {
		row->expression = 0;
		/*
		 * In the epilogue of a realigned frame, 64-bit GCC goes back to a plain CFA
		 * and then pops %rbp, but leaves the rules that are relative to %rbp in force.
		 * They would give the registers of the caller's caller.
		 */
		if (!m->fde.is32)
			forget(row->cells, LBRCS_SAVED_BELOW_BP);
	}
	set_cfa_offset(row, op == DW_CFA_DEF_CFA ? cfi_uleb(c) : cfi_sleb(c) * m->fde.data_align);
}

/* For DW_CFA_set_loc and the long advances. A row never lies before the last. */
static void advance(struct lbrcs_cfi_machine *m, u8 op)
{
	struct lbrcs_fde *fde = &m->fde;
	struct cfi_cursor *c = &fde->program;
	u64 location = m->state.location;

	if (op == DW_CFA_ADVANCE_LOC1)
		location += cfi_byte(c) * fde->code_align;
	else if (op == DW_CFA_ADVANCE_LOC2)
		location += cfi_fixed(c, 2) * fde->code_align;
	else if (op == DW_CFA_ADVANCE_LOC4)
		location += cfi_fixed(c, 4) * fde->code_align;
	else
		location = lbrcs_cfi_pointer(c, fde->encoding, fde->section_address + c->at,
					     fde->is32) - fde->start;
	if (location < m->state.location)
		cfi_fail(c);
	m->state.location = location;
}

/* For DW_CFA_remember_state and DW_CFA_restore_state. Returns false if that nests wrongly. */
static bool copy_row(struct lbrcs_cfi_state *state, bool remember)
{
	const u32 level = remember ? state->depth : state->depth - 1;

	if (level >= LBRCS_CFI_REMEMBERED)
		return false;
	if (remember)
		state->remembered[level] = state->now;
	else
		state->now = state->remembered[level];
	state->depth = remember ? level + 1 : level;
	return true;
}

/* Runs any instruction but the three commonest. */
static void run_other(struct lbrcs_cfi_machine *m, u8 op)
{
	struct cfi_cursor *c = &m->fde.program;
	unsigned int column;

	if (op == DW_CFA_REMEMBER_STATE || op == DW_CFA_RESTORE_STATE) {
		if (!copy_row(&m->state, op == DW_CFA_REMEMBER_STATE))
			cfi_fail(c);
	} else if (op <= DW_CFA_ADVANCE_LOC4) {
		if (op != DW_CFA_NOP)
			advance(m, op);
	} else if (op == DW_CFA_GNU_ARGS_SIZE) {
		cfi_uleb(c);
	} else if (op >= DW_CFA_RESTORE) {
		column = column_of(&m->fde, op & OPERAND_MASK);
		m->state.now.cells[column] = m->initial.cells[column];
	} else if ((op >= DW_CFA_DEF_CFA && op <= DW_CFA_DEF_CFA_EXPRESSION) ||
		   op == DW_CFA_DEF_CFA_SF || op == DW_CFA_DEF_CFA_OFFSET_SF) {
		define_cfa(m, op);
	} else {
		column = column_of(&m->fde, cfi_uleb(c));
		m->state.now.cells[column] = read_cell(m, op, column);
	}
}

static __always_inline void run_one(struct lbrcs_cfi_machine *m, u8 op)
{
	struct cfi_cursor *c = &m->fde.program;
	unsigned int column;

	if (op >= DW_CFA_ADVANCE_LOC && op < DW_CFA_OFFSET) {
		m->state.location += (op - DW_CFA_ADVANCE_LOC) * m->fde.code_align;
	} else if (op == DW_CFA_DEF_CFA_OFFSET) {
		set_cfa_offset(&m->state.now, cfi_uleb(c));
	} else if (op >= DW_CFA_OFFSET && op < DW_CFA_RESTORE) {
		column = column_of(&m->fde, op - DW_CFA_OFFSET);
		m->state.now.cells[column] = at_offset(&m->fde, cfi_uleb(c));
	} else {
		run_other(m, op);
	}
}

/**
 * lbrcs_cfi_run() - run one stretch of instructions
 * @m: the machine
 * @wanted: the offset into the function whose row is wanted
 *
 * Return: true if that row takes a further stretch.
 */
bool lbrcs_cfi_run(struct lbrcs_cfi_machine *m, u64 wanted)
{
	struct cfi_cursor *c = &m->fde.program;
	const u32 stop = cfi_left(c) > LBRCS_CFI_STRETCH ? c->at + LBRCS_CFI_STRETCH : c->end;
	unsigned int work = 0;

	/*@ READING(c) LOOP(c->end - c->at, c->at, c->failed, m->state, work) */
	for (; c->at < stop && m->state.location <= wanted; work++)
		run_one(m, c->data[c->at++]);
	m->work += work;
	return cfi_left(c) && m->state.location <= wanted;
}

/* Runs the CIE's instructions in place of the FDE's. Returns false if they are unusable. */
static bool run_cie(struct lbrcs_cfi_machine *m)
{
	const struct cfi_cursor own = m->fde.program, common = m->fde.initial;
	struct cfi_cursor *c = &m->fde.program;
	bool usable;

	cfi_point(c, common.data, common.at, common.end);
	usable = cfi_left(c) <= LBRCS_CFI_STRETCH / 2 && !lbrcs_cfi_run(m, 0) && !c->failed &&
		 !m->state.location;
	cfi_point(c, own.data, own.at, own.end);
	return usable;
}

/* Starts from this row. GNU as may put a DW_CFA_restore in a CIE, which then restores it. */
static __always_inline void set_initial(struct lbrcs_cfi_machine *m,
					const struct lbrcs_cfi_row *row)
{
	m->initial = *row;
	m->state.now = m->initial;
}

/* Sets @m up for its @fde. Returns false if its CIE is unusable. */
bool lbrcs_cfi_begin(struct lbrcs_cfi_machine *m)
{
	static const struct lbrcs_cfi_row empty = { .base = LBRCS_NO_REG }, usual = {
		.offset = 8, .cells[COLUMN_RET] = LBRCS_SAVED_BELOW_CFA | 1,
		.base = LBRCS_SP, .has_cfa = true,
	};
	bool usable;

	m->state.location = 0;
	m->state.depth = 0;
	m->work = 0;
	set_initial(m, m->fde.usual_cie ? &usual : &empty);
	if (likely(m->fde.usual_cie))
		return true;
	usable = run_cie(m);
	set_initial(m, &m->state.now);
	return usable;
}

/* Sets the CFA of @rule, or leaves its kind none. */
static void set_cfa(const struct lbrcs_cfi_machine *m, u64 address, struct lbrcs_rule *rule)
{
	const struct lbrcs_cfi_row *row = &m->state.now;
	const struct lbrcs_fde *fde = &m->fde;
	struct cfi_cursor c = fde->program;

	if (!row->has_cfa)
		return;
	if (likely(!row->expression)) {
		rule->kind = LBRCS_RULE_REG;
		rule->base = row->base;
		rule->offset = row->offset;
	} else {
		/* It may be the CIE's, and that may lie on either side of the FDE. */
		if (fde->initial.end > c.end)
			c = fde->initial;
		c.at = 0;
		cfi_skip(&c, row->expression);
		lbrcs_cfi_cfa_expression(cfi_block(&c), address, fde->is32, rule);
	}
	if (rule->base == LBRCS_NO_REG)
		rule->kind = LBRCS_RULE_NONE;
}

/* Fills in the empty @rule from the row that @m has run to, at @address, if a rule can hold it. */
void lbrcs_cfi_make_rule(const struct lbrcs_cfi_machine *m, u64 address, struct lbrcs_rule *rule)
{
	const u16 *cells = m->state.now.cells, ret = cells[COLUMN_RET], sp = cells[COLUMN_SP];
	/* In longjmp() the CFA is the jmp_buf, and a register has the caller's stack pointer. */
	const bool sp_in_register = place_of(sp) == LBRCS_SAVED_IN_REG;
	unsigned int n;

	if (m->fde.program.failed)
		return;
	if (ret == CELL_UNDEFINED) {
		rule->kind = LBRCS_RULE_ROOT;
		return;
	}
	if (place_of(ret) == LBRCS_SAVED_IN_REG)
		rule->ret = ret & LBRCS_SAVED_MASK;
	else if (sp_in_register || ret != (LBRCS_SAVED_BELOW_CFA | 1))
		return;

	/*@ LOOP(LBRCS_SAVED_REGS - n, n, rule->saved[0 .. LBRCS_SAVED_REGS - 1]) */
	for (n = 0; n < LBRCS_SAVED_REGS; n++)
		rule->saved[n] = cells[n];
	if (sp_in_register) {
		rule->kind = LBRCS_RULE_REG;
		rule->base = sp & LBRCS_SAVED_MASK;
		forget(rule->saved, LBRCS_SAVED_BELOW_CFA);
	} else if (sp == LBRCS_SAVED_UNCHANGED || sp == CELL_IS_CFA) {
		set_cfa(m, address, rule);
	}
}
