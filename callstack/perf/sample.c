// SPDX-License-Identifier: GPL-2.0
/* Runs the chain builder on the current task, and acts on its findings. */

#include <linux/mm.h>
#include <linux/percpu.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/segment.h>

#include "cut.h"
#include "fast_walk.h"
#include "lbr/context_switch.h"
#include "sample.h"
#include "unwind/walk.h"
#include "uprobes.h"
#include "util/stats.h"

/* As many frames as perf takes by default. */
#define TRIAL_DEPTH	PERF_MAX_STACK_DEPTH
/* What the kernel's unwinder takes for one of its own frames, and how many are allowed for. */
#define COST_KERNEL_FRAME	450
#define MAX_KERNEL_FRAMES	64U

/**
 * struct scratch - room for one chain
 * @view: the task's memory and rules
 * @regs: the user registers, or NULL if only those in @view are current
 * @in_use: against an exception that asks for a chain while one is being built
 * @records: the task's calls
 * @walk: the builder's own
 * @ips: for a chain that nobody has asked for
 *
 * Each CPU has one for each context level, which uses it with preemption off.
 */
struct scratch {
	struct lbrcs_view view;
	const struct pt_regs *regs;
	bool in_use;
	struct lbrcs_records records;
	union {
		struct lbrcs_walk walk;
		u64 ips[TRIAL_DEPTH];
	};
};

/* Constant between lbrcs_sample_init() and lbrcs_sample_exit(). */
struct scratches {
	struct scratch level[PERF_NR_CONTEXTS];
};

/* Not from the per-CPU allocator, whose limit they are close to. */
static DEFINE_PER_CPU(struct scratches *, scratches);

static u64 read_target(struct lbrcs_sample *sample, unsigned int index)
{
	return lbrcs_cpu_target(index);
}

static u64 read_reg(struct lbrcs_sample *sample, enum lbrcs_reg reg)
{
#define AT(name) offsetof(struct pt_regs, name)
	static const u8 offsets[LBRCS_REGS] = {
		AT(ax), AT(dx), AT(cx), AT(bx), AT(si), AT(di), AT(bp), AT(sp),
		AT(r8), AT(r9), AT(r10), AT(r11), AT(r12), AT(r13), AT(r14), AT(r15),
	};
#undef AT
	const void *regs = container_of(sample, struct scratch, view.sample)->regs;
	u64 value = regs ? *(const u64 *)(regs + offsets[reg]) : 0;

	return sample->is32 ? (u32)value : value;
}

static struct lbrcs_frame_rule *find_rule(struct lbrcs_sample *sample, u64 address)
{
	return lbrcs_lookup_rule(&lbrcs_view_of(sample)->lookup, sample, address);
}

static struct lbrcs_frame_size *find_size(struct lbrcs_sample *sample, u64 address, bool create)
{
	return lbrcs_lookup_size(&lbrcs_view_of(sample)->lookup, address, create);
}

/* Sets what is the same for every sample. */
static void connect(struct scratch *scratch)
{
	struct lbrcs_sample *sample = &scratch->view.sample;

	scratch->view.lookup.budget = &sample->budget;
	sample->records = &scratch->records;
	sample->read_code = lbrcs_read_code;
	sample->target = read_target;
	sample->reg = read_reg;
	sample->code_at = lbrcs_code_at;
	sample->rule = find_rule;
}

static void describe_rules(struct lbrcs_sample *sample)
{
	sample->has_rules = READ_ONCE(lbrcs_tables_in_use);
	sample->size = sample->has_rules ? find_size : NULL;
}

static void describe(struct scratch *scratch, struct pt_regs *regs, const struct mm_struct *mm)
{
	const u64 stack = mm->start_stack, stack_size = READ_ONCE(mm->stack_vm) << PAGE_SHIFT;
	const bool is32 = !user_64bit_mode(regs);
	const u64 mask = is32 ? U32_MAX : U64_MAX;
	struct lbrcs_sample *sample = &scratch->view.sample;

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
	sample->read = lbrcs_read_stack;
	scratch->regs = regs;

	/* The child will use the stack, so vfork() keeps its return address in a register. */
	sample->ret_in_register = 0;
	if (unlikely(regs->orig_ax == __NR_vfork) && !is32 && scratch->records.nr &&
	    regs->di - scratch->records.from[0] < 16)
		sample->ret_in_register = regs->di;
}

/* Returns false if the registers cannot be made to agree. */
static bool allow_for_entry(struct scratch *scratch, const struct lbrcs_moment *moment)
{
	struct lbrcs_sample *sample = &scratch->view.sample;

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
	const unsigned int wary = armed ? READ_ONCE(armed->wary) : 0, max = chain->max;
	/* Repair the LBR only if the saved user registers are known to be current. */
	const bool settled = request->moment.phase == LBRCS_IN_USER || in_task();

	describe(scratch, regs, current->mm);
	scratch->view.sample.careful = wary;
	scratch->view.sample.settled = settled;
	if (!allow_for_entry(scratch, &request->moment) ||
	    !lbrcs_allow_for_uprobes(&scratch->view.sample, &scratch->records))
		chain->max = 1;
	lbrcs_chain_build(&scratch->walk, &scratch->view.sample, chain);
	chain->max = max;

	chain->irregular &= settled;
	if (armed)
		WRITE_ONCE(armed->wary, lbrcs_chain_wariness(chain, wary));
	/* A table that is still to be read is no reason. */
	if (armed && settled &&
	    (chain->sites || (chain->beyond_rules && !scratch->view.lookup.incomplete)))
		lbrcs_cpu_keep_all(armed);
	if (unlikely(chain->stale) && settled && lbrcs_cpu_repair(&scratch->records, chain->stale))
		lbrcs_count(LBRCS_STAT_REPAIRS, 1);
	if (unlikely(chain->contradicted)) {
		lbrcs_count(LBRCS_STAT_RULES_CONTRADICTED, chain->contradicted);
		if (scratch->view.lookup.cache)
			scratch->view.lookup.cache->has_contradictions = true;
	}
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

/* A chain of the fast walk has all its frames from rules. */
static __always_inline void count_fast_chain(const struct lbrcs_chain *chain)
{
	lbrcs_count(chain->nr > 1 ? LBRCS_STAT_CHAINS_RULES : LBRCS_STAT_IP_ONLY, 1);
	lbrcs_count(LBRCS_STAT_FRAMES_RULES, chain->nr - 1);
	lbrcs_count(LBRCS_STAT_END_ROOT + chain->end, 1);
}

/* Guests, and segments with a base, are left to the kernel. */
static __always_inline bool is_plain_user_code(struct pt_regs *regs)
{
	return current->mm && !(current->flags & (PF_VCPU | PF_KTHREAD | PF_IO_WORKER)) &&
	       (user_64bit_mode(regs) || (regs->cs == __USER32_CS && regs->ss == __USER_DS));
}

/* This context level's scratch space, set up for the current task; or NULL. */
static __always_inline struct scratch *get_scratch(struct pt_regs *regs, enum lbrcs_phase phase)
{
	struct scratch *scratch = &this_cpu_read(scratches)->level[interrupt_context_level()];
	struct lbrcs_view *view = &scratch->view;

	if (unlikely(!is_plain_user_code(regs) || scratch->in_use))
		return NULL;
	WRITE_ONCE(scratch->in_use, true);
	pagefault_disable();
	lbrcs_lookup_begin(&view->lookup);
	view->sample.budget = LBRCS_BUDGET;
	view->may_read = phase == LBRCS_IN_USER;
	view->page = 1;
	view->anon_code[0] = 1;
	view->anon_code[1] = 1;
	view->missing = 1;
	return scratch;
}

static __always_inline void put_scratch(struct scratch *scratch)
{
	lbrcs_lookup_end(&scratch->view.lookup);
	pagefault_enable();
	WRITE_ONCE(scratch->in_use, false);
}

static __always_inline bool build_fast(struct scratch *scratch, struct pt_regs *regs,
				       enum lbrcs_phase phase, struct lbrcs_chain *chain)
{
	struct lbrcs_view *view = &scratch->view;
	u64 word;

	if (unlikely(!view->lookup.cache || !READ_ONCE(lbrcs_tables_in_use) ||
		     !user_64bit_mode(regs) || lbrcs_has_hit_uprobe()))
		return false;
	/* An NMI may find the kernel on other page tables, which only a read can tell. */
	if (phase != LBRCS_IN_USER &&
	    (phase != LBRCS_IN_KERNEL ||
	     !lbrcs_read_stack(&view->sample, &word, regs->sp, sizeof(word))))
		return false;
	view->sample.is32 = false;
	return lbrcs_fast_walk(view, regs, chain);
}

/* Whether the current task can do without its older records. Context: Hard IRQ. */
static bool rules_suffice(void)
{
	struct lbrcs_chain chain = { .max = TRIAL_DEPTH };
	struct pt_regs *regs = current_pt_regs();
	struct scratch *scratch;
	bool suffice;

	/* --call-graph lbr has nothing but the records. */
	if (lbrcs_events_count(LBRCS_USE_CALL_STACK))
		return false;
	scratch = get_scratch(regs, LBRCS_IN_KERNEL);
	if (!scratch)
		return false;
	chain.ips = scratch->ips;
	suffice = build_fast(scratch, regs, LBRCS_IN_KERNEL, &chain);
	put_scratch(scratch);
	return suffice;
}

/* Arms the task if it should be, and counts a sample that the LBR does not have the calls for. */
static void note_request(const struct scratch *scratch, const struct lbrcs_request *request)
{
	const struct lbrcs_task *armed = lbrcs_task_find(current);
	const bool wanted = (armed && scratch->view.lookup.space) || lbrcs_demand_missed();

	if (request->quiet || !wanted || !lbrcs_cpus_use_lbr())
		return;
	if (!armed)
		lbrcs_count(LBRCS_STAT_UNARMED, 1);
	else if (lbrcs_cpu_is_held(armed))
		lbrcs_count(LBRCS_STAT_HELD, 1);
}

static noinline bool build_slow(struct scratch *scratch, struct lbrcs_request *request,
				struct pt_regs *regs, struct lbrcs_chain *chain)
{
	struct lbrcs_task *armed;
	const enum lbrcs_calls calls = lbrcs_cpu_calls(&scratch->records, &armed);

	describe_rules(&scratch->view.sample);
	/* With neither calls nor rules, there is nothing to add to the kernel's own walk. */
	if (calls < LBRCS_CALLS_SAVED &&
	    (chain->sites || !scratch->view.sample.has_rules || !scratch->view.lookup.space))
		return false;
	request->top = scratch->records.top;
	build(scratch, armed, regs, request, chain);
	if (!request->quiet)
		count_chain(chain);
	return true;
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
	struct scratch *scratch = get_scratch(regs, request->moment.phase);
	int budget = LBRCS_BUDGET;
	bool built = true;

	if (unlikely(!scratch))
		return false;
	if (request->kernel_frames) {
		budget -= min(request->kernel_frames, MAX_KERNEL_FRAMES) * COST_KERNEL_FRAME;
		scratch->view.sample.budget = budget;
	}
	if (unlikely(!scratch->view.lookup.space || !lbrcs_cpu_is_live()))
		note_request(scratch, request);
	if (likely(!chain->sites && build_fast(scratch, regs, request->moment.phase, chain)))
		count_fast_chain(chain);
	else
		built = build_slow(scratch, request, regs, chain);
	if (unlikely(built && chain->end != LBRCS_END_ROOT && !request->quiet))
		lbrcs_cut_count(&scratch->view, chain);
	request->cost = budget - scratch->view.sample.budget;
	put_scratch(scratch);
	return built;
}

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
	int cpu, level;

	for_each_possible_cpu(cpu) {
		per_cpu(scratches, cpu) = kvzalloc_node(sizeof(struct scratches), GFP_KERNEL,
							cpu_to_node(cpu));
		if (!per_cpu(scratches, cpu)) {
			lbrcs_sample_exit();
			return -ENOMEM;
		}
		for (level = 0; level < PERF_NR_CONTEXTS; level++)
			connect(&per_cpu(scratches, cpu)->level[level]);
	}
	lbrcs_cpus_keep_few_if(rules_suffice);
	return 0;
}
