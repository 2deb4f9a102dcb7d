/* SPDX-License-Identifier: GPL-2.0 */
/* The contracts of cfi_cursor.h, and of the functions that the parser's files share. */
#include "cfi/cfi_expr.h"
#include "cfi/cfi_program.h"

#define CONSUMES(c)	requires \valid(c) && CURSOR(*(c)); assigns (c)->at, (c)->failed; \
			ensures \old((c)->at) <= (c)->at <= (c)->end
#define PART_OF(c)	ensures \result.data == c->data && \result.at <= \result.end <= c->end
#define SECTION(s)	(\valid_read(s) && INPUT((s)->data, (s)->size))
#define WITHIN(c, s)	((c).data == (s)->data && (c).at <= (c).end <= (s)->size)
#define MACHINE(m)	(\valid(m) && CURSOR((m)->fde.program) && CURSOR((m)->fde.initial))
#define RUN_STATE(m)	(m)->state, (m)->fde.program.at, (m)->fde.program.failed

/*@ requires 2 <= size && INPUT(p, size); PURE; */
static inline u64 cfi_load(const u8 *p, unsigned int size);
/*@ requires \valid(c); assigns c->data, c->at, c->end, c->failed;
 *  ensures c->data == data && c->at == at && c->end == end && c->failed == 0;
 */
static inline void cfi_point(struct cfi_cursor *c, const u8 *data, u32 at, u32 end);
/*@ requires \valid_read(c) && c->at <= c->end; PURE; ensures \result == c->end - c->at; */
static inline u32 cfi_left(const struct cfi_cursor *c);
/*@ CONSUMES(c); ensures \result == 0 && c->failed != 0; */
static inline u64 cfi_fail(struct cfi_cursor *c);
/*@ CONSUMES(c); ensures \old(c->at) < c->end ==> \old(c->at) < c->at; */
static inline u8 cfi_byte(struct cfi_cursor *c);
/*@ CONSUMES(c); */
static inline bool cfi_accept(struct cfi_cursor *c, u8 byte);
/*@ requires 2 <= size; CONSUMES(c); ensures c->failed == 0 ==> c->at == \old(c->at) + size;
 *  ensures \old(c->failed) != 0 ==> c->failed != 0;
 */
static inline u64 cfi_fixed(struct cfi_cursor *c, unsigned int size);
/*@ CONSUMES(c); */
static inline u64 cfi_leb(struct cfi_cursor *c, bool is_signed);
/*@ CONSUMES(c); */
static inline u64 cfi_uleb(struct cfi_cursor *c);
/*@ CONSUMES(c); */
static inline u64 cfi_sleb(struct cfi_cursor *c);
/*@ CONSUMES(c); ensures c->failed == 0 ==> c->at == \old(c->at) + size; */
static inline void cfi_skip(struct cfi_cursor *c, u64 size);
/*@ CONSUMES(c); PART_OF(c); */
static inline struct cfi_cursor cfi_take(struct cfi_cursor *c, u64 size);
/*@ CONSUMES(c); PART_OF(c); */
static inline struct cfi_cursor cfi_block(struct cfi_cursor *c);
/*@ PURE; */
static inline bool cfi_fits_s32(u64 value);

/*@ PURE; ensures -1 <= \result < LBRCS_SAVED_REGS; */
static inline int lbrcs_saved_index(enum lbrcs_reg reg, bool is32);
/*@ PURE; */
static inline u16 lbrcs_saved_at(u16 place, u64 bytes, bool is32);
/*@ requires \valid_read(rule); PURE; */
static inline bool lbrcs_rule_is_entry(const struct lbrcs_rule *rule, unsigned int word);

/*@ PURE; */
static inline enum lbrcs_reg cfi_register(u64 number, bool is32);
/*@ PURE; */
static inline unsigned int cfi_word_shift(bool is32);
/*@ requires CURSOR(c) && \valid(rule); assigns *rule; */
void lbrcs_cfi_cfa_expression(struct cfi_cursor c, u64 address, bool is32, struct lbrcs_rule *rule);
/*@ requires CURSOR(c); PURE; */
u16 lbrcs_cfi_saved_expression(struct cfi_cursor c, bool is32);

/*@ CONSUMES(c); */
u64 lbrcs_cfi_pointer(struct cfi_cursor *c, u8 encoding, u64 place, bool is32);
/*@ requires SECTION(section) && \valid(body) && \valid(cie) && \separated(section, body, cie);
 *  assigns *body, *cie; ensures WITHIN(*body, section);
 *  ensures \result != LBRCS_ENTRY_DAMAGED ==> offset < body->end;
 */
static inline enum lbrcs_entry_kind lbrcs_cfi_entry(const struct lbrcs_cfi_section *section,
						    u64 offset, struct cfi_cursor *body, u64 *cie);
/*@ requires SECTION(section) && \valid(fde) && \separated(section, fde); assigns *fde;
 *  ensures \result != 0 ==> WITHIN(fde->program, section) && WITHIN(fde->initial, section);
 */
bool lbrcs_cfi_fde(const struct lbrcs_cfi_section *section, u32 offset, struct lbrcs_fde *fde);

/*@ requires MACHINE(m); assigns m->state, m->initial, m->work, m->fde.program;
 *  ensures CURSOR(m->fde.program);
 */
bool lbrcs_cfi_begin(struct lbrcs_cfi_machine *m);
/*@ requires \valid(m) && CURSOR(m->fde.program); assigns RUN_STATE(m), m->work;
 *  ensures m->fde.program.at <= m->fde.program.end;
 */
bool lbrcs_cfi_run(struct lbrcs_cfi_machine *m, u64 wanted);
/*@ requires MACHINE(m) && \valid(rule) && \separated(m, rule); assigns *rule; */
void lbrcs_cfi_make_rule(const struct lbrcs_cfi_machine *m, u64 address, struct lbrcs_rule *rule);

/* What lbrcs_elf_read() leaves, and lbrcs_cfi_find() takes. */
#define COMPLETE(s)	(INPUT((s).data, (s).size) && INPUT((s).index, (s).nr) && \
			 INPUT((s).checkpoints, (s).nr_checkpoints))
