// SPDX-License-Identifier: GPL-2.0
/* Exact costs, which any guest program can read from a CPUID leaf of our own. */
#include "pmu.h"

#define COST_LEAF	0x4c425200
#define COST_SIGNATURE	0x4c42524d
#define COST_ALL_CPUS	0x100

static bool is_maximum(enum cost_item item)
{
	return item == COST_WORST_NMI_INSTRUCTIONS || item == COST_WORST_NMI_ACCESSES;
}

static uint64_t take(struct pmu *pmu, enum cost_item item)
{
	uint64_t value = pmu->cost.item[item];

	if (is_maximum(item))
		pmu->cost.item[item] = 0;
	return value;
}

static uint64_t take_from_all(enum cost_item item)
{
	uint64_t result = 0;
	CPUState *cpu;

	for (cpu = first_cpu; cpu; cpu = CPU_NEXT(cpu)) {
		struct pmu *pmu = pmu_of(cpu->env_ptr);
		uint64_t value;

		pmu_sync(pmu);
		pmu_plan(pmu);
		value = take(pmu, item);
		result = is_maximum(item) ? MAX(result, value) : result + value;
	}
	return result;
}

bool cost_cpuid(struct pmu *pmu, uint32_t leaf, uint32_t subleaf, uint32_t *answer)
{
	uint32_t item = subleaf & ~COST_ALL_CPUS;
	uint64_t value = 0;

	if (leaf != COST_LEAF)
		return false;

	pmu_sync(pmu);
	pmu_plan(pmu);
	if (item < COST_ITEMS)
		value = subleaf & COST_ALL_CPUS ? take_from_all(item) : take(pmu, item);
	answer[0] = value;
	answer[1] = item < COST_ITEMS ? COST_SIGNATURE : 0;
	answer[2] = 0;
	answer[3] = value >> 32;
	return true;
}

static uint64_t lbr_accesses(const struct pmu_cost *cost)
{
	return cost->item[COST_LBR_READS] + cost->item[COST_LBR_WRITES];
}

void cost_nmi_entry(struct pmu *pmu)
{
	struct pmu_cost *cost = &pmu->cost;

	if (cost->in_nmi)
		return;
	cost->in_nmi = true;
	cost->nmi_ip = pmu->env->eip;
	cost->nmi_sp = pmu->env->regs[R_ESP];
	cost->nmi_instructions = cost->item[COST_KERNEL_INSTRUCTIONS];
	cost->nmi_accesses = lbr_accesses(cost);
}

/*
 * An NMI ends with the return to the interrupted code. That need not be the first
 * IRET, as the handler may take page faults.
 */
void cost_far_branch(struct pmu *pmu)
{
	struct pmu_cost *cost = &pmu->cost;
	uint64_t *item = cost->item;
	uint64_t instructions, accesses;

	if (!cost->in_nmi)
		return;
	if (pmu->ring == PMU_KERNEL &&
	    (pmu->env->eip != cost->nmi_ip || pmu->env->regs[R_ESP] != cost->nmi_sp))
		return;

	cost->in_nmi = false;
	instructions = item[COST_KERNEL_INSTRUCTIONS] - cost->nmi_instructions;
	accesses = lbr_accesses(cost) - cost->nmi_accesses;
	item[COST_NMI_INSTRUCTIONS] += instructions;
	item[COST_WORST_NMI_INSTRUCTIONS] = MAX(item[COST_WORST_NMI_INSTRUCTIONS], instructions);
	item[COST_WORST_NMI_ACCESSES] = MAX(item[COST_WORST_NMI_ACCESSES], accesses);
}
