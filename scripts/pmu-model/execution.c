// SPDX-License-Identifier: GPL-2.0
/*
 * Follows the guest's execution.
 *
 * Each translated block subtracts its length from a budget, and does not start if the
 * budget is too small. pmu_plan() sets the budget to the distance to the next thing
 * that must happen: an overflow, a PMI or the end of the time slice. pmu_sync() books
 * what has been spent. Whatever reads or changes the model's state stands between a
 * sync and a plan.
 */
#include "pmu.h"
#include "exec/exec-all.h"
#include "exec/helper-proto.h"
#include "qemu/error-report.h"
#include "sysemu/cpu-timers.h"
#include "tcg/tcg.h"

/* A time slice, in instructions. */
#define SLICE_MIN	10000
#define SLICE_SPREAD	20000

struct pmu pmu_cpus[PMU_MAX_CPUS];

static int16_t *budget(const struct pmu *pmu)
{
	return (int16_t *)&env_neg(pmu->env)->icount_decr.u16.low;
}

static enum pmu_ring current_ring(const struct pmu *pmu)
{
	return pmu->env->hflags & HF_CPL_MASK ? PMU_USER : PMU_KERNEL;
}

uint64_t pmu_now(const struct pmu *pmu)
{
	return pmu->time + MAX(pmu->granted - *budget(pmu), 0);
}

void pmu_sync(struct pmu *pmu)
{
	uint64_t spent = pmu_now(pmu) - pmu->time;

	pmu->granted = *budget(pmu);
	pmu->time += spent;
	cost_add_instructions(pmu, spent);
	counters_add_instructions(pmu, spent);
}

static void plan(struct pmu *pmu, bool at_boundary)
{
	CPUState *cpu = env_cpu(pmu->env);
	uint64_t slice = pmu->slice_end > pmu->time ? pmu->slice_end - pmu->time : 0;

	pmu->granted = MIN(slice, counters_headroom(pmu, at_boundary));
	/* The profile needs a stop before each block. */
	if (!at_boundary && cost_profiling(pmu))
		pmu->granted = 0;
	*budget(pmu) = pmu->granted;

	if (!pmu->part)
		return;
	pmu->wanted = lbr_wanted(pmu, pmu->ring) | counters_wanted(pmu) |
		      (bts_enabled(pmu) ? PMU_TAKEN : 0);
	/*
	 * The flag comes on only at a WRMSR or a change of ring. Neither is followed by
	 * a direct jump into a block that was translated without it.
	 */
	if (pmu->wanted & (PMU_JUMPS | BIT(PMU_NOT_TAKEN)))
		cpu->tcg_cflags |= CF_PMU_JUMPS;
	else
		cpu->tcg_cflags &= ~CF_PMU_JUMPS;
}

void pmu_plan(struct pmu *pmu)
{
	plan(pmu, false);
}

/* Between two instructions the registers are whole, as a PEBS record needs them. */
static void reach_boundary(struct pmu *pmu)
{
	pmu_sync(pmu);
	if (pmu->ds.pebs_due)
		pebs_write_records(pmu);
}

static void start_slice(struct pmu *pmu)
{
	CPUState *self = env_cpu(pmu->env);

	pmu->slice_end = pmu->time + SLICE_MIN + pmu_random(&pmu->slice_random, SLICE_SPREAD);
	if (pmu->part)
		lbr_end_slice(pmu);
	if (qemu_tcg_mttcg_enabled())
		return;
	for (CPUState *cpu = first_cpu; cpu; cpu = CPU_NEXT(cpu)) {
		if (cpu != self && (!cpu->halted || cpu_has_work(cpu)))
			qatomic_set(&self->exit_request, 1);
	}
}

/* The block that was about to run, @block_length instructions long, cannot be paid for. */
void pmu_budget_spent(CPUState *cpu, unsigned int block_length)
{
	struct pmu *pmu = pmu_of(cpu->env_ptr);
	struct pmu_counters *counters = &pmu->counters;

	reach_boundary(pmu);
	if (counters->pmi_pending && counters->pmi_time <= pmu->time) {
		/* An NMI between STI and HLT would lose the wake-up that follows. */
		if (pmu->env->hflags & HF_INHIBIT_IRQ_MASK)
			counters->pmi_time = pmu->time + 1;
		else
			counters_deliver_pmi(pmu);
	}
	/* A slice need not end exactly, which saves translating part of a block. */
	if (pmu->slice_end < pmu->time + TCG_MAX_INSNS)
		start_slice(pmu);

	pmu->resume_ip = pmu->env->eip;
	plan(pmu, true);
	if (cost_profiling(pmu)) {
		pmu->granted = MIN(pmu->granted, block_length);
		*budget(pmu) = pmu->granted;
	}
	if (pmu->granted < block_length)
		cpu->cflags_next_tb = curr_cflags(cpu) | pmu->granted;
}

/* A block was abandoned with @instructions paid for but not retired. */
void pmu_refund(CPUState *cpu, unsigned int instructions)
{
	*budget(pmu_of(cpu->env_ptr)) += instructions;
}

static void near_branch(struct pmu *pmu, enum pmu_branch kind, uint64_t from, uint64_t to,
			bool for_lbr)
{
	bool bts = kind != PMU_NOT_TAKEN && bts_enabled(pmu);

	if (for_lbr)
		lbr_record(pmu, kind, from, to, pmu->ring);
	if (!bts && !pmu->counters.on_branches[pmu->ring])
		return;

	pmu_sync(pmu);
	if (bts)
		bts_record(pmu, from, to);
	counters_add_branch(pmu, kind, from);
	pmu_plan(pmu);
}

void helper_pmu_branch(CPUX86State *env, uint32_t kind, target_ulong from, target_ulong to)
{
	struct pmu *pmu = pmu_of(env);

	if (pmu->wanted & BIT(kind))
		near_branch(pmu, kind, from, to, true);
	else if (kind == PMU_ZERO_CALL && pmu->wanted & BIT(PMU_CALL))
		near_branch(pmu, PMU_CALL, from, to,
			    !pmu_options.drop_zero_calls || !lbr_call_stack_mode(pmu));
}

/* The CPU has arrived at the target, possibly in another ring. */
static void finish_far_branch(struct pmu *pmu, uint64_t from)
{
	enum pmu_ring source = pmu->ring;

	pmu->ring = current_ring(pmu);
	if (pmu->part) {
		lbr_record(pmu, PMU_FAR, from, pmu->env->eip, source);
		if (bts_enabled(pmu))
			bts_record(pmu, from, pmu->env->eip);
	}
	pmu_plan(pmu);
}

void helper_pmu_far_branch(CPUX86State *env, target_ulong from)
{
	struct pmu *pmu = pmu_of(env);

	pmu_sync(pmu);
	counters_add_branch(pmu, PMU_FAR, from);
	finish_far_branch(pmu, from);
	cost_far_branch(pmu);
	/* What the profile covers may resume with the end of an interrupt. */
	if (cost_profiling(pmu))
		pmu_plan(pmu);
}

/*
 * Device interrupts wait while user code runs from an overflow to its PMI. Translating
 * those few instructions takes so long that the timer would cut into one skid in a hundred.
 */
bool pmu_in_skid(CPUX86State *env)
{
	const struct pmu *pmu = pmu_of(env);
	uint64_t now;

	if (pmu->ring != PMU_USER)
		return false;
	now = pmu_now(pmu);
	return (pmu->counters.pmi_pending && now <= pmu->counters.skid_end) ||
	       counters_headroom(pmu, true) <= now - pmu->time;
}

void pmu_interrupt_begin(CPUX86State *env, int vector, bool software)
{
	struct pmu *pmu = pmu_of(env);

	reach_boundary(pmu);
	pmu->interrupted_ip = env->eip;
	/* A request for a shortened block was meant for the interrupted code. */
	env_cpu(env)->cflags_next_tb = -1;
	if (software)
		return;
	cost_interrupt(pmu, vector);
	if (vector == EXCP01_DB && pmu_options.db_clears)
		lbr_debug_exception(pmu);
}

void pmu_interrupt_end(CPUX86State *env)
{
	struct pmu *pmu = pmu_of(env);

	finish_far_branch(pmu, pmu->interrupted_ip);
}

void pmu_halt(CPUX86State *env)
{
	struct pmu *pmu = pmu_of(env);

	reach_boundary(pmu);
	/* Skid is counted in instructions, and no more are coming. */
	if (pmu->counters.pmi_pending)
		counters_deliver_pmi(pmu);
	if (pmu_options.idle_clears)
		lbr_clear(pmu);
	pmu_plan(pmu);
}

/* Power-on, INIT and wake-up from S3. The cost counters and the clock run on. */
void pmu_reset(CPUX86State *env)
{
	unsigned int index = env_cpu(env)->cpu_index;
	const struct pmu_part *part = pmu_options.part;
	struct pmu *pmu;

	if (index >= PMU_MAX_CPUS || icount_enabled() || (part && qemu_tcg_mttcg_enabled())) {
		error_report("the PMU model needs thread=single, no -icount and at most %d CPUs",
			     PMU_MAX_CPUS);
		exit(EXIT_FAILURE);
	}

	pmu = pmu_of(env);
	if (!pmu->env) {
		uint64_t seed = (uint64_t)pmu_options.seed << 32 | index << 2;

		pmu->env = env;
		pmu->part = part && part->other_core && index % 2 ? part->other_core : part;
		pmu->skid_random = seed;
		pmu->slice_random = seed + 1;
		pmu->predictor_random = seed + 2;
	}

	pmu_sync(pmu);
	pmu->ring = PMU_KERNEL;
	pmu->cost.in_nmi = false;
	if (pmu->part) {
		counters_reset(pmu);
		lbr_reset(pmu);
		memset(&pmu->ds, 0, sizeof(pmu->ds));
	}
	/* With no time left the budget is 0, which is what QEMU's own reset stores. */
	pmu->slice_end = pmu->time;
	pmu_plan(pmu);
}
