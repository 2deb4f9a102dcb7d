// SPDX-License-Identifier: GPL-2.0
/* The contracts of the decoder. Each part says how many bytes it may take. */
#include "code/insn.c"

#define DECODER(most)	requires \valid(d) && INPUT(d->text, LBRCS_INSN_BUFFER) && d->at <= (most)
#define TAKES(bytes)	assigns d->at; ensures d->at <= \old(d->at) + (bytes)

/*@ PURE; */
static u16 two_byte(u8 opcode);
/*@ PURE; */
static inline unsigned int legacy_prefix(u8 byte);
/*@ PURE; */
static inline unsigned int three_byte(unsigned int map, u8 opcode);
/*@ DECODER(15); requires \valid(insn); TAKES(4); assigns d->prefixes, *insn; */
static inline unsigned int read_vex(struct decoder *d, struct lbrcs_insn *insn);
/*@ DECODER(0); requires \valid(insn); TAKES(19); assigns d->prefixes, *insn; */
static inline unsigned int read_opcode(struct decoder *d, struct lbrcs_insn *insn);
/*@ DECODER(28); TAKES(size); */
static inline s32 read_number(struct decoder *d, unsigned int size);
/*@ DECODER(19); requires \valid(insn); TAKES(6); assigns *insn; */
static inline void read_operand(struct decoder *d, struct lbrcs_insn *insn);
/*@ requires \valid_read(d) && \valid(insn); assigns *insn; */
static inline unsigned int resolve_group(const struct decoder *d, struct lbrcs_insn *insn,
					 unsigned int flags);
/*@ requires \valid_read(d); PURE; */
static inline unsigned int immediate_size(const struct decoder *d, unsigned int size);
/*@ requires \valid_read(d) && \valid_read(insn); PURE; */
static inline unsigned int registers_written(const struct decoder *d, unsigned int flags,
					     const struct lbrcs_insn *insn);
/*@ requires INPUT(text, LBRCS_INSN_BUFFER) && \valid(insn); assigns *insn; */
bool lbrcs_insn_decode(const u8 *text, bool is32, struct lbrcs_insn *insn);
