/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_CPU_H
#define LBRCTL_CPU_H

#include <stdbool.h>

struct cpu {
	unsigned int family, model;
	bool intel;
	bool virtual;
	/* The silicon has LBR call-stack mode, whether or not a hypervisor passes it on. */
	bool capable;
	/* CPUID itself denies an LBR that the silicon has. */
	bool masked;
};

struct cpu cpu_identify(void);

#endif
