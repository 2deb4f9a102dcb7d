/* SPDX-License-Identifier: GPL-2.0 */
/* Functions that translated code calls. QEMU includes this list several times. */

DEF_HELPER_FLAGS_4(pmu_branch, TCG_CALL_NO_RWG, void, env, i32, tl, tl)
DEF_HELPER_2(pmu_far_branch, void, env, tl)
DEF_HELPER_1(pmu_rdpmc, void, env)
DEF_HELPER_FLAGS_2(pmu_string_element, TCG_CALL_NO_RWG, void, env, i32)
DEF_HELPER_FLAGS_1(pmu_stac, TCG_CALL_NO_RWG, void, env)
DEF_HELPER_FLAGS_1(pmu_sti, TCG_CALL_NO_RWG, void, env)
DEF_HELPER_FLAGS_3(pmu_touch, TCG_CALL_NO_RWG, void, env, tl, i32)
