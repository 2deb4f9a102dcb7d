// SPDX-License-Identifier: GPL-2.0
/* Last branch records, model-specific ("legacy") and architectural. */
#include "pmu.h"

/* Where the Core 2 and the early Atoms have their entries. No modelled part has any there. */
#define OLD_FROM0		0x40
#define OLD_TO0			0x60
#define OLD_DEPTH		8
#define LBR_SELECT		0x1c8
#define LBR_TOS			0x1c9
#define IA32_DEBUGCTL		0x1d9
#define LBR_FROM0		0x680
#define LBR_TO0			0x6c0
#define LBR_INFO0		0xdc0
#define IA32_LBR_INFO0		0x1200
#define IA32_LBR_CTL		0x14ce
#define IA32_LBR_DEPTH		0x14cf
#define IA32_LBR_FROM0		0x1500
#define IA32_LBR_TO0		0x1600
/* The addresses from each base that belong to entries, whether those exist or not. */
#define BANK_SIZE		64

#define DEBUGCTL_BITS		(DEBUGCTL_LBR | DEBUGCTL_BTF | MAKE_64BIT_MASK(6, 9))

/* In LBR_SELECT a set bit suppresses; in IA32_LBR_CTL it enables. */
#define SELECT_RING(ring)	BIT_ULL(ring)
#define SELECT_FILTERS		MAKE_64BIT_MASK(0, 9)
#define SELECT_CALL_STACK	BIT_ULL(9)
#define CTL_ENABLE		BIT_ULL(0)
#define CTL_RING(ring)		BIT_ULL(1 + (ring))
#define CTL_CALL_STACK		BIT_ULL(3)
#define CTL_BITS		(MAKE_64BIT_MASK(0, 4) | MAKE_64BIT_MASK(16, 7))

#define MISPREDICTED		BIT_ULL(63)
#define INFO_TSX		MAKE_64BIT_MASK(61, 2)
#define INFO_CYCLES_VALID	BIT_ULL(60)
#define INFO_TYPE_SHIFT		56
#define INFO_TYPE		MAKE_64BIT_MASK(INFO_TYPE_SHIFT, 4)
#define INFO_TYPE_OTHER		8
#define INFO_CYCLES		0xffff
#define ADDRESS_BITS		48

/* One in so many branches is marked as mispredicted. */
#define MISPREDICT_ONE_IN	4

static const struct {
	uint8_t select, ctl;
} filter_bit[] = {
	[PMU_JCC]		= { 2, 16 },
	[PMU_CALL]		= { 3, 19 },
	[PMU_INDIRECT_CALL]	= { 4, 20 },
	[PMU_RETURN]		= { 5, 21 },
	[PMU_INDIRECT_JUMP]	= { 6, 18 },
	[PMU_JUMP]		= { 7, 17 },
	[PMU_FAR]		= { 8, 22 },
};

static bool is_arch(const struct pmu *pmu)
{
	return pmu->part->lbr_format == LBR_ARCH;
}

static bool has_legacy_info(const struct pmu *pmu)
{
	return pmu->part->lbr_format == LBR_INFO || pmu->part->lbr_format == LBR_INFO_NO_TSX;
}

static void decode_filter(struct pmu *pmu)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	lbr->kinds = 0;
	for (size_t kind = 0; kind < ARRAY_SIZE(filter_bit); kind++) {
		if (is_arch(pmu) ? lbr->ctl & BIT_ULL(filter_bit[kind].ctl) :
				   !(lbr->select & BIT_ULL(filter_bit[kind].select)))
			lbr->kinds |= BIT(kind);
	}
}

void lbr_clear(struct pmu *pmu)
{
	memset(pmu->lbr.entry, 0, sizeof(pmu->lbr.entry));
	pmu->lbr.tos = 0;
}

void lbr_reset(struct pmu *pmu)
{
	memset(&pmu->lbr, 0, sizeof(pmu->lbr));
	pmu->lbr.depth = pmu->part->lbr_depth;
	if (pmu_options.boots_recording && !is_arch(pmu))
		pmu->lbr.debugctl = DEBUGCTL_LBR;
	decode_filter(pmu);
}

/* KVM lends a legacy LBR at the first access, and takes it back after a slice without use. */
void lbr_end_slice(struct pmu *pmu)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	if (pmu_options.host_resets && !is_arch(pmu) && !lbr->accessed &&
	    !(lbr->debugctl & DEBUGCTL_LBR)) {
		lbr_clear(pmu);
		lbr->select = 0;
		decode_filter(pmu);
	}
	lbr->accessed = false;
}

/* Age 0 is the newest entry. Every depth is a power of two. */
struct lbr_entry *lbr_by_age(struct pmu *pmu, unsigned int age)
{
	return &pmu->lbr.entry[(pmu->lbr.tos - age) & (pmu->lbr.depth - 1)];
}

bool lbr_call_stack_mode(const struct pmu *pmu)
{
	return pmu->lbr.ctl & CTL_CALL_STACK || pmu->lbr.select & SELECT_CALL_STACK;
}

/* The kinds of branch that are recorded now if they end in @ring. */
unsigned int lbr_wanted(const struct pmu *pmu, enum pmu_ring ring)
{
	const struct pmu_lbr *lbr = &pmu->lbr;

	if (pmu_options.lbr != LBR_PRESENT || pmu->counters.status & STATUS_LBR_FROZEN)
		return 0;
	if (pmu_options.defect == DEFECT_NO_PUSH)
		return 0;
	if (pmu_options.defect == DEFECT_NO_FILTER)
		return lbr->ctl & CTL_ENABLE || lbr->debugctl & DEBUGCTL_LBR ? lbr->kinds : 0;
	if (is_arch(pmu))
		return lbr->ctl & CTL_ENABLE && lbr->ctl & CTL_RING(ring) ? lbr->kinds : 0;
	return lbr->debugctl & DEBUGCTL_LBR && !(lbr->select & SELECT_RING(ring)) ? lbr->kinds : 0;
}

static struct lbr_entry encode(struct pmu *pmu, enum pmu_branch kind, uint64_t from, uint64_t to)
{
	uint64_t flag = pmu_random(&pmu->predictor_random, MISPREDICT_ONE_IN) ? 0 : MISPREDICTED;
	uint64_t type = kind == PMU_FAR ? INFO_TYPE_OTHER : kind;
	uint64_t now = pmu_now(pmu);
	uint64_t cycles = MIN(now - pmu->lbr.last_record_time, INFO_CYCLES);
	struct lbr_entry entry = { .from = from, .to = to };

	pmu->lbr.last_record_time = now;
	switch (pmu->part->lbr_format) {
	case LBR_FLAGS:
		entry.from = extract64(from, 0, 63) | flag;
		break;
	case LBR_FLAGS_TSX:
		entry.from = extract64(from, 0, 61) | flag;
		break;
	case LBR_TIME:
		entry.from = extract64(from, 0, 63) | flag;
		entry.to = deposit64(to, ADDRESS_BITS, 16, cycles);
		break;
	case LBR_INFO:
	case LBR_INFO_NO_TSX:
		entry.info = flag | cycles;
		break;
	case LBR_ARCH:
		entry.info = flag | INFO_CYCLES_VALID | type << INFO_TYPE_SHIFT | cycles;
		break;
	}
	return entry;
}

/* A branch that began in ring @source has retired. */
void lbr_record(struct pmu *pmu, enum pmu_branch kind, uint64_t from, uint64_t to,
		enum pmu_ring source)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	if (!(lbr_wanted(pmu, pmu->ring) & BIT(kind)))
		return;

	if (kind == PMU_RETURN && lbr_call_stack_mode(pmu) && pmu_options.defect != DEFECT_NO_POP) {
		if (pmu_options.defect != DEFECT_NO_CLEAR)
			memset(&lbr->entry[lbr->tos], 0, sizeof(lbr->entry[0]));
		lbr->tos = (lbr->tos - 1) & (lbr->depth - 1);
		return;
	}
	if (is_arch(pmu) && !(lbr->ctl & CTL_RING(source)))
		from = UINT64_MAX;
	lbr->tos = (lbr->tos + 1) & (lbr->depth - 1);
	lbr->entry[lbr->tos] = encode(pmu, kind, from, to);
}

void lbr_freeze(struct pmu *pmu)
{
	if (pmu_version(pmu) >= 4)
		pmu->counters.status |= STATUS_LBR_FROZEN;
	else
		pmu->lbr.debugctl &= ~DEBUGCTL_LBR;
}

void lbr_debug_exception(struct pmu *pmu)
{
	pmu->lbr.debugctl &= ~(DEBUGCTL_LBR | DEBUGCTL_BTF);
	pmu->lbr.ctl &= ~CTL_ENABLE;
}

/* An address register. What is written must be sign-extended through its low @width bits. */
static enum msr_result address_msr(struct msr_access *access, uint64_t *reg, unsigned int width)
{
	if (access->write &&
	    sextract64(access->value, 0, width) != sextract64(access->value, 0, ADDRESS_BITS))
		return MSR_FAULT;
	return msr_plain(access, reg, UINT64_MAX);
}

static enum msr_result legacy_msr(struct pmu *pmu, struct msr_access *access)
{
	enum lbr_format format = pmu->part->lbr_format;
	unsigned int slot = access->index % BANK_SIZE;
	struct pmu_lbr *lbr = &pmu->lbr;

	if (access->index == LBR_SELECT)
		return msr_plain(access, &lbr->select,
				 SELECT_FILTERS | (pmu->part->call_stack ? SELECT_CALL_STACK : 0));
	if (access->index == LBR_TOS)
		return msr_plain(access, &lbr->tos, lbr->depth - 1);
	if (slot >= lbr->depth)
		return MSR_FAULT;

	switch (access->index - slot) {
	case LBR_FROM0:
		/* No part has TSX, so on format 4 bits 62:61 of a write extend the sign. */
		return address_msr(access, &lbr->entry[slot].from, has_legacy_info(pmu) ? 64 : 63);
	case LBR_TO0:
		return address_msr(access, &lbr->entry[slot].to,
				   format == LBR_TIME ? ADDRESS_BITS : 64);
	default:
		if (!has_legacy_info(pmu))
			return MSR_FAULT;
		return msr_plain(access, &lbr->entry[slot].info,
				 MISPREDICTED | INFO_CYCLES | (format == LBR_INFO ? INFO_TSX : 0));
	}
}

static enum msr_result depth_msr(struct pmu *pmu, struct msr_access *access)
{
	uint64_t depth = access->value;

	if (access->write) {
		/* Bit n of CPUID leaf 0x1c offers a depth of 8 * (n + 1). */
		if (!depth || depth % 8 || depth > PMU_MAX_DEPTH ||
		    !(pmu->part->leaf_1c[0] & BIT(depth / 8 - 1)))
			return MSR_FAULT;
		lbr_clear(pmu);
	}
	return msr_plain(access, &pmu->lbr.depth, UINT64_MAX);
}

static enum msr_result arch_msr(struct pmu *pmu, struct msr_access *access)
{
	unsigned int age = access->index % BANK_SIZE;

	if (access->index == IA32_LBR_CTL)
		return msr_plain(access, &pmu->lbr.ctl, CTL_BITS);
	if (access->index == IA32_LBR_DEPTH)
		return depth_msr(pmu, access);
	if (age >= pmu->lbr.depth)
		return MSR_FAULT;

	switch (access->index - age) {
	case IA32_LBR_FROM0:
		return address_msr(access, &lbr_by_age(pmu, age)->from, 64);
	case IA32_LBR_TO0:
		return address_msr(access, &lbr_by_age(pmu, age)->to, 64);
	default:
		return msr_plain(access, &lbr_by_age(pmu, age)->info,
				 MISPREDICTED | INFO_TSX | INFO_CYCLES_VALID | INFO_TYPE |
				 INFO_CYCLES);
	}
}

static enum msr_result debugctl_msr(struct pmu *pmu, struct msr_access *access)
{
	enum msr_result result = msr_plain(access, &pmu->lbr.debugctl, DEBUGCTL_BITS);

	if (access->write && access->value & DEBUGCTL_LBR)
		pmu->lbr.accessed = true;
	if (is_arch(pmu) || pmu_options.lbr != LBR_PRESENT)
		pmu->lbr.debugctl &= ~DEBUGCTL_LBR;
	return result;
}

static bool is_legacy_msr(uint32_t index)
{
	uint32_t bank = index - index % BANK_SIZE;

	return index == LBR_SELECT || index == LBR_TOS ||
	       bank == LBR_FROM0 || bank == LBR_INFO0 ||
	       /* IA32_TSC_DEADLINE and other registers follow the TO bank closely. */
	       (index >= LBR_TO0 && index < LBR_TO0 + PMU_MAX_DEPTH);
}

static bool is_arch_msr(uint32_t index)
{
	uint32_t bank = index - index % BANK_SIZE;

	return index == IA32_LBR_CTL || index == IA32_LBR_DEPTH ||
	       bank == IA32_LBR_FROM0 || bank == IA32_LBR_TO0 || bank == IA32_LBR_INFO0;
}

enum msr_result lbr_msr(struct pmu *pmu, struct msr_access *access)
{
	bool arch = is_arch_msr(access->index);
	enum msr_result result;

	/* QEMU itself would ignore these, and software finds the entries by the fault. */
	if (access->index - OLD_FROM0 < OLD_DEPTH || access->index - OLD_TO0 < OLD_DEPTH)
		return MSR_FAULT;
	if (!arch && !is_legacy_msr(access->index) && access->index != IA32_DEBUGCTL)
		return MSR_UNKNOWN;

	pmu->cost.item[access->write ? COST_LBR_WRITES : COST_LBR_READS]++;
	if (access->index == IA32_DEBUGCTL)
		return debugctl_msr(pmu, access);
	if (arch != is_arch(pmu) || pmu_options.lbr == LBR_ABSENT)
		return MSR_FAULT;
	if (pmu_options.lbr == LBR_DEAF) {
		access->value = 0;
		return MSR_DONE;
	}

	pmu->lbr.accessed = true;
	result = arch ? arch_msr(pmu, access) : legacy_msr(pmu, access);
	if (access->write)
		decode_filter(pmu);
	return result;
}
