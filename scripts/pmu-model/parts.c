// SPDX-License-Identifier: GPL-2.0
/* The modelled parts, and how each describes itself in CPUID. */
#include "pmu.h"

#define LEAF_1_ECX_DTES64	BIT(2)
#define LEAF_1_ECX_DS_CPL	BIT(4)
#define LEAF_1_ECX_PDCM		BIT(15)
#define LEAF_1_EDX_DS		BIT(21)
#define LEAF_7_EDX_HYBRID	BIT(15)
#define LEAF_7_EDX_ARCH_LBR	BIT(19)

#define CAP_PEBS_TRAP		BIT(6)
#define CAP_PEBS_REGISTERS	BIT(7)
#define CAP_PEBS_FORMAT_SHIFT	8
#define CAP_SMM_FREEZE		BIT(12)
#define CAP_FULL_WIDTH		BIT(13)
#define CAP_PEBS_BASELINE	BIT(14)
#define CAP_METRICS		BIT(15)

static const struct pmu_part gracemont = {
	.leaf_a = { 0x07300605, 0, 7, 0x8603 },
	.leaf_1c = { 0xc000000b, 7, 7 },
	.core_type = 0x20000001, .atom = true,
	.general = 6, .fixed = 3,
	.lbr_format = LBR_ARCH, .lbr_depth = 32, .call_stack = true,
	.pebs_format = 4,
};

static const struct pmu_part parts[] = {
	{
		.name = "ivybridge",
		.leaf_a = { 0x07300403, 0, 0, 0x603 },
		.general = 4, .fixed = 3,
		.lbr_format = LBR_FLAGS, .lbr_depth = 16,
		.pebs_format = 1,
	}, {
		.name = "haswell",
		.leaf_a = { 0x07300403, 0, 0, 0x603 },
		.general = 4, .fixed = 3,
		.lbr_format = LBR_FLAGS_TSX, .lbr_depth = 16, .call_stack = true,
		.pebs_format = 2,
	}, {
		.name = "skylake",
		.leaf_a = { 0x07300404, 0, 0, 0x603 },
		.general = 4, .fixed = 3,
		.lbr_format = LBR_INFO, .lbr_depth = 32, .call_stack = true,
		.pebs_format = 3,
	}, {
		.name = "goldmont", .atom = true,
		.leaf_a = { 0x07300404, 0, 0, 0x603 },
		.general = 4, .fixed = 3,
		.lbr_format = LBR_TIME, .lbr_depth = 32, .call_stack = true,
		.pebs_format = 3,
	}, {
		.name = "tremont", .atom = true,
		.leaf_a = { 0x07300405, 0, 7, 0x8603 },
		.general = 4, .fixed = 3,
		.lbr_format = LBR_INFO_NO_TSX, .lbr_depth = 32, .call_stack = true,
		.pebs_format = 4,
	}, {
		.name = "sapphirerapids",
		.leaf_a = { 0x08300805, 0, 0xf, 0x8604 },
		.leaf_1c = { 0x4000000b, 7, 7 },
		.general = 8, .fixed = 4,
		.lbr_format = LBR_ARCH, .lbr_depth = 32, .call_stack = true,
		.pebs_format = 4,
	}, {
		/* Leaf 0xa gives only the counters that both kinds of core have. */
		.name = "alderlake",
		.leaf_a = { 0x07300605, 0, 7, 0x8603 },
		.leaf_1c = { 0x4000000b, 7, 7 },
		.core_type = 0x40000001, .other_core = &gracemont,
		.general = 8, .fixed = 4,
		.lbr_format = LBR_ARCH, .lbr_depth = 32, .call_stack = true,
		.pebs_format = 4, .metrics = true,
	},
};

const struct pmu_part *part_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (!strcmp(parts[i].name, name))
			return &parts[i];
	}
	return NULL;
}

/* @answer holds EAX, EBX, ECX and EDX. */
void part_cpuid(const struct pmu_part *part, uint32_t leaf, uint32_t subleaf, uint32_t *answer)
{
	bool arch_lbr = part->lbr_format == LBR_ARCH && pmu_options.lbr != LBR_ABSENT;

	switch (leaf) {
	case 1:
		answer[2] |= LEAF_1_ECX_DTES64 | LEAF_1_ECX_DS_CPL | LEAF_1_ECX_PDCM;
		answer[3] |= LEAF_1_EDX_DS;
		break;
	case 7:
		if (!subleaf && part->core_type)
			answer[3] |= LEAF_7_EDX_HYBRID;
		if (!subleaf && arch_lbr)
			answer[3] |= LEAF_7_EDX_ARCH_LBR;
		break;
	case 0xa:
		memcpy(answer, part->leaf_a, sizeof(part->leaf_a));
		break;
	case 0x1a:
		if (part->core_type)
			answer[0] = part->core_type;
		break;
	case 0x1c:
		if (arch_lbr)
			memcpy(answer, part->leaf_1c, sizeof(part->leaf_1c));
		break;
	}
}

/* IA32_PERF_CAPABILITIES */
uint64_t part_capabilities(const struct pmu_part *part)
{
	return part->lbr_format | CAP_PEBS_TRAP | CAP_PEBS_REGISTERS |
	       part->pebs_format << CAP_PEBS_FORMAT_SHIFT | CAP_SMM_FREEZE | CAP_FULL_WIDTH |
	       (part->pebs_format >= 4 ? CAP_PEBS_BASELINE : 0) |
	       (part->metrics ? CAP_METRICS : 0);
}

/* The set of counters that exist. */
uint64_t part_counters(const struct pmu_part *part)
{
	return MAKE_64BIT_MASK(0, part->general) | MAKE_64BIT_MASK(PMU_FIXED, part->fixed);
}
