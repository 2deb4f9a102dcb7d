// SPDX-License-Identifier: GPL-2.0
/* Exact costs, which any guest program can read from CPUID leaves of our own. */
#include "pmu.h"
#include "exec/helper-proto.h"

#define COST_LEAF	0x4c425200
#define COST_SIGNATURE	0x4c42524d
#define COST_ALL_CPUS	0x100
#define PROFILE_LEAF	0x4c425201
/* Linux's LOCAL_TIMER_VECTOR. */
#define TIMER_VECTOR	0xec
#define CACHE_LINE	64

/* The subleaves of the profile leaf. */
enum profile_command { PROFILE_STOP, PROFILE_NMIS, PROFILE_OUTSIDE, PROFILE_TAKE };

static enum profile_command profiling;
/* Kernel instructions on all CPUs, by the address of their block. */
static GHashTable *profile;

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

static void take_from_profile(uint32_t *answer)
{
	gpointer address = NULL, count = NULL;
	GHashTableIter entries;

	g_hash_table_iter_init(&entries, profile);
	if (g_hash_table_iter_next(&entries, &address, &count))
		g_hash_table_iter_remove(&entries);
	answer[0] = GPOINTER_TO_SIZE(address);
	answer[1] = MIN(GPOINTER_TO_SIZE(count), UINT32_MAX);
	answer[2] = 0;
	answer[3] = GPOINTER_TO_SIZE(address) >> 32;
}

static void profile_cpuid(uint32_t subleaf, uint32_t *answer)
{
	if (!profile)
		profile = g_hash_table_new(NULL, NULL);
	if (subleaf < PROFILE_TAKE)
		profiling = subleaf;
	else
		take_from_profile(answer);
}

bool cost_cpuid(struct pmu *pmu, uint32_t leaf, uint32_t subleaf, uint32_t *answer)
{
	uint32_t item = subleaf & ~COST_ALL_CPUS;
	uint64_t value = 0;

	if (leaf == PROFILE_LEAF) {
		profile_cpuid(subleaf, answer);
		return true;
	}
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

bool cost_profiling(const struct pmu *pmu)
{
	if (!profiling || pmu->ring != PMU_KERNEL)
		return false;
	if (pmu->cost.in_nmi)
		return profiling == PROFILE_NMIS;
	return profiling == PROFILE_OUTSIDE && !pmu->cost.in_timer;
}

void cost_add_instructions(struct pmu *pmu, uint64_t count)
{
	struct pmu_cost *cost = &pmu->cost;
	gpointer block = GSIZE_TO_POINTER(pmu->resume_ip);

	cost->item[COST_KERNEL_INSTRUCTIONS + pmu->ring] += count;
	if (cost->in_timer && !cost->in_nmi)
		cost->item[COST_TIMER_INSTRUCTIONS] += count;
	if (count && cost_profiling(pmu)) {
		count += GPOINTER_TO_SIZE(g_hash_table_lookup(profile, block));
		g_hash_table_insert(profile, block, GSIZE_TO_POINTER(count));
	}
}

void helper_pmu_string_element(CPUX86State *env, uint32_t bytes)
{
	struct pmu_cost *cost = &pmu_of(env)->cost;

	if (cost->in_nmi)
		cost->item[COST_NMI_STRING_BYTES] += bytes;
	else if (!cost->in_timer)
		cost->item[COST_OTHER_STRING_BYTES] += bytes;
}

void helper_pmu_stac(CPUX86State *env)
{
	struct pmu_cost *cost = &pmu_of(env)->cost;

	cost->item[COST_NMI_STACS] += cost->in_nmi;
}

bool pmu_counts_lines(void)
{
	return pmu_options.lines;
}

void helper_pmu_touch(CPUX86State *env, target_ulong address, uint32_t is_code)
{
	struct pmu_cost *cost = &pmu_of(env)->cost;

	if (cost->in_nmi &&
	    g_hash_table_add(cost->nmi_lines, GSIZE_TO_POINTER(address / CACHE_LINE * 2 + is_code)))
		cost->item[COST_NMI_DATA_LINES + is_code]++;
}

/* Softirqs and other tasks, which may follow a timer interrupt, are no part of it. */
void helper_pmu_sti(CPUX86State *env)
{
	struct pmu *pmu = pmu_of(env);

	if (!pmu->cost.in_timer)
		return;
	pmu_sync(pmu);
	pmu->cost.in_timer = false;
	pmu_plan(pmu);
}

void cost_interrupt(struct pmu *pmu, int vector)
{
	struct pmu_cost *cost = &pmu->cost;

	if (vector == TIMER_VECTOR)
		cost->in_timer = true;
	if (vector != EXCP02_NMI || cost->in_nmi)
		return;
	cost->in_nmi = true;
	cost->nmi_lines = cost->nmi_lines ?: g_hash_table_new(NULL, NULL);
	g_hash_table_remove_all(cost->nmi_lines);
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

	if (pmu->env->eflags & IF_MASK)
		cost->in_timer = false;
	if (!cost->in_nmi)
		return;
	if (pmu->ring == PMU_KERNEL &&
	    (pmu->env->eip != cost->nmi_ip || pmu->env->regs[R_ESP] != cost->nmi_sp))
		return;

	cost->in_nmi = false;
	instructions = item[COST_KERNEL_INSTRUCTIONS] - cost->nmi_instructions;
	accesses = lbr_accesses(cost) - cost->nmi_accesses;
	item[COST_NMI_INSTRUCTIONS] += instructions;
	item[COST_NMI_ACCESSES] += accesses;
	item[COST_WORST_NMI_INSTRUCTIONS] = MAX(item[COST_WORST_NMI_INSTRUCTIONS], instructions);
	item[COST_WORST_NMI_ACCESSES] = MAX(item[COST_WORST_NMI_ACCESSES], accesses);
}
