// SPDX-License-Identifier: GPL-2.0
/*
 * CFI describes a table with a row for each address and a column for each
 * register. Its instructions each change a cell or move on to a later address.
 * None jumps, so the work is bounded by the number of bytes.
 */
#include <linux/kernel.h>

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

/*
 * In CPU instructions: a byte for run_usual(); else an instruction, each of its
 * bytes, and its expression. No instruction has more bytes that are decoded.
 */
#define COST_USUAL_BYTE	10U
#define COST_STEP	125
#define COST_STEP_BYTE	16
#define COST_EXPRESSION	50
#define MAX_DECODED	56

/* How deep DW_CFA_remember_state may nest. Compilers use one level. */
#define MAX_REMEMBERED	4

/* The work between two checkpoints, and how many CFI instructions one may be put off by. */
#define CHECKPOINT_WORK		12000
#define CHECKPOINT_SLACK	32

enum { COLUMN_SP = LBRCS_SAVED_REGS, COLUMN_RET, COLUMN_IGNORED };

/* A cell holds an LBRCS_SAVED_*, or one of these two. An undefined return address marks a root. */
#define CELL_UNDEFINED	(LBRCS_SAVED_UNKNOWN | 1)
/* The caller's stack pointer is stated to be the CFA, as it is by default. */
#define CELL_IS_CFA	(LBRCS_SAVED_UNKNOWN | 2)

/**
 * struct machine - the state of one run
 * @section: where the instructions are
 * @fde: whose they are
 * @address: the address whose row is wanted
 * @location: the address that the instructions have come to
 * @budget: the work that is left
 * @stopped_at: the next instruction, once @budget has run out
 * @depth: how many of @remembered are in use
 * @is32: the file is 32-bit
 * @usual: the CIE has the usual factors and return column
 * @in_cie: the CIE's instructions are running, so @initial is not set yet
 * @now: the rules at @location
 * @initial: the cells as the CIE left them
 * @remembered: the stack of DW_CFA_remember_state
 */
struct machine {
	const struct lbrcs_cfi_section *section;
	const struct lbrcs_fde *fde;
	u64 address;
	u64 location;
	int budget;
	const u8 *stopped_at;
	unsigned int depth;
	bool is32;
	bool usual;
	bool in_cie;
	struct lbrcs_cfi_rules now;
	u16 initial[LBRCS_CFI_COLUMNS];
	struct lbrcs_cfi_rules remembered[MAX_REMEMBERED];
};

static u16 place_of(u16 cell)
{
	return cell & ~LBRCS_SAVED_MASK;
}

static __always_inline unsigned int column_of(const struct machine *m, u64 number)
{
	enum lbrcs_reg reg = cfi_register(number, m->is32);
	int index = lbrcs_saved_index(reg, m->is32);

	if (number == m->fde->ret_column)
		return COLUMN_RET;
	if (index >= 0)
		return index;
	return reg == LBRCS_SP ? COLUMN_SP : COLUMN_IGNORED;
}

static __always_inline u16 at_offset(const struct machine *m, u64 factored)
{
	return lbrcs_saved_at(LBRCS_SAVED_BELOW_CFA, -(factored * m->fde->data_align), m->is32);
}

static __always_inline u16 restored(const struct machine *m, struct cfi_cursor *c,
				    unsigned int column)
{
	return m->in_cie ? cfi_fail(c) : m->initial[column];
}

/* An instruction that names a register and gives it a new rule. */
static __always_inline void set_cell(struct machine *m, struct cfi_cursor *c, u8 op)
{
	unsigned int column = column_of(m, cfi_uleb(c));
	u16 cell = LBRCS_SAVED_UNKNOWN;
	enum lbrcs_reg reg;

	switch (op) {
	case DW_CFA_OFFSET_EXTENDED:
	case DW_CFA_OFFSET_EXTENDED_SF:
		cell = at_offset(m, cfi_leb(c, op == DW_CFA_OFFSET_EXTENDED_SF));
		break;
	case DW_CFA_RESTORE_EXTENDED:
		cell = restored(m, c, column);
		break;
	case DW_CFA_UNDEFINED:
		cell = CELL_UNDEFINED;
		break;
	case DW_CFA_SAME_VALUE:
		if (column != COLUMN_SP)
			cell = LBRCS_SAVED_UNCHANGED;
		break;
	case DW_CFA_REGISTER:
		reg = cfi_register(cfi_uleb(c), m->is32);
		if (reg != LBRCS_NO_REG)
			cell = LBRCS_SAVED_IN_REG | reg;
		break;
	case DW_CFA_EXPRESSION:
		m->budget -= COST_EXPRESSION;
		cell = lbrcs_cfi_saved_expression(cfi_block(c), m->is32);
		break;
	case DW_CFA_VAL_OFFSET:
	case DW_CFA_VAL_OFFSET_SF:
		if (!cfi_uleb(c))
			cell = CELL_IS_CFA;
		break;
	case DW_CFA_VAL_EXPRESSION:
		cfi_block(c);
		break;
	}
	m->now.cells[column] = column < LBRCS_SAVED_REGS && cell > LBRCS_SAVED_UNKNOWN ?
			       LBRCS_SAVED_UNKNOWN : cell;
}

static void set_cfa_register(struct machine *m, u64 number)
{
	m->now.cfa.base = cfi_register(number, m->is32);
	/* DWARF allows half of a CFA to be changed only if it is "register + offset". */
	if (m->now.cfa_is_expression)
		m->now.cfa.kind = LBRCS_RULE_NONE;
}

static void set_cfa_offset(struct machine *m, u64 offset)
{
	m->now.cfa.offset = offset;
	m->now.cfa.kind = cfi_fits_s32(offset) && !m->now.cfa_is_expression ? LBRCS_RULE_REG :
									      LBRCS_RULE_NONE;
}

/*
 * In the epilogue of a realigned frame, 64-bit GCC goes back to a plain CFA and
 * then pops %rbp, but leaves the rules that are relative to %rbp in force. They
 * would give the registers of the caller's caller.
 */
static void leave_expression(struct machine *m)
{
	unsigned int i;

	m->now.cfa_is_expression = false;
	for (i = 0; i < LBRCS_SAVED_REGS && !m->is32; i++)
		if (place_of(m->now.cells[i]) == LBRCS_SAVED_BELOW_BP)
			m->now.cells[i] = LBRCS_SAVED_UNKNOWN;
}

/* Any instruction that has a whole byte for its opcode. */
static __always_inline void step(struct machine *m, struct cfi_cursor *c, u8 op)
{
	const struct lbrcs_fde *fde = m->fde;
	struct cfi_cursor copy;

	switch (op) {
	case DW_CFA_NOP:
		break;
	case DW_CFA_GNU_ARGS_SIZE:
		cfi_uleb(c);
		break;
	case DW_CFA_SET_LOC:
		/* If @c itself were passed on, it could not stay in registers. */
		copy = *c;
		m->location = lbrcs_cfi_pointer(&copy, fde->encoding, cfi_place(m->section, c),
						m->is32);
		*c = copy;
		break;
	case DW_CFA_ADVANCE_LOC1:
		m->location += cfi_byte(c) * fde->code_align;
		break;
	case DW_CFA_ADVANCE_LOC2:
		m->location += cfi_fixed(c, 2) * fde->code_align;
		break;
	case DW_CFA_ADVANCE_LOC4:
		m->location += cfi_fixed(c, 4) * fde->code_align;
		break;
	case DW_CFA_REMEMBER_STATE:
		if (m->depth < MAX_REMEMBERED)
			m->remembered[m->depth++] = m->now;
		else
			cfi_fail(c);
		break;
	case DW_CFA_RESTORE_STATE:
		if (m->depth)
			m->now = m->remembered[--m->depth];
		else
			cfi_fail(c);
		break;
	case DW_CFA_DEF_CFA:
	case DW_CFA_DEF_CFA_SF:
		if (m->now.cfa_is_expression)
			leave_expression(m);
		set_cfa_register(m, cfi_uleb(c));
		set_cfa_offset(m, op == DW_CFA_DEF_CFA ? cfi_uleb(c) :
							 cfi_sleb(c) * fde->data_align);
		break;
	case DW_CFA_DEF_CFA_REGISTER:
		set_cfa_register(m, cfi_uleb(c));
		break;
	case DW_CFA_DEF_CFA_OFFSET:
		set_cfa_offset(m, cfi_uleb(c));
		break;
	case DW_CFA_DEF_CFA_OFFSET_SF:
		set_cfa_offset(m, cfi_sleb(c) * fde->data_align);
		break;
	case DW_CFA_DEF_CFA_EXPRESSION:
		m->budget -= COST_EXPRESSION;
		m->now.cfa_is_expression = true;
		lbrcs_cfi_cfa_expression(cfi_block(c), m->address, m->is32, &m->now.cfa);
		break;
	case DW_CFA_OFFSET_EXTENDED ... DW_CFA_REGISTER:
	case DW_CFA_EXPRESSION:
	case DW_CFA_OFFSET_EXTENDED_SF:
	case DW_CFA_VAL_OFFSET ... DW_CFA_VAL_EXPRESSION:
		set_cell(m, c, op);
		break;
	default:
		cfi_fail(c);
	}
}

/* The rules after the usual CIE. */
static const struct lbrcs_cfi_rules at_entry = {
	.cfa = { .kind = LBRCS_RULE_REG, .base = LBRCS_SP, .offset = 8 },
	.cells[COLUMN_RET] = LBRCS_SAVED_BELOW_CFA | 1,
};

/* column_of() for the first registers of a usual CIE, in a 64-bit and in a 32-bit file. */
#define NO	COLUMN_IGNORED
static const u8 usual_columns[2][16] = {
	{ NO, NO, NO, 1, NO, NO, 0, COLUMN_SP, NO, NO, NO, NO, 2, 3, 4, 5 },
	{ NO, NO, NO, 1, COLUMN_SP, 0, 2, 3, COLUMN_RET, NO, NO, NO, NO, NO, NO, NO },
};

#undef NO

static __always_inline bool has_plain_cfa(const struct lbrcs_cfi_rules *rules)
{
	return rules->cfa.kind == LBRCS_RULE_REG && !rules->cfa_is_expression;
}

/* Runs @op if it remembers or restores a state with a plain CFA. */
static __always_inline bool copy_state(struct machine *m, unsigned int op)
{
	if (op == DW_CFA_REMEMBER_STATE && m->depth < MAX_REMEMBERED)
		m->remembered[m->depth++] = m->now;
	else if (op == DW_CFA_RESTORE_STATE && m->depth &&
		 has_plain_cfa(&m->remembered[m->depth - 1]))
		m->now = m->remembered[--m->depth];
	else
		return false;
	return true;
}

/* A copy of the state is charged as so many more bytes. An entry's header is longer. */
#define COPY_BYTES	4
/* What one round of run_usual() may read: an advance, and an instruction of three bytes. */
#define USUAL_ROUND	4

/*
 * Nearly all of real CFI is a short advance, a new offset of the CFA, a register
 * that is saved near it, or the remember_state and restore_state around an epilogue.
 * This runs those quickly while the CFA is plain, and stops at anything else.
 */
static __always_inline void run_usual(struct machine *m, struct cfi_cursor *c)
{
	const size_t affordable = min_t(size_t, cfi_left(c), m->budget / COST_USUAL_BYTE);
	const u8 *columns = usual_columns[m->is32], *op = c->at, *last;
	u64 ahead = m->address - m->location;

	if (affordable < USUAL_ROUND)
		return;
	last = op + affordable - USUAL_ROUND;
	do {
		unsigned int code = op[0];

		if (code - DW_CFA_ADVANCE_LOC <= OPERAND_MASK) {
			op++;
			if (__builtin_sub_overflow(ahead, code - DW_CFA_ADVANCE_LOC, &ahead))
				break;
			code = op[0];
		}
		if (code == DW_CFA_DEF_CFA_OFFSET && likely(op[1] < 0x80)) {
			m->now.cfa.offset = op[1];
		} else if ((code & ~15) == DW_CFA_OFFSET && op[1] < 0x80) {
			m->now.cells[columns[code & 15]] = LBRCS_SAVED_BELOW_CFA | op[1];
		} else if (code == DW_CFA_ADVANCE_LOC1) {
			if (__builtin_sub_overflow(ahead, op[1], &ahead))
				break;
		} else if (copy_state(m, code)) {
			m->budget -= COPY_BYTES * COST_USUAL_BYTE;
			last -= COPY_BYTES;
			op--;
		} else if (code == DW_CFA_ADVANCE_LOC2) {
			if (__builtin_sub_overflow(ahead, op[1] | op[2] << 8, &ahead))
				break;
			op++;
		} else if (code == DW_CFA_DEF_CFA_OFFSET && op[2] < 0x80) {
			m->now.cfa.offset = (op[1] & 0x7f) | op[2] << 7;
			op++;
		} else {
			break;
		}
		op += 2;
	} while (op <= last);
	m->location = m->address - ahead;
	m->budget -= (op - c->at) * COST_USUAL_BYTE;
	c->at = op;
}

static __always_inline void run_one(struct machine *m, struct cfi_cursor *c)
{
	const u8 *start = c->at, op = cfi_byte(c), operand = op & OPERAND_MASK;
	unsigned int column;

	if (op < DW_CFA_ADVANCE_LOC) {
		step(m, c, op);
	} else if (op < DW_CFA_OFFSET) {
		m->location += operand * m->fde->code_align;
	} else {
		column = column_of(m, operand);
		m->now.cells[column] = op < DW_CFA_RESTORE ? at_offset(m, cfi_uleb(c)) :
							     restored(m, c, column);
	}
	m->budget -= COST_STEP + min_t(size_t, c->at - start, MAX_DECODED) * COST_STEP_BYTE;
}

/* Returns false if @program is damaged, or if the budget ends before the row is complete. */
static bool run(struct machine *m, const struct cfi_cursor *program)
{
	struct cfi_cursor c = *program;

	while (cfi_left(&c) && m->location <= m->address) {
		if (m->budget <= 0) {
			m->stopped_at = c.at;
			return false;
		}
		if (m->usual && has_plain_cfa(&m->now)) {
			run_usual(m, &c);
			if (!cfi_left(&c) || m->location > m->address)
				break;
		}
		run_one(m, &c);
	}
	return !c.failed;
}

/* Leaves @row alone if it cannot hold @rules. */
static void make_row(const struct lbrcs_cfi_rules *rules, struct lbrcs_rule *row)
{
	u16 ret = rules->cells[COLUMN_RET], sp = rules->cells[COLUMN_SP];
	/* In longjmp() the CFA is the jmp_buf, and a register has the caller's stack pointer. */
	bool sp_in_register = place_of(sp) == LBRCS_SAVED_IN_REG;
	bool ret_in_register = place_of(ret) == LBRCS_SAVED_IN_REG;
	unsigned int i;

	if (ret == CELL_UNDEFINED) {
		row->kind = LBRCS_RULE_ROOT;
		return;
	}
	if (!ret_in_register && (sp_in_register || ret != (LBRCS_SAVED_BELOW_CFA | 1)))
		return;

	if (sp_in_register) {
		row->kind = LBRCS_RULE_REG;
		row->base = sp & LBRCS_SAVED_MASK;
	} else {
		if ((sp != LBRCS_SAVED_UNCHANGED && sp != CELL_IS_CFA) ||
		    rules->cfa.kind == LBRCS_RULE_NONE || rules->cfa.base == LBRCS_NO_REG)
			return;
		row->kind = rules->cfa.kind;
		row->base = rules->cfa.base;
		row->offset = rules->cfa.offset;
		if (row->kind == LBRCS_RULE_DEREF) {
			row->index = rules->cfa.index;
			row->addend = rules->cfa.addend;
		}
	}
	if (ret_in_register)
		row->ret = ret & LBRCS_SAVED_MASK;

	memcpy(row->saved, rules->cells, sizeof(row->saved));
	for (i = 0; sp_in_register && i < LBRCS_SAVED_REGS; i++) {
		if (place_of(row->saved[i]) == LBRCS_SAVED_BELOW_CFA)
			row->saved[i] = LBRCS_SAVED_UNKNOWN;
	}
}

/* Sets @m up to run @program, which is the FDE's from its start or @from a checkpoint. */
static __always_inline bool begin(struct machine *m, const struct lbrcs_cfi_section *section,
				  const struct lbrcs_fde *fde, bool is32,
				  const struct lbrcs_cfi_checkpoint *from,
				  struct cfi_cursor *program)
{
	/* An initializer would clear all of m->remembered, for each look-up. */
	m->section = section;
	m->fde = fde;
	m->location = fde->start;
	m->depth = 0;
	m->is32 = is32;
	m->usual = fde->code_align == 1 && fde->data_align == (is32 ? -4ULL : -8ULL) &&
		   fde->ret_column == (is32 ? 8 : 16);

	if (likely(fde->usual_cie)) {
		m->now = at_entry;
	} else {
		m->now = (struct lbrcs_cfi_rules){ .cfa.base = LBRCS_NO_REG };
		m->in_cie = true;
		if (!run(m, &fde->initial))
			return false;
	}
	m->in_cie = false;
	memcpy(m->initial, m->now.cells, sizeof(m->initial));

	*program = fde->program;
	if (unlikely(from)) {
		m->location = from->location;
		m->depth = 0;
		m->now = from->rules;
		cfi_take(program, from->offset);
	}
	return true;
}

/**
 * lbrcs_cfi_run() - compute one row of an FDE
 * @section: the section that holds the FDE
 * @fde: the FDE
 * @is32: the file is 32-bit
 * @from: one of its checkpoints that is not beyond @address, or NULL
 * @address: an address that the FDE covers
 * @budget: how many CPU instructions it may take
 * @row: an empty row, which is filled in if the rule is understood
 *
 * Return: how many it took, by estimate.
 */
int lbrcs_cfi_run(const struct lbrcs_cfi_section *section, const struct lbrcs_fde *fde, bool is32,
		  const struct lbrcs_cfi_checkpoint *from, u64 address, int budget,
		  struct lbrcs_rule *row)
{
	struct cfi_cursor program;
	struct machine m;

	m.address = address;
	m.budget = budget;
	if (begin(&m, section, fde, is32, from, &program) && run(&m, &program))
		make_row(&m.now, row);
	return budget - m.budget;
}

/**
 * lbrcs_cfi_next_checkpoint() - run a piece of a long FDE
 * @section: the section that holds the FDE
 * @fde: the FDE
 * @is32: the file is 32-bit
 * @from: its last checkpoint, or NULL
 * @next: set to the one after, but for its @entry
 *
 * A checkpoint holds no remembered state, and no expression, whose meaning may
 * depend on the address that is looked up.
 *
 * Return: false if there is none.
 */
bool lbrcs_cfi_next_checkpoint(const struct lbrcs_cfi_section *section, const struct lbrcs_fde *fde,
			       bool is32, const struct lbrcs_cfi_checkpoint *from,
			       struct lbrcs_cfi_checkpoint *next)
{
	struct machine m = { .address = fde->start + fde->size, .budget = CHECKPOINT_WORK };
	struct cfi_cursor program;
	unsigned int n;

	if (!begin(&m, section, fde, is32, from, &program))
		return false;
	for (n = 0; n < CHECKPOINT_SLACK; n++, m.budget = 1) {
		m.stopped_at = NULL;
		if (run(&m, &program) || !m.stopped_at)
			return false;
		program.at = m.stopped_at;
		if (!m.depth && has_plain_cfa(&m.now)) {
			next->location = m.location;
			next->offset = program.at - fde->program.at;
			next->rules = m.now;
			return true;
		}
	}
	return false;
}
