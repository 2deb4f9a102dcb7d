// SPDX-License-Identifier: GPL-2.0
/* General and fixed counters, their overflow, and the interrupt (PMI) that follows. */
#include "pmu.h"
#include "hw/i386/apic_internal.h"
#include "qemu/main-loop.h"

#define IA32_PMC0		0xc1
#define IA32_PERFEVTSEL0	0x186
#define IA32_FIXED_CTR0		0x309
#define IA32_PERF_METRICS	0x329
#define IA32_PERF_CAPABILITIES	0x345
#define IA32_FIXED_CTR_CTRL	0x38d
#define IA32_GLOBAL_STATUS	0x38e
#define IA32_GLOBAL_CTRL	0x38f
#define IA32_GLOBAL_STATUS_RESET 0x390
#define IA32_GLOBAL_STATUS_SET	0x391
#define IA32_A_PMC0		0x4c1

#define SELECT_USR		BIT_ULL(16)
#define SELECT_OS		BIT_ULL(17)
#define SELECT_INT		BIT_ULL(20)
#define SELECT_ENABLE		BIT_ULL(22)
#define SELECT_ADAPTIVE		BIT_ULL(34)

/* One counter's part of IA32_FIXED_CTR_CTRL, shifted down. */
#define FIXED_OS		BIT_ULL(0)
#define FIXED_USR		BIT_ULL(1)
#define FIXED_INT		BIT_ULL(3)
#define FIXED_ADAPTIVE		BIT_ULL(32)

#define GLOBAL_METRICS		BIT_ULL(48)
#define RDPMC_METRICS		BIT(29)
#define RDPMC_FIXED		BIT(30)

#define EVENT_CYCLES		0x3c
#define EVENT_SLOTS		0xa4
#define EVENT_INSTRUCTIONS	0xc0
#define EVENT_UOPS		0xc2
#define EVENT_BRANCHES		0xc4

/* Instructions between attempts to deliver a PMI while the APIC masks it. */
#define PMI_RETRY		32

/* Any counter's configuration, in the layout of IA32_PERFEVTSELx. */
static uint64_t configuration(const struct pmu *pmu, unsigned int counter)
{
	uint64_t fixed;

	if (counter < PMU_FIXED)
		return pmu->counters.select[counter];

	fixed = pmu->counters.fixed_ctrl >> 4 * (counter - PMU_FIXED);
	return EVENT_INSTRUCTIONS | SELECT_ENABLE |
	       (fixed & FIXED_OS ? SELECT_OS : 0) | (fixed & FIXED_USR ? SELECT_USR : 0) |
	       (fixed & FIXED_INT ? SELECT_INT : 0) |
	       (fixed & FIXED_ADAPTIVE ? SELECT_ADAPTIVE : 0);
}

bool counters_adaptive(const struct pmu *pmu, unsigned int counter)
{
	return configuration(pmu, counter) & SELECT_ADAPTIVE;
}

/* Cores before Ice Lake give each kind of branch one bit of the unit mask. */
static unsigned int core_branch_kinds(const struct pmu *pmu, uint8_t umask)
{
	bool recent = pmu_adaptive_pebs(pmu);
	const unsigned int by_bit[] = {
		BIT(PMU_JCC) | (recent ? 0 : BIT(PMU_NOT_TAKEN)),
		PMU_CALLS,
		recent ? 0 : PMU_TAKEN | BIT(PMU_NOT_TAKEN),
		BIT(PMU_RETURN),
		BIT(PMU_NOT_TAKEN),
		PMU_TAKEN & ~BIT(PMU_FAR),
		BIT(PMU_FAR),
		recent ? BIT(PMU_INDIRECT_JUMP) | BIT(PMU_INDIRECT_CALL) : 0,
	};
	unsigned int kinds = 0;

	for (uint64_t bits = umask; bits;)
		kinds |= by_bit[pmu_take_bit(&bits)];
	return kinds;
}

/* Atoms use whole unit masks. */
static unsigned int atom_branch_kinds(uint8_t umask)
{
	static const unsigned int by_umask[256] = {
		[0x7e] = BIT(PMU_JCC) | BIT(PMU_NOT_TAKEN),
		[0x80] = PMU_TAKEN,
		[0xbf] = BIT(PMU_FAR),
		[0xc0] = PMU_TAKEN & ~BIT(PMU_FAR),
		[0xeb] = BIT(PMU_INDIRECT_JUMP) | BIT(PMU_INDIRECT_CALL),
		[0xf7] = BIT(PMU_RETURN),
		[0xf9] = PMU_CALLS,
		[0xfb] = BIT(PMU_INDIRECT_CALL),
		[0xfd] = BIT(PMU_CALL),
		[0xfe] = BIT(PMU_JCC),
	};

	return by_umask[umask];
}

static unsigned int branch_kinds(const struct pmu *pmu, uint8_t umask)
{
	if (!umask)
		return PMU_TAKEN | BIT(PMU_NOT_TAKEN);
	return pmu->part->atom ? atom_branch_kinds(umask) : core_branch_kinds(pmu, umask);
}

/* Work out which counters run, after any change to their controls. */
static void reconfigure(struct pmu *pmu)
{
	struct pmu_counters *c = &pmu->counters;
	uint64_t enabled = c->global_ctrl & part_counters(pmu->part);

	memset(c->on_instructions, 0, sizeof(c->on_instructions));
	memset(c->on_branches, 0, sizeof(c->on_branches));
	if (c->status & STATUS_COUNTERS_FROZEN)
		return;

	while (enabled) {
		unsigned int counter = pmu_take_bit(&enabled);
		uint64_t config = configuration(pmu, counter);
		uint64_t *running;

		if (!(config & SELECT_ENABLE))
			continue;
		switch (config & 0xff) {
		case EVENT_CYCLES:
		case EVENT_SLOTS:
		case EVENT_INSTRUCTIONS:
		case EVENT_UOPS:
			running = c->on_instructions;
			break;
		case EVENT_BRANCHES:
			running = c->on_branches;
			c->branch_kinds[counter] = branch_kinds(pmu, config >> 8);
			break;
		default:
			continue;
		}
		if (config & SELECT_OS)
			running[PMU_KERNEL] |= BIT_ULL(counter);
		if (config & SELECT_USR)
			running[PMU_USER] |= BIT_ULL(counter);
	}
}

void counters_reset(struct pmu *pmu)
{
	memset(&pmu->counters, 0, sizeof(pmu->counters));
	pmu->counters.global_ctrl = MAKE_64BIT_MASK(0, pmu->part->general);
}

static bool freezes_at_overflow(const struct pmu *pmu)
{
	if (pmu_options.freeze == FREEZE_BY_PART)
		return pmu->part->lbr_format != LBR_ARCH;
	return pmu_options.freeze == FREEZE_AT_OVERFLOW;
}

static void freeze(struct pmu *pmu)
{
	if (pmu->lbr.debugctl & DEBUGCTL_FREEZE_LBR)
		lbr_freeze(pmu);
	if (pmu->lbr.debugctl & DEBUGCTL_FREEZE_PERFMON) {
		if (pmu_version(pmu) >= 4)
			pmu->counters.status |= STATUS_COUNTERS_FROZEN;
		else
			pmu->counters.global_ctrl = 0;
		reconfigure(pmu);
	}
}

/* Requests made while a PMI is on its way share that PMI. */
void counters_request_pmi(struct pmu *pmu)
{
	struct pmu_counters *c = &pmu->counters;

	if (freezes_at_overflow(pmu))
		freeze(pmu);
	if (c->pmi_pending)
		return;
	c->pmi_pending = true;
	c->skid_end = pmu->time + pmu_random(&pmu->skid_random, pmu_options.skid + 1);
	c->pmi_time = c->skid_end;
}

void counters_deliver_pmi(struct pmu *pmu)
{
	X86CPU *cpu = env_archcpu(pmu->env);
	uint32_t *entry = &APIC_COMMON(cpu->apic_state)->lvt[APIC_LVT_PERFORM];
	struct pmu_counters *c = &pmu->counters;

	/* A handler that was already running may have served the request. */
	c->pmi_pending = c->status & (part_counters(pmu->part) | STATUS_BUFFER);
	if (!c->pmi_pending)
		return;
	if (*entry & APIC_LVT_MASKED || extract32(*entry, 8, 3) != APIC_DM_NMI) {
		c->pmi_time = pmu->time + PMI_RETRY;
		return;
	}

	c->pmi_pending = false;
	pmu->cost.item[COST_PMIS]++;
	if (!freezes_at_overflow(pmu))
		freeze(pmu);
	qemu_mutex_lock_iothread();
	*entry |= APIC_LVT_MASKED;
	cpu_interrupt(CPU(cpu), CPU_INTERRUPT_NMI);
	qemu_mutex_unlock_iothread();
}

static void add(struct pmu *pmu, unsigned int counter, uint64_t count, uint64_t ip)
{
	struct pmu_counters *c = &pmu->counters;

	c->value[counter] += count;
	if (c->value[counter] <= PMU_COUNTER_MASK)
		return;

	c->value[counter] &= PMU_COUNTER_MASK;
	if (pmu->ds.pebs_counters & BIT_ULL(counter)) {
		pmu->ds.pebs_due |= BIT_ULL(counter);
		pmu->ds.eventing_ip = ip;
		return;
	}
	c->status |= BIT_ULL(counter);
	if (configuration(pmu, counter) & SELECT_INT)
		counters_request_pmi(pmu);
}

void counters_add_instructions(struct pmu *pmu, uint64_t count)
{
	for (uint64_t set = pmu->counters.on_instructions[pmu->ring]; set;)
		add(pmu, pmu_take_bit(&set), count, pmu->resume_ip);
}

void counters_add_branch(struct pmu *pmu, enum pmu_branch kind, uint64_t from)
{
	for (uint64_t set = pmu->counters.on_branches[pmu->ring]; set;) {
		unsigned int counter = pmu_take_bit(&set);

		if (pmu->counters.branch_kinds[counter] & BIT(kind))
			add(pmu, counter, 1, from);
	}
}

/* The kinds of branch that are being counted. */
unsigned int counters_wanted(const struct pmu *pmu)
{
	unsigned int kinds = 0;

	for (uint64_t set = pmu->counters.on_branches[pmu->ring]; set;)
		kinds |= pmu->counters.branch_kinds[pmu_take_bit(&set)];
	return kinds;
}

/*
 * How many instructions may run before the model must look again: at least one if
 * @at_boundary. The instruction that overflows a PEBS counter runs alone, straight
 * after a stop at a boundary, which is how its address is known.
 */
uint64_t counters_headroom(const struct pmu *pmu, bool at_boundary)
{
	const struct pmu_counters *c = &pmu->counters;
	uint64_t room = UINT64_MAX;

	if (pmu->ds.pebs_due)
		return 0;
	if (c->pmi_pending)
		room = c->pmi_time > pmu->time ? c->pmi_time - pmu->time : 0;

	for (uint64_t set = c->on_instructions[pmu->ring]; set;) {
		unsigned int counter = pmu_take_bit(&set);
		uint64_t left = PMU_COUNTER_MASK + 1 - c->value[counter];

		if (pmu->ds.pebs_counters & BIT_ULL(counter) && (left > 1 || !at_boundary))
			left--;
		room = MIN(room, left);
	}
	return room;
}

bool counters_rdpmc(struct pmu *pmu, uint32_t index, uint64_t *value)
{
	uint32_t number = index & ~RDPMC_FIXED;

	*value = 0;
	if (index == RDPMC_METRICS)
		return pmu->part->metrics;
	if (number >= (index & RDPMC_FIXED ? pmu->part->fixed : pmu->part->general))
		return false;
	*value = pmu->counters.value[index & RDPMC_FIXED ? PMU_FIXED + number : number];
	return true;
}

static enum msr_result counter_msr(struct pmu *pmu, struct msr_access *access,
				   unsigned int counter)
{
	if (!(part_counters(pmu->part) & BIT_ULL(counter)))
		return MSR_FAULT;
	return msr_plain(access, &pmu->counters.value[counter], PMU_COUNTER_MASK);
}

static uint64_t fixed_ctrl_bits(const struct pmu *pmu)
{
	uint64_t each = 0xf | (pmu_adaptive_pebs(pmu) ? FIXED_ADAPTIVE : 0);
	uint64_t bits = 0;

	for (unsigned int i = 0; i < pmu->part->fixed; i++)
		bits |= each << 4 * i;
	return bits;
}

static uint64_t global_ctrl_bits(const struct pmu *pmu)
{
	return part_counters(pmu->part) | (pmu->part->metrics ? GLOBAL_METRICS : 0);
}

static uint64_t status_bits(const struct pmu *pmu)
{
	return global_ctrl_bits(pmu) | MAKE_64BIT_MASK(61, 3) |
	       (pmu_version(pmu) >= 4 ? BIT_ULL(55) | MAKE_64BIT_MASK(58, 3) : 0);
}

static enum msr_result access_register(struct pmu *pmu, struct msr_access *access)
{
	struct pmu_counters *c = &pmu->counters;
	uint32_t index = access->index;
	enum msr_result result;
	uint64_t bits = 0;

	switch (index) {
	case IA32_PMC0 ... IA32_PMC0 + PMU_MAX_GENERAL - 1:
		access->value = (int32_t)access->value & PMU_COUNTER_MASK;
		return counter_msr(pmu, access, index - IA32_PMC0);
	case IA32_A_PMC0 ... IA32_A_PMC0 + PMU_MAX_GENERAL - 1:
		return counter_msr(pmu, access, index - IA32_A_PMC0);
	case IA32_FIXED_CTR0 ... IA32_FIXED_CTR0 + PMU_MAX_FIXED - 1:
		return counter_msr(pmu, access, PMU_FIXED + index - IA32_FIXED_CTR0);
	case IA32_PERFEVTSEL0 ... IA32_PERFEVTSEL0 + PMU_MAX_GENERAL - 1:
		if (index - IA32_PERFEVTSEL0 >= pmu->part->general)
			return MSR_FAULT;
		return msr_plain(access, &c->select[index - IA32_PERFEVTSEL0],
				 UINT32_MAX | (pmu_adaptive_pebs(pmu) ? SELECT_ADAPTIVE : 0));
	case IA32_PERF_METRICS:
		return pmu->part->metrics ? msr_plain(access, &bits, UINT64_MAX) : MSR_FAULT;
	case IA32_PERF_CAPABILITIES:
		return msr_constant(access, part_capabilities(pmu->part));
	case IA32_FIXED_CTR_CTRL:
		return msr_plain(access, &c->fixed_ctrl, fixed_ctrl_bits(pmu));
	case IA32_GLOBAL_STATUS:
		return msr_constant(access, c->status);
	case IA32_GLOBAL_CTRL:
		return msr_plain(access, &c->global_ctrl, global_ctrl_bits(pmu));
	case IA32_GLOBAL_STATUS_RESET:
		result = msr_plain(access, &bits, status_bits(pmu));
		c->status &= ~bits;
		return result;
	case IA32_GLOBAL_STATUS_SET:
		if (pmu_version(pmu) < 4)
			return MSR_FAULT;
		result = msr_plain(access, &bits, status_bits(pmu));
		c->status |= bits;
		return result;
	default:
		return MSR_UNKNOWN;
	}
}

enum msr_result counters_msr(struct pmu *pmu, struct msr_access *access)
{
	enum msr_result result = access_register(pmu, access);

	if (result == MSR_DONE && access->write)
		reconfigure(pmu);
	return result;
}
