/* SPDX-License-Identifier: GPL-2.0 */
/*
 * MSR access once detection has shown that the registers exist. It bypasses
 * the msr tracepoints, whose samples would come back here for a callchain.
 * KUnit puts a register file of its own in place of this header.
 */
#ifndef LBRCS_MSR_H
#define LBRCS_MSR_H

#include "compat.h"

static __always_inline u64 lbr_rdmsr(u32 msr)
{
	return __rdmsr(msr);
}

static __always_inline void lbr_wrmsr(u32 msr, u64 value)
{
	native_wrmsrq(msr, value);
}

#endif /* LBRCS_MSR_H */
