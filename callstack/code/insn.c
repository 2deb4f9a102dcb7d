// SPDX-License-Identifier: GPL-2.0
/*
 * An instruction is prefixes, an opcode, perhaps a ModRM operand, and perhaps an
 * immediate. The tables say which of the last two each opcode has (Intel SDM,
 * volume 2, appendix A). The kernel's own decoder is not exported to modules.
 *
 * What compilers do not emit is refused: 16-bit addresses, far branches, XOP and APX.
 */

#include <linux/kernel.h>

#include "insn.h"

/* The immediate has 1, 2 or 3 bytes, or one of these sizes. */
#define IMM_OPERAND	4	/* 2 or 4, by the operand size */
#define IMM_FULL	5	/* 2, 4 or 8, likewise */
#define IMM_ADDRESS	6
#define IMM_MASK	7
#define MODRM		0x008
#define IN_OPCODE	0x010	/* the opcode's low bits name the operand */
#define SETS_REG	0x020
#define SETS_RM		0x040
#define SETS_AX		0x080
#define SETS_SCRATCH	0x100	/* %rax, %rcx, %rdx, %rsi, %rdi or %r11 */
#define BYTES		0x200	/* without REX, registers 4 to 7 are %ah to %bh */
#define KIND_SHIFT	10
#define KIND(kind)	((kind) << KIND_SHIFT)

/* Further kinds, which the decoder resolves or refuses. */
enum { GROUP = INSN_STOP + 1, ESCAPE, INVALID, PREFIX, REX };

/* Short names for the tables. A 'B' is for bytes, and a '1' or 'Z' for the immediate. */
enum {
	NO = 0, I1 = 1, IZ = IMM_OPERAND,
	MM = MODRM, M1 = MM | I1,
	RG = MM | SETS_REG, RB = RG | BYTES, R1 = RG | I1, RZ = RG | IZ,
	RM = MM | SETS_RM, MB = RM | BYTES, W1 = RM | I1, WZ = RM | IZ, B1 = MB | I1,
	XG = RG | RM, XB = XG | BYTES,
	AX = SETS_AX, A1 = AX | I1, AZ = AX | IZ, AA = AX | IMM_ADDRESS,
	SC = SETS_SCRATCH, SM = SC | MM,
	OP = IN_OPCODE | SETS_RM, OX = OP | AX, O1 = OP | BYTES | I1, OF = OP | IMM_FULL,
	PU = KIND(INSN_PUSH), PR = PU | IN_OPCODE, PO = KIND(INSN_POP), PP = PO | OP,
	J1 = KIND(INSN_BRANCH) | I1, JZ = KIND(INSN_BRANCH) | IZ, LP = J1 | SC,
	ST = KIND(INSN_STOP), GR = KIND(GROUP), ES = KIND(ESCAPE), XX = KIND(INVALID),
	PF = KIND(PREFIX), RX = KIND(REX),
};

static const u16 one_byte[256] = {
	MB, RM, RB, RG, A1, AZ, XX, XX, MB, RM, RB, RG, A1, AZ, XX, ES,
	MB, RM, RB, RG, A1, AZ, XX, XX, MB, RM, RB, RG, A1, AZ, XX, XX,
	MB, RM, RB, RG, A1, AZ, PF, XX, MB, RM, RB, RG, A1, AZ, PF, XX,
	MB, RM, RB, RG, A1, AZ, PF, XX, MM, MM | KIND(INSN_COMPARE),
	MM, MM | KIND(INSN_COMPARE), I1, IZ, PF, XX,
	[0x40 ... 0x4f] = RX, [0x50 ... 0x57] = PR, [0x58 ... 0x5f] = PP,
	XX, XX, ES, RG, PF, PF, PF, PF, PU | IZ, RZ, PU | I1, R1, SC, SC, SC, SC,
	[0x70 ... 0x7f] = J1,
	GR | B1, GR | WZ, XX, GR | W1, MM, MM, XB, XG, MB, RM | KIND(INSN_STORE),
	RB, RG | KIND(INSN_LOAD), RM, RG | KIND(INSN_LEA), MM, GR | RM,
	GR | OX, OX, OX, OX, OX, OX, OX, OX, AX, SC, XX, NO, PU, PO, NO, AX,
	AA, AA, AA, AA, SC, SC, SC, SC, I1, IZ, SC, SC, SC, SC, SC, SC,
	[0xb0 ... 0xb7] = O1, [0xb8 ... 0xbf] = OF,
	B1, W1, KIND(INSN_RETURN) | 2, KIND(INSN_RETURN), ES, ES, B1, WZ,
	ST | 3, KIND(INSN_LEAVE), ST | 2, ST, ST, A1, XX, ST,
	MB, RM, MB, RM, XX, XX, XX, AX, MM, MM, MM, MM, MM, MM, MM, MM | AX,
	LP, LP, LP, J1, A1, A1, I1, I1, KIND(INSN_CALL) | IZ, KIND(INSN_JUMP) | IZ,
	XX, KIND(INSN_JUMP) | I1, AX, AX, NO, NO,
	PF, ST, PF, PF, KIND(INSN_HALT), NO, GR | MB, GR | RM, NO, NO, NO, NO, NO, NO, MB, GR | RM,
};

/* After 0x0f. Those that are not here are vector instructions with a ModRM operand. */
static u16 two_byte(u8 opcode)
{
	static const u16 unlike_most[256] = {
#define IS(flags) ((flags) ^ MM)
		[0x00] = IS(RM), IS(SM), IS(RG), IS(RG), IS(XX), IS(AX),
		[0x06 ... 0x0b] = IS(ST), IS(XX), [0x0e] = IS(NO), IS(M1),
		[0x1e] = IS(GR | MM), IS(KIND(INSN_NOP) | MM), [0x20 ... 0x27] = IS(XX),
		[0x2c ... 0x2d] = IS(RG), [0x30 ... 0x37] = IS(SC), [0x39 ... 0x3f] = IS(XX),
		[0x40 ... 0x50] = IS(RG), [0x70 ... 0x73] = IS(M1), [0x77] = IS(NO),
		[0x78 ... 0x7b] = IS(XX), [0x7e] = IS(GR | RM), [0x80 ... 0x8f] = IS(JZ),
		[0x90 ... 0x9f] = IS(MB), IS(ST), IS(ST), IS(GR | SC), IS(MM), IS(W1), IS(RM),
		[0xa8 ... 0xaa] = IS(ST), IS(RM), IS(W1), IS(RM), IS(MM), IS(RG),
		[0xb0] = IS(MB | AX), IS(RM | AX), IS(RG), IS(RM), [0xb4 ... 0xb8] = IS(RG),
		[0xb9] = IS(ST | MM), IS(W1), IS(RM), [0xbc ... 0xbf] = IS(RG),
		[0xc0] = IS(XB), IS(XG), IS(M1), IS(MM), IS(M1), IS(R1), IS(M1), IS(RM | SC),
		[0xc8 ... 0xcf] = IS(OP), [0xd7] = IS(RG), [0xff] = IS(ST | MM),
#undef IS
	};

	return unlike_most[opcode] ^ MM;
}

/* The opcode maps, as VEX and EVEX number them. */
enum { MAP_0F = 1, MAP_0F38, MAP_0F3A, MAP_HALF_FLOATS = 5, MAP_LAST };

#define REX_B		1
#define REX_X		2
#define REX_R		4
#define REX_W		8
#define REX_ANY		0x40
#define OPERAND_SIZE	0x100
#define ADDRESS_SIZE	0x200
#define SEGMENT		0x400
#define REPEAT		0x800

/* The decoder has come to offset @at of @text. @prefixes has the bits above. */
struct decoder {
	const u8 *text;
	unsigned long at;
	unsigned int prefixes;
	bool is32;
};

static __always_inline unsigned int legacy_prefix(u8 byte)
{
	if ((byte & 0xfe) == 0x64)
		return SEGMENT;
	return byte == 0x66 ? OPERAND_SIZE :
	       byte == 0x67 ? ADDRESS_SIZE : byte == 0xf3 ? REPEAT : 0;
}

/* All of 0x0f 0x38 and 0x0f 0x3a have a ModRM operand, and few write a general register. */
static __always_inline unsigned int three_byte(unsigned int map, u8 opcode)
{
	if (map == MAP_0F38)
		return opcode >= 0xf0 ? RG : MM;
	if (opcode >= 0x14 && opcode <= 0x17)
		return W1;
	return opcode == 0xf0 ? R1 : (opcode & 0xfc) == 0x60 ? M1 | SC : M1;
}

/* Reads the rest of a VEX or EVEX prefix, and the opcode. Returns that opcode's flags. */
static __always_inline unsigned int read_vex(struct decoder *d, struct lbrcs_insn *insn)
{
	const bool is_short = insn->opcode == 0xc5, is_evex = insn->opcode == 0x62;
	const u8 first = d->text[d->at], last = d->text[d->at + !is_short];
	const unsigned int map = is_short ? MAP_0F : first & (is_evex ? 7 : 0x1f);

	/* In 32-bit code these three are other instructions, if a memory operand follows. */
	if (d->is32 && first < 0xc0)
		return XX;
	if (!d->is32)
		d->prefixes |= (u8)~first >> 5 & (is_short ? REX_R : REX_R | REX_X | REX_B);
	d->at += is_short ? 1 : is_evex ? 3 : 2;
	insn->opcode = d->text[d->at++];

	if (likely(map == MAP_0F38 || map == MAP_0F3A)) {
		/* BLSI and its like have their destination in the prefix, and MULX has two. */
		if (unlikely(map == MAP_0F38 && (insn->opcode == 0xf3 || insn->opcode == 0xf6)))
			insn->writes = BIT((u8)~last >> 3 & (d->is32 ? 7 : 15));
		return map == MAP_0F38 && insn->opcode == 0xf3 ? MM : three_byte(map, insn->opcode);
	}
	if (map != MAP_0F && (map < MAP_HALF_FLOATS || map > MAP_LAST))
		return XX;
	switch (map == MAP_0F ? insn->opcode : 0) {
	case 0x2c: case 0x2d: case 0x50: case 0x93: case 0xd7:
		return RG;
	case 0x70 ... 0x73: case 0xc2: case 0xc4 ... 0xc6: case 0x77:
		return two_byte(insn->opcode);
	case 0x78: case 0x79:
		return last & 2 ? RG : MM;
	case 0x7e:
		return (last & 3) == 1 ? RM : MM;
	}
	return MM;
}

/* Reads the prefixes and the opcode, and returns its flags. */
static __always_inline unsigned int read_opcode(struct decoder *d, struct lbrcs_insn *insn)
{
	unsigned int flags;

	insn->opcode = d->text[d->at++];
	/* This is all the prefix that most instructions have. */
	if ((insn->opcode & 0xf0) == REX_ANY && !d->is32) {
		d->prefixes = insn->opcode;
		insn->opcode = d->text[d->at++];
	}
	/*@ loop invariant d->at <= LBRCS_MAX_INSN;
	 *  LOOP(LBRCS_MAX_INSN - d->at, flags, d->at, d->prefixes, insn->opcode)
	 */
	for (flags = one_byte[insn->opcode]; unlikely(flags >= PF);
	     flags = one_byte[insn->opcode]) {
		if (d->at >= LBRCS_MAX_INSN)
			return XX;
		/* In 32-bit code these are INC and DEC. REX counts only just before the opcode. */
		if (flags == RX && d->is32)
			return OP;
		d->prefixes &= ~0xff;
		d->prefixes |= flags == RX ? insn->opcode : legacy_prefix(insn->opcode);
		insn->opcode = d->text[d->at++];
	}
	if (likely(flags != ES))
		return flags;
	if (insn->opcode != 0x0f)
		return read_vex(d, insn);
	insn->opcode = d->text[d->at++];
	if ((insn->opcode & 0xfd) != 0x38)
		return two_byte(insn->opcode);
	flags = insn->opcode == 0x38 ? MAP_0F38 : MAP_0F3A;
	insn->opcode = d->text[d->at++];
	return three_byte(flags, insn->opcode);
}

/* Reads a signed number of @size bytes. Its value counts only if that is 1 or 4. */
static __always_inline s32 read_number(struct decoder *d, unsigned int size)
{
	const u8 *p = d->text + d->at;
	const s32 number = p[0] | p[1] << 8 | p[2] << 16 | (u32)p[3] << 24;

	d->at += size;
	return size == 1 ? (s8)number : number;
}

static __always_inline void read_operand(struct decoder *d, struct lbrcs_insn *insn)
{
	const u8 modrm = d->text[d->at++];
	unsigned int base = modrm & 7, high = (d->prefixes & REX_B) << 3;
	bool is_plain = !(d->prefixes & (SEGMENT | ADDRESS_SIZE));

	insn->reg = (modrm >> 3 & 7) | (d->prefixes & REX_R) << 1;
	if (modrm >= 0xc0) {
		insn->rm = base | high;
		return;
	}
	/* A SIB byte follows. Its index is none if that would be %rsp. */
	if (base == GPR_SP) {
		is_plain &= (d->text[d->at] >> 3 & 7) == GPR_SP && !(d->prefixes & REX_X);
		base = d->text[d->at++] & 7;
	}
	if (modrm >= 0x40) {
		insn->disp = read_number(d, modrm >= 0x80 ? 4 : 1);
	} else if (base == GPR_BP) {
		insn->disp = read_number(d, 4);
		base = GPR_FIXED;
		high = 0;
	}
	if (is_plain)
		insn->base = base | high;
}

/* The flags of an opcode that stands for several instructions, once its operand is known. */
static __always_inline unsigned int resolve_group(const struct decoder *d, struct lbrcs_insn *insn,
						  unsigned int flags)
{
	static const u16 group_ff[8] = {
		RM, RM, KIND(INSN_CALL_INDIRECT), XX, KIND(INSN_JUMP_INDIRECT), XX, PU, XX,
	};
	const unsigned int operation = insn->reg & 7;

	flags &= KIND(1) - 1;
	switch (insn->opcode) {
	case 0x80 ... 0x83:	/* 0 is ADD, 5 is SUB and 7 is CMP */
		if (operation == 7)
			return flags & ~SETS_RM;
		return insn->opcode != 0x80 && operation % 5 == 0 ? flags | KIND(INSN_ADD) : flags;
	case 0x8f:		/* any other is the prefix of XOP */
		return operation ? XX : flags | PO;
	case 0x90:
		return insn->rm == GPR_AX ? KIND(INSN_NOP) : flags;
	case 0xf6 ... 0xf7:	/* TEST twice, NOT and NEG, then MUL and DIV twice each */
		if (operation < 2)
			return insn->opcode == 0xf6 ? I1 : IZ;
		return operation < 4 ? flags : SC;
	case 0xff:
		return group_ff[operation];
	/* The rest come after 0x0f. */
	case 0x1e:
		return operation == 7 ? KIND(INSN_ENDBR) : flags;
	case 0x7e:		/* with the prefix, it moves between vector registers */
		return d->prefixes & REPEAT ? NO : flags;
	default:		/* CPUID */
		insn->writes = BIT(GPR_BX);
		return flags;
	}
}

static __always_inline unsigned int immediate_size(const struct decoder *d, unsigned int size)
{
	if (likely(size < IMM_OPERAND))
		return size;
	if (size == IMM_ADDRESS)
		return (d->is32 ? 4 : 8) >> !!(d->prefixes & ADDRESS_SIZE);
	if (d->prefixes & REX_W)
		return size == IMM_FULL ? 8 : 4;
	return d->prefixes & OPERAND_SIZE ? 2 : 4;
}

static __always_inline unsigned int registers_written(const struct decoder *d, unsigned int flags,
						      const struct lbrcs_insn *insn)
{
	const unsigned int mask = flags & BYTES && !(d->prefixes & REX_ANY) ? ~4 : ~0;
	unsigned int writes = flags & SETS_RM ? BIT(insn->rm & mask) : 0;

	if (flags & SETS_REG)
		writes |= BIT(insn->reg & mask);
	if (unlikely(flags & (SETS_AX | SETS_SCRATCH)))
		writes |= BIT(GPR_AX) | (flags & SETS_SCRATCH ? BIT(GPR_CX) | BIT(GPR_DX) |
					 BIT(GPR_SI) | BIT(GPR_DI) | BIT(11) : 0);
	return writes;
}

/**
 * lbrcs_insn_decode() - decode one instruction
 * @text: %LBRCS_INSN_BUFFER bytes, which may be anything
 * @is32: the code is 32-bit
 * @insn: the result
 *
 * Context: Any.
 * Return: false if the bytes are no instruction that the decoder knows.
 */
bool lbrcs_insn_decode(const u8 *text, bool is32, struct lbrcs_insn *insn)
{
	struct decoder d = { .text = text, .is32 = is32 };
	unsigned int flags, kind;

	*insn = (struct lbrcs_insn){ .rm = GPR_NONE, .base = GPR_NONE };
	flags = read_opcode(&d, insn);
	if (flags & MODRM) {
		if (unlikely(d.prefixes & ADDRESS_SIZE && is32))
			return false;
		read_operand(&d, insn);
	} else if (flags & IN_OPCODE) {
		insn->rm = (insn->opcode & 7) | (d.prefixes & REX_B) << 3;
	}
	if (flags >> KIND_SHIFT == GROUP)
		flags = resolve_group(&d, insn, flags);
	if (flags & IMM_MASK)
		insn->imm = read_number(&d, immediate_size(&d, flags & IMM_MASK));
	if (flags & (SETS_REG | SETS_RM | SETS_AX | SETS_SCRATCH))
		insn->writes |= registers_written(&d, flags, insn);

	kind = flags >> KIND_SHIFT;
	if (kind >= INSN_LOAD && !(d.prefixes & REX_W)) {
		if (kind <= INSN_COMPARE && (!is32 || d.prefixes & OPERAND_SIZE))
			kind = INSN_OTHER;
		else if (d.prefixes & OPERAND_SIZE)
			return false;
	}
	/* Assemblers pad 32-bit code with this. */
	if (kind == INSN_LEA && insn->base == insn->reg && !insn->disp)
		kind = INSN_NOP;
	if (kind == INSN_ADD && (insn->reg & 7))
		insn->imm = -(u32)insn->imm;
	insn->kind = kind;
	insn->length = d.at;
	return kind <= INSN_STOP && insn->length <= LBRCS_MAX_INSN;
}
