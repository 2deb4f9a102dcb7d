/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Reports the addresses that the kernel touches, if the option "lines" is on. This file becomes
 * part of QEMU's x86 translator, ahead of its first load.
 */
#ifndef PMU_LINES_H
#define PMU_LINES_H

#include "hooks.h"

static void gen_pmu_touch(DisasContext *s, TCGv address, bool is_code)
{
	if (pmu_counts_lines() && !CPL(s))
		gen_helper_pmu_touch(cpu_env, address, tcg_constant_i32(is_code));
}

/* Each access to memory but a locked one is one of these. */
#define PMU_WRAP_ACCESS(access, value, address, ...)		\
	({							\
		TCGv pmu_address = (address);			\
								\
		gen_pmu_touch(s, pmu_address, false);		\
		access(value, pmu_address, __VA_ARGS__);	\
	})

#define tcg_gen_qemu_ld_i32(...) PMU_WRAP_ACCESS(tcg_gen_qemu_ld_i32, __VA_ARGS__)
#define tcg_gen_qemu_st_i32(...) PMU_WRAP_ACCESS(tcg_gen_qemu_st_i32, __VA_ARGS__)
#define tcg_gen_qemu_ld_i64(...) PMU_WRAP_ACCESS(tcg_gen_qemu_ld_i64, __VA_ARGS__)
#define tcg_gen_qemu_st_i64(...) PMU_WRAP_ACCESS(tcg_gen_qemu_st_i64, __VA_ARGS__)

#endif
