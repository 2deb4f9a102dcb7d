// SPDX-License-Identifier: GPL-2.0
/* Finds out whether this machine has an LBR with call-stack mode, and that it works. */

#include <linux/bitfield.h>
#include <linux/bitops.h>
#include <linux/cpufeature.h>
#include <linux/irqflags.h>
#include <linux/kernel.h>
#include <linux/processor.h>

#include "compat.h"
#include "layout.h"
#include "lbr.h"

#define CPUID_ARCH_LBR		0x1c
/* EAX: bit n says that a depth of 8 * (n + 1) is supported. */
#define ARCH_LBR_DEPTHS		GENMASK(7, 0)
/* EBX: the privilege filter, the branch filter and call-stack mode. */
#define ARCH_LBR_FEATURES	GENMASK(2, 0)

/* Call-stack mode came with format 4; these two formats have INFO registers. */
#define FORMAT_FIRST		4
#define FORMAT_INFO		5
#define FORMAT_INFO_NO_TSX	7

#define MODEL_SAPPHIRE_RAPIDS	0x8f

#define VM_ADVICE	"; in a virtual machine, the host must pass the LBR through"

struct lbr_layout lbrcs_layout __read_mostly;

/* Why the LBR is not used. Written like lbrcs_layout. */
static char fault[160];

/* Family 6 models with a legacy LBR that has call-stack mode. The list is closed. */
static const struct legacy_family {
	u8 models[8];
	u8 depth;
	bool excludes_pt;
} legacy_families[] = {
	/* Haswell, Broadwell */
	{ { 0x3c, 0x3f, 0x45, 0x46, 0x3d, 0x47, 0x4f, 0x56 }, 16, true },
	/* Skylake, Kaby Lake, Comet Lake */
	{ { 0x4e, 0x5e, 0x55, 0x8e, 0x9e, 0xa5, 0xa6 }, 32, true },
	/* Ice Lake, Tiger Lake, Rocket Lake */
	{ { 0x6a, 0x6c, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7 }, 32, false },
	/* Goldmont, Goldmont Plus, Tremont */
	{ { 0x5c, 0x5f, 0x7a, 0x86, 0x96, 0x9c }, 32, false },
};

/**
 * lbrcs_lbr_refuse() - do without the LBR
 * @format: the reason, in a user's words and without a newline
 * @...: its arguments
 *
 * Context: Process context, while the module loads and before the LBR is in use.
 * Return: -ENODEV.
 */
int lbrcs_lbr_refuse(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fault, sizeof(fault), format, arguments);
	va_end(arguments);
	lbrcs_layout.depth = 0;
	return -ENODEV;
}

/* Why lbrcs_lbr_depth() is 0, or NULL if it is not. Context: Any. */
const char *lbrcs_lbr_fault(void)
{
	return lbrcs_layout.depth ? NULL : fault;
}

static int refuse_cpu(void)
{
	return lbrcs_lbr_refuse("this CPU (family %u, model %#x) has no LBR call-stack mode, %s",
				boot_cpu_data.x86, boot_cpu_data.x86_model,
				"which came with Haswell");
}

static int refuse_absent(void)
{
	return lbrcs_lbr_refuse("the LBR registers are absent" VM_ADVICE);
}

static int describe_architectural(struct lbr_layout *layout)
{
	unsigned int eax, ebx, ecx, edx;

	cpuid(CPUID_ARCH_LBR, &eax, &ebx, &ecx, &edx);
	if ((ebx & ARCH_LBR_FEATURES) != ARCH_LBR_FEATURES)
		return refuse_cpu();

	/* The largest, because the in-tree driver sets that and expects it to stay. */
	layout->depth = 8 * fls(eax & ARCH_LBR_DEPTHS);
	if (!layout->depth)
		return refuse_absent();
	if (layout->depth > LBRCS_MAX_RECORDS)
		return lbrcs_lbr_refuse("the LBR has %u entries, and at most %u are supported",
					layout->depth, LBRCS_MAX_RECORDS);

	layout->architectural = true;
	layout->from = MSR_ARCH_LBR_FROM_0;
	layout->to = MSR_ARCH_LBR_TO_0;
	layout->info = MSR_ARCH_LBR_INFO_0;
	return 0;
}

static const struct legacy_family *find_legacy_family(void)
{
	const struct legacy_family *family;

	if (boot_cpu_data.x86 != 6 || !boot_cpu_data.x86_model)
		return NULL;
	for (family = legacy_families; family < legacy_families + ARRAY_SIZE(legacy_families);
	     family++) {
		if (memchr(family->models, boot_cpu_data.x86_model, sizeof(family->models)))
			return family;
	}
	return NULL;
}

static int describe_legacy(struct lbr_layout *layout, unsigned int format)
{
	const struct legacy_family *family = find_legacy_family();

	if (!family) {
		/* The other parts from Sapphire Rapids on have architectural LBR, here hidden. */
		if (boot_cpu_data.x86 > 0xf ||
		    (boot_cpu_data.x86 == 6 && boot_cpu_data.x86_model >= MODEL_SAPPHIRE_RAPIDS))
			return refuse_absent();
		return refuse_cpu();
	}
	if (format < FORMAT_FIRST || format > FORMAT_INFO_NO_TSX)
		return refuse_absent();

	layout->depth = family->depth;
	layout->excludes_pt = family->excludes_pt && boot_cpu_has(X86_FEATURE_INTEL_PT);
	layout->from = MSR_LBR_NHM_FROM;
	layout->to = MSR_LBR_NHM_TO;
	if (format == FORMAT_INFO || format == FORMAT_INFO_NO_TSX)
		layout->info = MSR_LBR_INFO_0;
	return 0;
}

/* Returns -ENODEV if @msr faults and -EIO if it forgets. Leaves it as it was. */
static int probe_register(u32 msr, u64 pattern)
{
	u64 old, seen;

	if (rdmsrq_safe(msr, &old))
		return -ENODEV;
	if (wrmsrq_safe(msr, pattern) || rdmsrq_safe(msr, &seen))
		return -ENODEV;
	/* Format 4 refuses a kernel address unless bits 62:61 extend its sign. */
	if (old & BIT_ULL(60))
		old |= GENMASK_ULL(62, 61);
	wrmsrq_safe(msr, old);
	return seen == pattern ? 0 : -EIO;
}

static int probe_registers(const struct lbr_layout *layout)
{
	unsigned int i;
	u64 control;
	int err = 0;

	/* In both control registers the enable bit is bit 0. */
	if (rdmsrq_safe(layout->architectural ? MSR_ARCH_LBR_CTL : MSR_IA32_DEBUGCTLMSR, &control))
		return -ENODEV;
	/* Somebody is recording, whose samples must not catch the patterns. */
	if (control & DEBUGCTLMSR_LBR)
		return 0;

	if (!layout->architectural)
		err = probe_register(MSR_LBR_TOS, 3) ?: probe_register(MSR_LBR_SELECT, 5);
	for (i = 0; i < layout->depth && !err; i++)
		err = probe_register(layout->from + i, 0x5a00 + i);
	return err;
}

/**
 * lbrcs_lbr_detect() - fill in lbrcs_layout
 *
 * Context: Process context.
 * Return: 0, or -ENODEV with the cause in lbrcs_lbr_fault().
 */
int lbrcs_lbr_detect(void)
{
	u64 capabilities = 0;
	unsigned long flags;
	int err;

	if (boot_cpu_data.x86_vendor != X86_VENDOR_INTEL)
		return lbrcs_lbr_refuse("this is not an Intel CPU, so it has no LBR call stacks");

	if (boot_cpu_has(X86_FEATURE_PDCM) &&
	    rdmsrq_safe(MSR_IA32_PERF_CAPABILITIES, &capabilities))
		return refuse_absent();
	lbrcs_layout.pebs_format = FIELD_GET(PERF_CAP_PEBS_FORMAT, capabilities);

	if (boot_cpu_has(X86_FEATURE_ARCH_LBR))
		err = describe_architectural(&lbrcs_layout);
	else
		err = describe_legacy(&lbrcs_layout, capabilities & PERF_CAP_LBR_FMT);
	if (err)
		return err;

	local_irq_save(flags);
	err = probe_registers(&lbrcs_layout);
	local_irq_restore(flags);
	if (err == -EIO)
		return lbrcs_lbr_refuse("the LBR registers do not hold what is written" VM_ADVICE);
	return err ? refuse_absent() : 0;
}
