// SPDX-License-Identifier: GPL-2.0
/* What CPUID tells about LBR call-stack mode. It must agree with arch-x86-lbr/detect.c. */
#include <cpuid.h>

#include "cpu.h"

#define LEAF_1_ECX_HYPERVISOR	31
#define LEAF_7_EDX_ARCH_LBR	19

#define LEAF_ARCH_LBR		0x1c
/* EBX: the privilege filter, the branch filter and call-stack mode. */
#define ARCH_LBR_FEATURES	7
#define MODEL_SAPPHIRE_RAPIDS	0x8f

static bool has_legacy_call_stack(unsigned int model)
{
	switch (model) {
	case 0x3c: case 0x3f: case 0x45: case 0x46:	/* Haswell */
	case 0x3d: case 0x47: case 0x4f: case 0x56:	/* Broadwell */
	case 0x4e: case 0x55: case 0x5e:		/* Skylake */
	case 0x8e: case 0x9e: case 0xa5: case 0xa6:	/* Kaby Lake, Comet Lake */
	case 0x6a: case 0x6c: case 0x7d: case 0x7e:	/* Ice Lake */
	case 0x8c: case 0x8d: case 0xa7:		/* Tiger Lake, Rocket Lake */
	case 0x5c: case 0x5f: case 0x7a:		/* Goldmont, Goldmont Plus */
	case 0x86: case 0x96: case 0x9c:		/* Tremont */
		return true;
	default:
		return false;
	}
}

struct cpu cpu_identify(void)
{
	unsigned int eax, ebx, ecx, edx;
	struct cpu cpu = { };

	__cpuid(0, eax, ebx, ecx, edx);
	cpu.intel = ebx == signature_INTEL_ebx && ecx == signature_INTEL_ecx &&
		    edx == signature_INTEL_edx;

	__cpuid(1, eax, ebx, ecx, edx);
	cpu.virtual = ecx >> LEAF_1_ECX_HYPERVISOR & 1;
	cpu.family = eax >> 8 & 0xf;
	if (cpu.family == 0xf)
		cpu.family += eax >> 20 & 0xff;
	cpu.model = (eax >> 12 & 0xf0) | (eax >> 4 & 0xf);
	if (!cpu.intel)
		return cpu;

	if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx))
		edx = 0;
	if (edx >> LEAF_7_EDX_ARCH_LBR & 1) {
		__cpuid_count(LEAF_ARCH_LBR, 0, eax, ebx, ecx, edx);
		cpu.capable = (ebx & ARCH_LBR_FEATURES) == ARCH_LBR_FEATURES;
	} else if (cpu.family == 6 && has_legacy_call_stack(cpu.model)) {
		cpu.capable = true;
	} else if (cpu.family > 0xf || (cpu.family == 6 && cpu.model >= MODEL_SAPPHIRE_RAPIDS)) {
		/* The other parts from that one on have architectural LBR. */
		cpu.capable = true;
		cpu.masked = true;
	}
	return cpu;
}
