// SPDX-License-Identifier: GPL-2.0
/* The instructions that reach the model's registers: CPUID, RDMSR, WRMSR and RDPMC. */
#include "pmu.h"
#include "exec/helper-proto.h"
#include "tcg/helper-tcg.h"

/* A register that holds what is written, and faults on any bit outside @writable. */
enum msr_result msr_plain(struct msr_access *access, uint64_t *reg, uint64_t writable)
{
	if (access->write && access->value & ~writable)
		return MSR_FAULT;
	if (access->write)
		*reg = access->value;
	else
		access->value = *reg;
	return MSR_DONE;
}

enum msr_result msr_constant(struct msr_access *access, uint64_t value)
{
	if (access->write)
		return MSR_FAULT;
	access->value = value;
	return MSR_DONE;
}

static bool access_msr(CPUX86State *env, struct msr_access *access)
{
	struct pmu *pmu = pmu_of(env);
	enum msr_result result;

	if (!pmu->part)
		return false;

	pmu_sync(pmu);
	result = lbr_msr(pmu, access);
	if (result == MSR_UNKNOWN)
		result = counters_msr(pmu, access);
	if (result == MSR_UNKNOWN)
		result = ds_msr(pmu, access);
	pmu_plan(pmu);

	/* The translator has stored the instruction pointer, so nothing needs unwinding. */
	if (result == MSR_FAULT)
		raise_exception_err(env, EXCP0D_GPF, 0);
	return result == MSR_DONE;
}

static void set_edx_eax(CPUX86State *env, uint64_t value)
{
	env->regs[R_EAX] = (uint32_t)value;
	env->regs[R_EDX] = value >> 32;
}

bool pmu_rdmsr(CPUX86State *env)
{
	struct msr_access access = { .index = env->regs[R_ECX] };

	if (!access_msr(env, &access))
		return false;
	set_edx_eax(env, access.value);
	return true;
}

bool pmu_wrmsr(CPUX86State *env, uint64_t value)
{
	struct msr_access access = { .index = env->regs[R_ECX], .write = true, .value = value };

	return access_msr(env, &access);
}

void helper_pmu_rdpmc(CPUX86State *env)
{
	struct pmu *pmu = pmu_of(env);
	uint64_t value;

	if (!pmu->part)
		helper_rdpmc(env);

	pmu_sync(pmu);
	pmu_plan(pmu);
	if ((pmu->ring == PMU_USER && !(env->cr[4] & CR4_PCE_MASK)) ||
	    !counters_rdpmc(pmu, env->regs[R_ECX], &value))
		raise_exception_err(env, EXCP0D_GPF, 0);
	set_edx_eax(env, value);
}

void pmu_cpuid(CPUX86State *env, uint32_t leaf, uint32_t subleaf)
{
	static const int order[] = { R_EAX, R_EBX, R_ECX, R_EDX };
	struct pmu *pmu = pmu_of(env);
	uint32_t answer[ARRAY_SIZE(order)];

	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		answer[i] = env->regs[order[i]];
	if (!cost_cpuid(pmu, leaf, subleaf, answer) && pmu->part)
		part_cpuid(pmu->part, leaf, subleaf, answer);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		env->regs[order[i]] = answer[i];
}
