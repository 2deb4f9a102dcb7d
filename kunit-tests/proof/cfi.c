// SPDX-License-Identifier: GPL-2.0
/* The contracts of the look-up. All but that of lbrcs_cfi_find() serve only to divide the proof. */
#include "cfi_interfaces.h"

#include "cfi/cfi.c"
#include "cfi/cfi_entry.c"
#include "cfi/cfi_expr.c"
#include "cfi/cfi_program.c"

#define RUNS(m)		requires \valid(m) && CURSOR(m->fde.program); assigns RUN_STATE(m); \
			ensures \old(m->fde.program.at) <= m->fde.program.at <= m->fde.program.end
#define OF_CIE(fde)	fde->code_align, fde->data_align, fde->ret_column, fde->encoding, \
			fde->augmented, fde->initial
#define OF_FDE(fde)	OF_CIE(fde), fde->start, fde->size, fde->program
#define PIECE(part, c)	((part).data == c.data && (part).at <= (part).end <= c.end)

/*@ requires CURSOR(letters) && CURSOR(data) && \valid(fde); assigns fde->encoding; */
static bool read_augmentation(struct cfi_cursor letters, struct cfi_cursor data,
			      struct lbrcs_fde *fde);
/*@ CONSUMES(c); PART_OF(c); */
static struct cfi_cursor read_letters(struct cfi_cursor *c);
/*@ requires CURSOR(c) && \valid(fde); assigns OF_CIE(fde);
 *  ensures \result != 0 ==> PIECE(fde->initial, c);
 */
static bool read_cie(struct cfi_cursor c, struct lbrcs_fde *fde);
/*@ requires SECTION(section); PURE; */
static inline bool is_usual_cie(const struct lbrcs_cfi_section *section, u64 cie);
/*@ requires CURSOR(c) && \valid(fde); assigns OF_FDE(fde);
 *  ensures PIECE(fde->program, c) && PIECE(fde->initial, c);
 */
static inline bool read_usual_fde(struct cfi_cursor c, struct lbrcs_fde *fde);
/*@ requires SECTION(section) && WITHIN(c, section) && \valid(fde) && \separated(section, fde);
 *  assigns OF_FDE(fde);
 *  ensures \result != 0 ==> WITHIN(fde->program, section) && WITHIN(fde->initial, section);
 */
static bool read_any_fde(const struct lbrcs_cfi_section *section, u64 cie, struct cfi_cursor c,
			 struct lbrcs_fde *fde);

/*@ requires \valid(offset); CONSUMES(c); assigns *offset; */
static enum lbrcs_reg read_breg(struct cfi_cursor *c, bool is32, u64 *offset);
/*@ requires \valid(offset); CONSUMES(c); assigns *offset; */
static bool match_plt(struct cfi_cursor *c, u64 address, bool is32, u64 *offset);
/*@ requires \valid(rule); CONSUMES(c); assigns rule->index; */
static bool match_index(struct cfi_cursor *c, bool is32, struct lbrcs_rule *rule);

/*@ PURE; */
static u16 place_of(u16 cell);
/*@ requires \valid_read(fde); PURE; ensures \result < LBRCS_CFI_COLUMNS; */
static inline unsigned int column_of(const struct lbrcs_fde *fde, u64 number);
/*@ requires \valid_read(fde); PURE; */
static inline u16 at_offset(const struct lbrcs_fde *fde, u64 factored);
/*@ requires \valid(m) && column < LBRCS_CFI_COLUMNS; CONSUMES(&m->fde.program); */
static u16 read_cell(struct lbrcs_cfi_machine *m, u8 op, unsigned int column);
/*@ requires \valid(row); assigns row->offset, row->has_cfa; */
static inline void set_cfa_offset(struct lbrcs_cfi_row *row, u64 offset);
/*@ requires ARRAY(cells, LBRCS_SAVED_REGS); assigns cells[0 .. LBRCS_SAVED_REGS - 1]; */
static void forget(u16 *cells, u16 place);
/*@ RUNS(m); */
static void define_cfa(struct lbrcs_cfi_machine *m, u8 op);
/*@ RUNS(m); */
static void advance(struct lbrcs_cfi_machine *m, u8 op);
/*@ requires \valid(state); assigns *state; */
static bool copy_row(struct lbrcs_cfi_state *state, bool remember);
/*@ RUNS(m); */
static void run_other(struct lbrcs_cfi_machine *m, u8 op);
/*@ RUNS(m); */
static inline void run_one(struct lbrcs_cfi_machine *m, u8 op);
/*@ requires MACHINE(m); assigns m->state, m->work, m->fde.program;
 *  ensures CURSOR(m->fde.program);
 */
static bool run_cie(struct lbrcs_cfi_machine *m);
/*@ requires \valid(m) && \valid_read(row); assigns m->initial, m->state.now; */
static inline void set_initial(struct lbrcs_cfi_machine *m, const struct lbrcs_cfi_row *row);
/*@ requires MACHINE(m) && \valid(rule) && \separated(m, rule); assigns *rule; */
static void set_cfa(const struct lbrcs_cfi_machine *m, u64 address, struct lbrcs_rule *rule);

/*@ requires \valid_read(section) && COMPLETE(*section) && \valid(fde) && \separated(section, fde);
 *  assigns *fde; ensures \result != 0 ==> CURSOR(fde->program) && CURSOR(fde->initial);
 */
static inline bool find_fde(const struct lbrcs_cfi_section *section, u64 address,
			    struct lbrcs_fde *fde);
/*@ requires \valid_read(section) && COMPLETE(*section); PURE;
 *  ensures \result <= section->nr_checkpoints;
 */
static u32 count_checkpoints(const struct lbrcs_cfi_section *section, u32 at, u32 end, u64 wanted);
/*@ requires \valid_read(section) && COMPLETE(*section); RUNS(m); */
static void skip_to_checkpoint(const struct lbrcs_cfi_section *section, struct lbrcs_cfi_machine *m,
			       u64 wanted);
/*@ requires \valid_read(section) && COMPLETE(*section) && \valid(rule) && \valid(function);
 *  assigns *rule, *function;
 */
static inline unsigned int find_in(const struct lbrcs_cfi_section *section, u64 address,
				   struct lbrcs_rule *rule, u64 *function);
/*@ requires \valid_read(cfi) && COMPLETE(cfi->eh_frame) && COMPLETE(cfi->debug_frame);
 *  requires \valid(rule) && \valid(function); assigns *rule, *function;
 */
unsigned int lbrcs_cfi_find(const struct lbrcs_cfi *cfi, u64 address, struct lbrcs_rule *rule,
			    u64 *function);
