# SPDX-License-Identifier: GPL-2.0

obj-m := lbr_callstack.o

lbr_callstack-y := \
	$(addprefix arch-x86-lbr/, detect.o entries.o owner.o pebs.o rivals.o) \
	$(addprefix callstack/, after_call.o balance.o branch_stack.o cpu.o demand.o events.o \
		helper.o main.o placing.o rule_set.o sample.o spaces.o splice.o stats.o \
		sysfs.o tasks.o tracking.o) \
	$(addprefix callstack/chain/, by_link.o by_record.o by_rule.o by_signal.o chain.o \
		code.o evidence.o memory.o plain.o records.o stale.o)

ifneq ($(wildcard $(src)/kunit-tests/Kbuild),)
obj-$(if $(CONFIG_KUNIT),m) += kunit-tests/
endif

# $(call have,MACRO,pattern,file) is a feature test for include/compat.h.
have = $(if $(shell grep -s -m1 -E '$(2)' $(3)),-DHAVE_$(1))
headers := $(srctree)/include

subdir-ccflags-y := -I$(src)/include \
	$(call have,SAVE_BRSTACK,perf_sample_save_brstack,$(headers)/linux/perf_event.h) \
	$(call have,BR_STACK_CNTR,br_stack_cntr,$(headers)/linux/perf_event.h) \
	$(call have,DEFER_CALLCHAIN,defer_callchain,$(headers)/uapi/linux/perf_event.h) \
	$(call have,UTASK_AUPROBE,arch_uprobe\s+\*auprobe;,$(headers)/linux/uprobes.h) \
	$(call have,STRUCT_SYSCORE,^struct syscore \{,$(headers)/linux/syscore_ops.h) \
	$(call have,CPUID_API,void cpuid\b,$(srctree)/arch/x86/include/asm/cpuid/api.h) \
	$(call have,TASK_WORK_ADD,\stask_work_add\s,$(objtree)/Module.symvers)

ccflags-y := -D'pr_fmt(fmt)=KBUILD_MODNAME ": " fmt'
# A tracer with callchains on these very functions would only trace itself.
ccflags-remove-y := $(CC_FLAGS_FTRACE)
