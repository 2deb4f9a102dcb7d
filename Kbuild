# SPDX-License-Identifier: GPL-2.0

# Only this goes by the version. All else is probed for, as distributions backport features.
ifeq ($(shell expr $(VERSION) \* 1000 + $(PATCHLEVEL) \< 5010),1)
$(error lbr_callstack needs Linux 5.10 or later)
endif

obj-m := lbr_callstack.o

lbr_callstack-y := \
	$(addprefix arch-x86-lbr/, detect.o driver_hooks.o entries.o owner.o pebs.o \
		self_test.o) \
	$(addprefix callstack/util/, ftrace_hooks.o stats.o task_work.o) \
	$(addprefix callstack/cfi/, cfi.o cfi_entry.o cfi_expr.o cfi_program.o elf.o \
		elf_checkpoints.o elf_headers.o elf_index.o) \
	$(addprefix callstack/code/, call_site.o insn.o machine.o reader.o) \
	$(addprefix callstack/unwind/, frame.o frame_pointer.o lbr_match.o own_rule.o \
		query.o rule_cache.o search.o signal_frame.o sources.o stack_scan.o \
		table_rule.o walker.o) \
	$(addprefix callstack/tables/, address_space.o background.o exec_maps.o \
		lifecycle.o loader.o lookup.o mm_hooks.o prefetch.o quota.o read_table.o \
		reclaim.o table.o vma_scan.o) \
	$(addprefix callstack/lbr/, context_switch.o fixups.o task_lifecycle.o tasks.o) \
	$(addprefix callstack/perf/, allowance.o branch_stack.o call_stack.o cut.o demand.o \
		event_info.o events.o moment.o sample.o splice.o user_memory.o) \
	$(addprefix callstack/, hook_test.o main.o sysfs.o)
lbr_callstack-$(CONFIG_UPROBES) += callstack/perf/uprobes.o

ifneq ($(wildcard $(src)/kunit-tests/Kbuild),)
obj-$(if $(CONFIG_KUNIT),m) += kunit-tests/
endif

# $(call have,MACRO,pattern,file) is a feature test for include/compat.h.
have = $(if $(shell grep -s -m1 -E '$(2)' $(3)),-DHAVE_$(1))
headers := $(srctree)/include

subdir-ccflags-y := -std=gnu11 -I$(src)/include -I$(src)/callstack \
	$(call have,FTRACE_REGS,struct ftrace_regs,$(headers)/linux/ftrace.h) \
	$(call have,SWITCH_STATE,unsigned int prev_state,$(headers)/trace/events/sched.h) \
	$(call have,CALLCHAIN_REGS,get_perf_callchain.struct pt_regs,$(headers)/linux/perf_event.h) \
	$(call have,CONTEXT_LEVEL,interrupt_context_level,$(headers)/linux/preempt.h) \
	$(call have,SIZE_ROUNDUP,kmalloc_size_roundup,$(headers)/linux/slab.h) \
	$(call have,VMA_LOOKUP,vma_lookup,$(headers)/linux/mm.h) \
	$(call have,SAMPLE_FLAGS,sample_flags,$(headers)/linux/perf_event.h) \
	$(call have,SHRINKER_NAME,__printf.* register_shrinker,$(headers)/linux/shrinker.h) \
	$(call have,SAVE_BRSTACK,perf_sample_save_brstack,$(headers)/linux/perf_event.h) \
	$(call have,BR_STACK_CNTR,br_stack_cntr,$(headers)/linux/perf_event.h) \
	$(call have,UTASK_AUPROBE,arch_uprobe\s+\*auprobe;,$(headers)/linux/uprobes.h) \
	$(call have,STRUCT_SYSCORE,^struct syscore \{,$(headers)/linux/syscore_ops.h) \
	$(call have,CPUID_API,void cpuid\b,$(srctree)/arch/x86/include/asm/cpuid/api.h) \
	$(call have,SHRINKER_ALLOC,shrinker_alloc,$(headers)/linux/shrinker.h) \
	$(call have,INODE_GET_MTIME,inode_get_mtime,$(headers)/linux/fs.h)

ccflags-y := -D'pr_fmt(fmt)=KBUILD_MODNAME ": " fmt'
# A tracer with callchains on these very functions would only trace itself.
ccflags-remove-y := $(CC_FLAGS_FTRACE)
