/* SPDX-License-Identifier: GPL-2.0 */
/* Code generation. This file becomes part of QEMU's x86 translator. */
#ifndef PMU_TRANSLATE_H
#define PMU_TRANSLATE_H

#include "hooks.h"

/* The budget lives in the field that -icount would use, so the two exclude each other. */
#define PMU_BUDGET \
	((int)offsetof(X86CPU, neg.icount_decr.u16.low) - (int)offsetof(X86CPU, env))

/* The operations that need the block's length, which is known only at its end. */
static __thread TCGOp *pmu_check_op, *pmu_charge_op;

/* Pay for the whole block, or leave for pmu_budget_spent() without running any of it. */
static void gen_pmu_block_start(void)
{
	TCGv_i32 budget = tcg_temp_new_i32();
	TCGv_i32 length = tcg_constant_i32(1);

	pmu_check_op = NULL;
	if (tcg_ctx->exitreq_label) {
		tcg_gen_ld16s_i32(budget, cpu_env, PMU_BUDGET);
		tcg_gen_brcond_i32(TCG_COND_LT, budget, length, tcg_ctx->exitreq_label);
		pmu_check_op = tcg_last_op();
	}
	tcg_gen_ld16s_i32(budget, cpu_env, PMU_BUDGET);
	tcg_gen_sub_i32(budget, budget, length);
	pmu_charge_op = tcg_last_op();
	tcg_gen_st16_i32(budget, cpu_env, PMU_BUDGET);
	tcg_temp_free_i32(budget);
}

static void gen_pmu_block_end(DisasContext *s)
{
	TCGArg length = tcgv_i32_arg(tcg_constant_i32(s->base.num_insns));

	if (pmu_check_op)
		tcg_set_insn_param(pmu_check_op, 1, length);
	tcg_set_insn_param(pmu_charge_op, 2, length);
}

/* A REP instruction starts over for each element, and retires only when it ends. */
static void gen_pmu_repeat(void)
{
	TCGv_i32 budget = tcg_temp_new_i32();

	tcg_gen_ld16s_i32(budget, cpu_env, PMU_BUDGET);
	tcg_gen_addi_i32(budget, budget, 1);
	tcg_gen_st16_i32(budget, cpu_env, PMU_BUDGET);
	tcg_temp_free_i32(budget);
}

/* Only the kernel's bytes are counted. */
static void gen_pmu_element(DisasContext *s, MemOp size)
{
	if (!CPL(s))
		gen_helper_pmu_string_element(cpu_env, tcg_constant_i32(1 << size));
}

/*
 * Report a near branch. This comes after the last step of the instruction that can
 * fault. Calls and returns are always reported, jumps only while something wants them.
 */
static void gen_pmu_branch(DisasContext *s, enum pmu_branch kind, TCGv to)
{
	bool jump = kind <= PMU_JUMP || kind == PMU_NOT_TAKEN;

	if (!jump || tb_cflags(s->base.tb) & CF_PMU_JUMPS)
		gen_helper_pmu_branch(cpu_env, tcg_constant_i32(kind), eip_cur_tl(s), to);
}

static void gen_pmu_relative(DisasContext *s, enum pmu_branch kind, int displacement)
{
	TCGv to = tcg_temp_new();

	tcg_gen_addi_tl(to, eip_next_tl(s), displacement);
	if (!CODE64(s))
		tcg_gen_ext32u_tl(to, to);
	gen_pmu_branch(s, kind == PMU_CALL && !displacement ? PMU_ZERO_CALL : kind, to);
	tcg_temp_free(to);
}

/* An instruction that reads a count ends its block, so nothing later is paid for yet. */
static void gen_pmu_end_block(DisasContext *s)
{
	s->base.is_jmp = DISAS_TOO_MANY;
}

/* Each far transfer is one QEMU helper. Wrapping those by name needs no anchors. */
#define PMU_WRAP_FAR(transfer)					\
	do {							\
		TCGv from = eip_cur_tl(s);			\
								\
		(transfer);					\
		gen_helper_pmu_far_branch(cpu_env, from);	\
	} while (0)

#define gen_helper_syscall(...) PMU_WRAP_FAR(gen_helper_syscall(__VA_ARGS__))
#define gen_helper_sysret(...) PMU_WRAP_FAR(gen_helper_sysret(__VA_ARGS__))
#define gen_helper_sysenter(...) PMU_WRAP_FAR(gen_helper_sysenter(__VA_ARGS__))
#define gen_helper_sysexit(...) PMU_WRAP_FAR(gen_helper_sysexit(__VA_ARGS__))
#define gen_helper_iret_protected(...) PMU_WRAP_FAR(gen_helper_iret_protected(__VA_ARGS__))
#define gen_helper_lret_protected(...) PMU_WRAP_FAR(gen_helper_lret_protected(__VA_ARGS__))
#define gen_helper_lcall_protected(...) PMU_WRAP_FAR(gen_helper_lcall_protected(__VA_ARGS__))
#define gen_helper_ljmp_protected(...) PMU_WRAP_FAR(gen_helper_ljmp_protected(__VA_ARGS__))

#endif
