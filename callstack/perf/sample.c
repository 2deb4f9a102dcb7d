// SPDX-License-Identifier: GPL-2.0
/* Runs the chain builder on the current task, and acts on its findings. */

#include <linux/mm.h>
#include <linux/percpu.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/segment.h>

#include "lbr/context_switch.h"
#include "sample.h"
#include "tables/device.h"
#include "tables/device_rules.h"
#include "tables/rule_cache.h"
#include "tables/vma_scan.h"
#include "unwind/walk.h"
#include "util/stats.h"

/* The kernel allows no more pending uretprobes in a task. */
#define MAX_URETPROBES	64
#define TRAMPOLINE_SIZE	32
#define RED_ZONE	128
/* Of the walk's budget. */
#define INSTRUCTIONS_PER_UNIT	10

/**
 * struct scratch - room for one chain
 * @sample: the builder's input
 * @regs: the user registers, or NULL if only those in @sample are current
 * @lookup: the source of rules
 * @may_read: user memory has been read once, so the page tables are the task's
 * @in_use: against an exception that asks for a chain while one is being built
 * @records: the task's calls
 * @walk: the builder's own
 *
 * Each CPU has one for each context level, which uses it with preemption off.
 */
struct scratch {
	struct lbrcs_sample sample;
	const struct pt_regs *regs;
	struct lbrcs_lookup lookup;
	bool may_read;
	bool in_use;
	struct lbrcs_records records;
	struct lbrcs_walk walk;
};

/* Constant between lbrcs_sample_init() and lbrcs_sample_exit(). */
struct scratches {
	struct scratch level[PERF_NR_CONTEXTS];
};

/* Not from the per-CPU allocator, whose limit they are close to. */
static DEFINE_PER_CPU(struct scratches *, scratches);

/* Context: Process context, once no hook is left. */
void lbrcs_sample_exit(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		kvfree(per_cpu(scratches, cpu));
}

/* Context: Process context. */
int lbrcs_sample_init(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		per_cpu(scratches, cpu) = kvzalloc_node(sizeof(struct scratches), GFP_KERNEL,
							cpu_to_node(cpu));
		if (!per_cpu(scratches, cpu)) {
			lbrcs_sample_exit();
			return -ENOMEM;
		}
	}
	return 0;
}

static struct scratch *scratch_of(const struct lbrcs_sample *sample)
{
	return container_of((struct lbrcs_sample *)sample, struct scratch, sample);
}

/* Most reads are of one word, for which the checks of copy_from_user_nmi() are most of the work. */
static unsigned int read_user(const struct lbrcs_sample *sample, void *to, u64 from,
			      unsigned int size)
{
	struct scratch *scratch = scratch_of(sample);
	const u64 __user *word = u64_to_user_ptr(from);

	if (size == sizeof(*word) && scratch->may_read) {
		if (!user_access_begin(word, sizeof(*word)))
			return 0;
		unsafe_get_user(*(u64 *)to, word, fault);
		user_access_end();
		return size;
fault:
		user_access_end();
		/* Unless it spans two pages, none of it can be read. */
		if (offset_in_page(from) <= PAGE_SIZE - size)
			return 0;
	}
	size -= copy_from_user_nmi(to, word, size);
	scratch->may_read |= size;
	return size;
}

#ifdef CONFIG_UPROBES
/* Shows the return addresses that uretprobes have replaced with their trampoline's. */
static unsigned int read_user_unprobed(const struct lbrcs_sample *sample, void *to, u64 from,
				       unsigned int size)
{
	struct return_instance *next = READ_ONCE(current->utask->return_instances), probe;
	const unsigned int word = sample->is32 ? 4 : 8;
	unsigned int n;

	size = read_user(sample, to, from, size);
	/* The task may have been interrupted as it frees one. */
	for (n = 0; n < MAX_URETPROBES && next; n++, next = probe.next) {
		u64 value = 0;

		if (copy_from_kernel_nofault(&probe, next, sizeof(probe)))
			break;
		if (size < word || probe.stack - from > size - word)
			continue;
		memcpy(&value, to + (probe.stack - from), word);
		if (value && PAGE_ALIGNED(value) && !(probe.orig_ret_vaddr >> 56))
			memcpy(to + (probe.stack - from), &probe.orig_ret_vaddr, word);
	}
	return size;
}

/* An optimized uprobe is a call to a trampoline. Its handlers get registers that hide the call. */
static void hide_probe_call(struct scratch *scratch)
{
	const struct lbrcs_sample *sample = &scratch->sample;
	u64 *from = &scratch->records.from[0], ret = 0;
	s32 offset = 1;

	if (!scratch->records.nr || *from - sample->ip >= 16)
		return;
	read_user(sample, &ret, sample->sp - RED_ZONE - sizeof(ret), sizeof(ret));
	read_user(sample, &offset, *from + 1, sizeof(offset));
	if (ret == *from + 5 && PAGE_ALIGNED(ret + offset))
		*from = lbrcs_marker(LBRCS_PADDING, 0);
}

/* Returns false in the uretprobe trampoline, whose return address is not on the stack. */
static bool allow_for_uprobes(struct scratch *scratch)
{
	struct lbrcs_sample *sample = &scratch->sample;
	const u8 *insn = compat_probed_instruction();

	if (likely(!current->utask))
		return true;
	if (READ_ONCE(current->utask->return_instances))
		sample->read = read_user_unprobed;
	/* What the kernel's own walk takes for a first instruction: push %rbp, or endbr. */
	sample->at_entry = insn && (insn[0] == 0x55 || !memcmp(insn, "\xf3\x0f\x1e", 3));
	if (COMPAT_UPROBE_CALLS)
		hide_probe_call(scratch);
	/* It starts the page that the kernel maps at the very top. */
	return sample->ip < sample->main_stack[1] || offset_in_page(sample->ip) >= TRAMPOLINE_SIZE;
}
#else
static bool allow_for_uprobes(struct scratch *scratch)
{
	return true;
}
#endif

static u64 read_target(const struct lbrcs_sample *sample, unsigned int index)
{
	return lbrcs_cpu_target(index);
}

static u64 read_reg(const struct lbrcs_sample *sample, enum lbrcs_reg reg)
{
#define AT(name) offsetof(struct pt_regs, name)
	static const u8 offsets[LBRCS_REGS] = {
		AT(ax), AT(dx), AT(cx), AT(bx), AT(si), AT(di), AT(bp), AT(sp),
		AT(r8), AT(r9), AT(r10), AT(r11), AT(r12), AT(r13), AT(r14), AT(r15),
	};
#undef AT
	const void *regs = scratch_of(sample)->regs;
	u64 value = regs ? *(const u64 *)(regs + offsets[reg]) : 0;

	return sample->is32 ? (u32)value : value;
}

static struct lbrcs_frame_rule *find_rule(const struct lbrcs_sample *sample, u64 address,
					  int *budget)
{
	return lbrcs_lookup_rule(&scratch_of(sample)->lookup, sample, address, budget);
}

static struct lbrcs_frame_size *find_size(const struct lbrcs_sample *sample, u64 address,
					  bool create)
{
	return lbrcs_lookup_size(&scratch_of(sample)->lookup, address, create);
}

static void describe_rules(struct scratch *scratch, const struct mm_struct *mm)
{
	const bool tables = READ_ONCE(lbrcs_tables_in_use), device = lbrcs_helper_present();
	struct lbrcs_sample *sample = &scratch->sample;

	scratch->lookup.has_device = device;
	scratch->lookup.device_rules = device ? lbrcs_rules_of(mm) : NULL;
	sample->has_rules = tables || device;
	sample->rule = find_rule;
	sample->size = tables ? find_size : NULL;
}

static void describe(struct scratch *scratch, struct pt_regs *regs, const struct mm_struct *mm)
{
	const u64 stack = mm->start_stack, stack_size = READ_ONCE(mm->stack_vm) << PAGE_SHIFT;
	const bool is32 = !user_64bit_mode(regs);
	const u64 mask = is32 ? U32_MAX : U64_MAX;
	struct lbrcs_sample *sample = &scratch->sample;

	sample->ip = regs->ip;
	sample->sp = regs->sp & mask;
	sample->bp = regs->bp & mask;
	sample->dx = regs->dx;
	sample->at_entry = false;
	sample->is32 = is32;
	/* The stack pointer may be ahead of the mapping by a frame. */
	sample->main_stack[0] = stack - min(stack, stack_size + LBRCS_MAX_FRAME);
	sample->main_stack[1] = stack;
	/* C libraries put a thread's control block right above its stack. */
	sample->thread_stack = thread_group_leader(current) ? 0 : current->thread.fsbase;
	sample->code[0] = mm->start_code;
	sample->code[1] = mm->end_code;
	sample->libraries = is32 ? U32_MAX : mm->mmap_base;
	sample->records = &scratch->records;
	sample->read = read_user;
	sample->target = read_target;
	sample->reg = read_reg;
	scratch->regs = regs;
	scratch->may_read = false;

	/* The child will use the stack, so vfork() keeps its return address in a register. */
	sample->ret_in_register = 0;
	if (unlikely(regs->orig_ax == __NR_vfork) && !is32 && scratch->records.nr &&
	    regs->di - scratch->records.from[0] < 16)
		sample->ret_in_register = regs->di;
}

/* Returns false if the registers cannot be made to agree. */
static bool allow_for_entry(struct scratch *scratch, const struct lbrcs_moment *moment)
{
	struct lbrcs_sample *sample = &scratch->sample;

	sample->outdated = moment->phase == LBRCS_IN_ENTRY_CODE;
	if (likely(moment->phase != LBRCS_IN_SAVING))
		return true;
	if (!is_user(moment->ip))
		return false;
	sample->ip = moment->ip;
	sample->sp = moment->sp;
	sample->bp = moment->bp;
	scratch->regs = NULL;
	return true;
}

static void build(struct scratch *scratch, struct lbrcs_task *armed, struct pt_regs *regs,
		  const struct lbrcs_request *request, struct lbrcs_chain *chain)
{
	const unsigned int wary = READ_ONCE(armed->wary), max = chain->max;
	/* Repair the LBR only if the saved user registers are known to be current. */
	const bool settled = request->moment.phase == LBRCS_IN_USER || in_task();

	describe(scratch, regs, current->mm);
	describe_rules(scratch, current->mm);
	scratch->sample.careful = wary;
	scratch->sample.settled = settled;
	pagefault_disable();
	if (!allow_for_entry(scratch, &request->moment) || !allow_for_uprobes(scratch))
		chain->max = 1;
	lbrcs_chain_build(&scratch->walk, &scratch->sample, chain);
	pagefault_enable();
	chain->max = max;

	chain->irregular &= settled;
	WRITE_ONCE(armed->wary, lbrcs_chain_wariness(chain, wary));
	if (unlikely(chain->stale) && settled && lbrcs_cpu_repair(&scratch->records, chain->stale))
		lbrcs_count(LBRCS_STAT_REPAIRS, 1);
	if (unlikely(chain->contradicted))
		lbrcs_count(LBRCS_STAT_RULES_CONTRADICTED, chain->contradicted);
	if (chain->miss)
		lbrcs_helper_report(chain->miss, chain->miss_sp, scratch->sample.is32);
}

static void count_chain(const struct lbrcs_chain *chain)
{
	unsigned int kind = LBRCS_STAT_IP_ONLY;
	int source;

	BUILD_BUG_ON(LBRCS_STAT_FRAMES_LBR + LBRCS_SOURCES != LBRCS_STAT_END_ROOT);
	BUILD_BUG_ON(LBRCS_STAT_END_ROOT + LBRCS_ENDS != LBRCS_STAT_IP_ONLY);

	/* The first source that gave a frame names the chain. */
	for (source = LBRCS_SOURCES - 1; source >= 0; source--) {
		if (!chain->frames[source])
			continue;
		lbrcs_count(LBRCS_STAT_FRAMES_LBR + source, chain->frames[source]);
		kind = LBRCS_STAT_CHAINS_LBR + min_t(int, source, LBRCS_FROM_FP);
	}
	lbrcs_count(kind, 1);
	lbrcs_count(LBRCS_STAT_END_ROOT + chain->end, 1);
}

/* Guests, and segments with a base, are left to the kernel. */
static bool is_plain_user_code(struct pt_regs *regs)
{
	return current->mm && !(current->flags & (PF_VCPU | PF_KTHREAD | PF_IO_WORKER)) &&
	       (user_64bit_mode(regs) || (regs->cs == __USER32_CS && regs->ss == __USER_DS));
}

/**
 * lbrcs_sample_chain() - build the current task's chain
 * @request: who asks, and how
 * @regs: the task's user registers
 * @chain: as for lbrcs_chain_build()
 *
 * Context: Any, with preemption off and the switch on.
 * Return: false if there is none, and the kernel's own walk is to be used.
 */
bool lbrcs_sample_chain(struct lbrcs_request *request, struct pt_regs *regs,
			struct lbrcs_chain *chain)
{
	struct scratches *levels = this_cpu_read(scratches);
	struct scratch *scratch = &levels->level[interrupt_context_level()];
	struct lbrcs_task *armed;
	enum lbrcs_calls calls;
	bool wanted;

	if (unlikely(!is_plain_user_code(regs) || scratch->in_use))
		return false;
	WRITE_ONCE(scratch->in_use, true);
	barrier();

	calls = lbrcs_cpu_calls(&scratch->records, &armed);
	lbrcs_lookup_begin(&scratch->lookup);
	wanted = likely(armed && scratch->lookup.space) || lbrcs_demand_missed();

	if (likely(calls >= LBRCS_CALLS_SAVED)) {
		request->top = scratch->records.top;
		build(scratch, armed, regs, request, chain);
		request->cost = (LBRCS_BUDGET - scratch->walk.budget) * INSTRUCTIONS_PER_UNIT;
		if (!request->quiet)
			count_chain(chain);
	} else if (!request->quiet && wanted) {
		lbrcs_count(armed ? LBRCS_STAT_HELD : LBRCS_STAT_UNARMED, 1);
	}

	lbrcs_lookup_end(&scratch->lookup);
	WRITE_ONCE(scratch->in_use, false);
	return calls >= LBRCS_CALLS_SAVED;
}
