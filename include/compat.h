/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Every difference between the supported kernels. The rest of the module is
 * written to the newest interface. Kbuild sets the HAVE_ macros by looking
 * at the kernel being built against, as stable series backport interfaces.
 */
#ifndef LBRCS_COMPAT_H
#define LBRCS_COMPAT_H

#include <linux/fs.h>
#include <linux/ftrace.h>
#include <linux/irq_work.h>
#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/perf_event.h>
#include <linux/sched.h>
#include <linux/shrinker.h>
#include <linux/slab.h>
#include <linux/syscore_ops.h>
#include <linux/uprobes.h>
#include <asm/msr.h>
#include <asm/prctl.h>
#include <asm/unistd.h>

/* cpuid() has left asm/processor.h. Can lose its condition with 6.12. */
#ifdef HAVE_CPUID_API
#include <asm/cpuid/api.h>
#endif

#ifndef CONFIG_X86_64
#error "lbr_callstack needs an x86-64 kernel"
#endif
#if !defined(CONFIG_CPU_SUP_INTEL) || !defined(CONFIG_PERF_EVENTS)
#error "lbr_callstack needs CONFIG_CPU_SUP_INTEL and CONFIG_PERF_EVENTS"
#endif
#if !defined(CONFIG_DYNAMIC_FTRACE_WITH_REGS) || !defined(CONFIG_SECURITY) || !defined(CONFIG_NET)
#error "lbr_callstack needs CONFIG_DYNAMIC_FTRACE_WITH_REGS, CONFIG_SECURITY and CONFIG_NET"
#endif
#ifdef CONFIG_PREEMPT_RT
#error "lbr_callstack allocates in tracepoints, which CONFIG_PREEMPT_RT forbids"
#endif

/*
 * The registers that an ftrace hook sees. Before 5.11 it gets them only on request, and must
 * say that it needs no guard against recursion.
 */
#ifndef HAVE_FTRACE_REGS
#define ftrace_regs		pt_regs
#define COMPAT_HOOK_REGS(fregs)	(fregs)
#define COMPAT_HOOK_FLAGS	(FTRACE_OPS_FL_SAVE_REGS | FTRACE_OPS_FL_RECURSION_SAFE)
#elif defined(arch_ftrace_regs)
#define COMPAT_HOOK_REGS(fregs)	(&arch_ftrace_regs(fregs)->regs)
#define COMPAT_HOOK_FLAGS	0
#else
#define COMPAT_HOOK_REGS(fregs)	(&(fregs)->regs)
#define COMPAT_HOOK_FLAGS	0
#endif

/* The tracepoint sched_switch gained an argument in 5.18. */
#ifdef HAVE_SWITCH_STATE
#define COMPAT_SWITCH_NEXT	struct task_struct *next, unsigned int prev_state
#else
#define COMPAT_SWITCH_NEXT	struct task_struct *next
#endif

/* The next five can go with 5.15. */
#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC	0x65735546
#endif

#ifndef HAVE_SIZE_ROUNDUP
#define kmalloc_size_roundup(size)	roundup_pow_of_two(size)
#endif

#ifndef IRQ_WORK_INIT_HARD
#define IRQ_WORK_INIT_HARD(handler) \
	((struct irq_work){ .flags = ATOMIC_INIT(IRQ_WORK_HARD_IRQ), .func = (handler) })
#endif

#ifndef HAVE_CONTEXT_LEVEL
static __always_inline unsigned char interrupt_context_level(void)
{
	return in_nmi() ? 3 : in_irq() ? 2 : !!in_serving_softirq();
}
#endif

#ifndef HAVE_VMA_LOOKUP
static inline struct vm_area_struct *vma_lookup(struct mm_struct *mm, unsigned long address)
{
	return find_vma_intersection(mm, address, address + 1);
}
#endif

/* The 64-bit MSR accessors changed their suffix. Can go with 6.12. */
#ifndef native_wrmsrq
#define native_wrmsrq	native_wrmsrl
#define rdmsrq_safe	rdmsrl_safe
#define wrmsrq_safe	wrmsrl_safe
#endif

#ifndef PERF_CAP_PEBS_FORMAT
#define PERF_CAP_PEBS_FORMAT	0xf00
#endif
#ifndef PERF_CAP_LBR_FMT
#define PERF_CAP_LBR_FMT	0x3f
#endif

/* 6.1 has an array of perf contexts per task, later kernels have one. */
#define COMPAT_PERF_CONTEXTS \
	(sizeof_field(struct task_struct, perf_event_ctxp) / sizeof(void *))

static inline struct perf_event_context *compat_perf_context(struct task_struct *task, int n)
{
	struct perf_event_context __rcu **contexts = (void *)&task->perf_event_ctxp;

	return rcu_dereference(contexts[n]);
}

/* Attach a branch stack to a sample that has none. */
static inline void compat_save_brstack(struct perf_sample_data *data, struct perf_event *event,
				       struct perf_branch_stack *stack)
{
#ifdef HAVE_BR_STACK_CNTR
	perf_sample_save_brstack(data, event, stack, NULL);
#elif defined(HAVE_SAVE_BRSTACK)
	perf_sample_save_brstack(data, event, stack);
#else
	data->br_stack = stack;
#ifdef HAVE_SAMPLE_FLAGS
	data->sample_flags |= PERF_SAMPLE_BRANCH_STACK;
#endif
#endif
}

/* Forget all that an earlier event has added to the sample of a software event. */
static inline void compat_sample_reset(struct perf_sample_data *data, struct perf_event *event)
{
#ifdef HAVE_SAMPLE_FLAGS
	data->sample_flags &= PERF_SAMPLE_PERIOD | PERF_SAMPLE_ADDR |
			      (event->attr.sample_type & PERF_SAMPLE_RAW);
	if (data->sample_flags & PERF_SAMPLE_RAW && !data->raw)
		data->sample_flags &= ~PERF_SAMPLE_RAW;
#endif
#ifdef HAVE_SAVE_BRSTACK
	data->dyn_size = data->sample_flags & PERF_SAMPLE_RAW ? data->raw->size + sizeof(u32) : 0;
#endif
}

/* Make the next event that shares a sample get a callchain of its own. */
static inline void compat_sample_drop_callchain(struct perf_sample_data *data)
{
#ifdef HAVE_SAVE_BRSTACK
	if (data->sample_flags & PERF_SAMPLE_CALLCHAIN)
		data->dyn_size -= (1 + data->callchain->nr) * sizeof(u64);
#endif
#ifdef HAVE_SAMPLE_FLAGS
	data->sample_flags &= ~PERF_SAMPLE_CALLCHAIN;
#endif
}

/* The instruction under the uprobe whose handlers are running, or NULL. */
static inline const u8 *compat_probed_instruction(void)
{
#if defined(CONFIG_UPROBES) && defined(HAVE_UTASK_AUPROBE)
	if (current->utask && current->utask->auprobe)
		return current->utask->auprobe->insn;
#endif
	return NULL;
}

/*
 * Newer kernels leave the uretprobe trampoline by a system call and a return.
 * Its function has several names, and ftrace knows it by any one of them.
 */
#if defined(CONFIG_UPROBES) && defined(__NR_uretprobe)
#define COMPAT_URETPROBE_SYSCALL	"__*_sys_uretprobe"
#else
#define COMPAT_URETPROBE_SYSCALL	NULL
#endif

/* Newer kernels turn a uprobe on a long NOP into a call, made from below the red zone. */
#ifdef __NR_uprobe
#define COMPAT_UPROBE_CALLS	true
#else
#define COMPAT_UPROBE_CALLS	false
#endif

static inline bool compat_has_shadow_stack(void)
{
#ifdef CONFIG_X86_USER_SHADOW_STACK
	return current->thread.features & ARCH_SHSTK_SHSTK;
#else
	return false;
#endif
}

/* An inode's times have accessors. Can go with 6.1. */
#ifndef HAVE_INODE_GET_MTIME
#define inode_get_ctime(inode)	((inode)->i_ctime)
#define inode_get_mtime(inode)	((inode)->i_mtime)
#endif

typedef unsigned long compat_shrink_fn(struct shrinker *shrinker, struct shrink_control *control);

/* A registered shrinker, or NULL. Newer kernels allocate it themselves. Can go with 6.1. */
static inline struct shrinker *compat_shrinker_create(compat_shrink_fn *count,
						      compat_shrink_fn *scan, const char *name)
{
#ifdef HAVE_SHRINKER_ALLOC
	struct shrinker *shrinker = shrinker_alloc(0, "%s", name);
#else
	struct shrinker *shrinker = kzalloc(sizeof(*shrinker), GFP_KERNEL);
#endif

	if (!shrinker)
		return NULL;
	shrinker->count_objects = count;
	shrinker->scan_objects = scan;
	shrinker->seeks = DEFAULT_SEEKS;
#ifdef HAVE_SHRINKER_ALLOC
	shrinker_register(shrinker);
	return shrinker;
#elif defined(HAVE_SHRINKER_NAME)
	if (!register_shrinker(shrinker, "%s", name))
		return shrinker;
#else
	if (!register_shrinker(shrinker))
		return shrinker;
#endif
	kfree(shrinker);
	return NULL;
}

#ifndef HAVE_SHRINKER_ALLOC
static inline void shrinker_free(struct shrinker *shrinker)
{
	unregister_shrinker(shrinker);
	kfree(shrinker);
}
#endif

/* System core operations gained a data argument. Can go with 6.12. */
#ifdef HAVE_STRUCT_SYSCORE
#define COMPAT_SYSCORE_ARGS	void *data
#define COMPAT_DEFINE_SYSCORE(name, ...) \
	static struct syscore name = { .ops = &(const struct syscore_ops){ __VA_ARGS__ } }
#else
#define COMPAT_SYSCORE_ARGS	void
#define COMPAT_DEFINE_SYSCORE(name, ...) \
	static struct syscore_ops name = { __VA_ARGS__ }
#define register_syscore	register_syscore_ops
#define unregister_syscore	unregister_syscore_ops
#endif

#endif /* LBRCS_COMPAT_H */
