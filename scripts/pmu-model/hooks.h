/* SPDX-License-Identifier: GPL-2.0 */
/* What QEMU calls. scripts/testbed/qemu.py inserts the calls. */
#ifndef PMU_HOOKS_H
#define PMU_HOOKS_H

#include "cpu.h"

/* A compile flag that QEMU leaves unused: the block reports its jumps. */
#define CF_PMU_JUMPS 0x1000

/* The first six are numbered as in an architectural LBR's INFO register. */
enum pmu_branch {
	PMU_JCC,
	PMU_INDIRECT_JUMP,
	PMU_JUMP,
	PMU_INDIRECT_CALL,
	PMU_CALL,
	PMU_RETURN,
	PMU_FAR,
	PMU_NOT_TAKEN,
	/* A PMU_CALL whose target is the next instruction. */
	PMU_ZERO_CALL,
};

void pmu_add_properties(ObjectClass *class);
bool pmu_counts_lines(void);
void pmu_reset(CPUX86State *env);

/* Amends the answer that QEMU has left in the registers. */
void pmu_cpuid(CPUX86State *env, uint32_t leaf, uint32_t subleaf);

/* These return false for a register that is not the model's, and may raise #GP. */
bool pmu_rdmsr(CPUX86State *env);
bool pmu_wrmsr(CPUX86State *env, uint64_t value);

void pmu_budget_spent(CPUState *cpu, unsigned int block_length);
void pmu_refund(CPUState *cpu, unsigned int instructions);
bool pmu_in_skid(CPUX86State *env);
void pmu_interrupt_begin(CPUX86State *env, int vector, bool software);
void pmu_interrupt_end(CPUX86State *env);
void pmu_halt(CPUX86State *env);

#endif
