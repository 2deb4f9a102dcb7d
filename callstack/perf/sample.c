// SPDX-License-Identifier: GPL-2.0
/* Runs the walker on the current task, and acts on its findings. */

#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/percpu.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/segment.h>

#include "cut.h"
#include "lbr/context_switch.h"
#include "sample.h"
#include "unwind/walker.h"
#include "uprobes.h"
#include "user_memory.h"
#include "util/stats.h"

/* As many frames as perf takes by default. */
#define TRIAL_DEPTH	PERF_MAX_STACK_DEPTH
/* The steps that one of the sample's kernel frames counts as, and how many are allowed for. */
#define STEPS_PER_KERNEL_FRAME	4
#define MAX_KERNEL_FRAMES	64U
/* Each sample that finds stale records makes this many more wary of them, up to a limit. */
#define WARY_STEP		32
#define WARY_MAX		1024

static bool reads_code __read_mostly = true;
module_param_named(code, reads_code, bool, 0644);
MODULE_PARM_DESC(code, "Read the machine code, where a table is missing or wrong (default: Y)");

/**
 * struct scratch - room for one chain
 * @view: the task's memory and rules
 * @regs: the user registers, or NULL if only those in @view are current
 * @in_use: against an exception that asks for a chain while one is being built
 * @has_records: @records has been read for this sample
 * @position: for lbrcs_cpu_source()
 * @records: the task's calls
 * @sources: the walker's own
 * @ips: for a chain that nobody has asked for
 *
 * Each CPU has one for each context level, which uses it with preemption off.
 */
struct scratch {
	struct lbrcs_view view;
	const struct pt_regs *regs;
	bool in_use;
	bool has_records;
	int position;
	struct lbrcs_records records;
	struct lbrcs_sources sources;
	u64 ips[TRIAL_DEPTH];
};

/* Constant between lbrcs_sample_init() and lbrcs_sample_exit(). */
struct scratches {
	struct scratch level[PERF_NR_CONTEXTS];
};

/* Not from the per-CPU allocator, whose limit they are close to. */
static DEFINE_PER_CPU(struct scratches *, scratches);

static struct scratch *scratch_of(struct lbrcs_sample *sample)
{
	return container_of(sample, struct scratch, view.lookup.sample);
}

static u64 read_record(struct lbrcs_sample *sample, unsigned int index)
{
	sample->text.steps -= 2;
	return lbrcs_cpu_source(index, &scratch_of(sample)->position);
}

static const struct lbrcs_records *read_records(struct lbrcs_sample *sample, bool *wary)
{
	struct scratch *scratch = scratch_of(sample);
	struct lbrcs_task *armed;

	lbrcs_cpu_calls(&scratch->records, &armed);
	if (unlikely(lbrcs_has_hit_uprobe()))
		lbrcs_hide_probe_call(sample, &scratch->records);
	sample->text.steps -= 2 + scratch->records.nr / 2;
	scratch->has_records = true;
	*wary = armed && READ_ONCE(armed->wary);
	return &scratch->records;
}

static u64 read_target(struct lbrcs_sample *sample, unsigned int index)
{
	sample->text.steps -= 2;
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
	const void *regs = scratch_of(sample)->regs;
	u64 value = regs ? *(const u64 *)(regs + offsets[reg]) : 0;

	return sample->text.is32 ? (u32)value : value;
}

/* Sets what is the same for every sample. */
static void connect(struct lbrcs_sample *sample)
{
	sample->text.read = lbrcs_read_code;
	sample->reg = read_reg;
	sample->code_at = lbrcs_code_at;
	sample->region_at = lbrcs_region_at;
	sample->table_rule = lbrcs_table_rule;
	sample->record = read_record;
	sample->records = read_records;
	sample->target = read_target;
}

/* For a sample that has interrupted the kernel. Returns false if its stack cannot be walked. */
static bool allow_for_kernel(struct scratch *scratch, const struct lbrcs_moment *moment)
{
	struct lbrcs_sample *sample = &scratch->view.lookup.sample;
	u64 word;

	sample->outdated = moment->phase == LBRCS_IN_ENTRY_CODE;
	if (unlikely(moment->phase == LBRCS_IN_SAVING)) {
		if (!lbrcs_is_user(moment->ip))
			return false;
		sample->ip = moment->ip;
		sample->sp = moment->sp;
		sample->bp = moment->bp;
		scratch->regs = NULL;
	}
	/* An NMI may find the kernel on other page tables, which only a read can tell. */
	lbrcs_read_stack(sample, &word, sample->sp, sizeof(word));
	return true;
}

static __always_inline void walk(struct scratch *scratch, struct pt_regs *regs,
				 const struct lbrcs_moment *moment, struct lbrcs_chain *chain)
{
	struct lbrcs_sample *sample = &scratch->view.lookup.sample;
	const unsigned int max = chain->max;

	sample->ip = regs->ip;
	sample->sp = regs->sp;
	sample->bp = regs->bp;
	sample->text.is32 = !user_64bit_mode(regs);
	if (unlikely(sample->text.is32)) {
		sample->sp = (u32)sample->sp;
		sample->bp = (u32)sample->bp;
	}
	sample->main_stack = current->mm->start_stack;
	/* C libraries put a thread's control block right above its stack. */
	sample->thread_stack = thread_group_leader(current) ? 0 : current->thread.fsbase;
	sample->reads_code = READ_ONCE(reads_code);
	sample->at_entry = false;
	sample->outdated = false;
	sample->read_stack = lbrcs_read_stack;
	scratch->regs = regs;
	scratch->has_records = false;
	scratch->position = -1;

	if ((moment->phase != LBRCS_IN_USER && !allow_for_kernel(scratch, moment)) ||
	    (unlikely(lbrcs_has_hit_uprobe()) && !lbrcs_allow_for_uprobes(sample)))
		chain->max = 1;
	lbrcs_walk(sample, &scratch->sources, chain);
	chain->max = max;
}

/* Only for a sample whose registers are known to be current. */
static void tend_lbr(struct scratch *scratch, const struct lbrcs_chain *chain)
{
	struct lbrcs_task *armed = lbrcs_task_find(current);
	const struct lbrcs_findings *found = chain->found;
	unsigned int wary;

	if (!armed)
		return;
	wary = READ_ONCE(armed->wary);
	WRITE_ONCE(armed->wary, found->irregular ? min(wary + WARY_STEP, WARY_MAX + 0U) :
						   wary - !!wary);
	/* A table that is still loading is no reason to save the whole LBR from now on. */
	if (chain->sites || (found->needs_lbr && !scratch->view.lookup.incomplete))
		lbrcs_cpu_keep_all(armed);
	if (unlikely(found->stale) && lbrcs_cpu_repair(&scratch->records, found->stale))
		lbrcs_count(LBRCS_STAT_REPAIRS, 1);
}

static __always_inline void count_chain(const struct lbrcs_chain *chain)
{
	const struct lbrcs_findings *found = chain->found;
	unsigned int by_rules = chain->nr - 1, kind = LBRCS_STAT_CHAINS_RULES, source;

	BUILD_BUG_ON(LBRCS_STAT_FRAMES_LBR + LBRCS_SOURCES != LBRCS_STAT_END_ROOT);
	BUILD_BUG_ON(LBRCS_STAT_END_ROOT + LBRCS_ENDS != LBRCS_STAT_IP_ONLY);

	if (unlikely(chain->links)) {
		lbrcs_count(LBRCS_STAT_FRAMES_FP, chain->links);
		by_rules -= chain->links;
		kind = by_rules ? kind : LBRCS_STAT_CHAINS_FP;
	}
	if (unlikely(found)) {
		kind = LBRCS_STAT_CHAINS_RULES;
		for (source = 0; source < LBRCS_SOURCES; source++) {
			lbrcs_count(LBRCS_STAT_FRAMES_LBR + source, found->frames[source]);
			by_rules -= found->frames[source];
		}
		if (found->frames[LBRCS_FROM_LBR])
			kind = LBRCS_STAT_CHAINS_LBR;
		else if (!by_rules && !found->frames[LBRCS_FROM_RULES])
			kind = LBRCS_STAT_CHAINS_FP;
	}
	lbrcs_count(chain->nr > 1 ? kind : LBRCS_STAT_IP_ONLY, 1);
	lbrcs_count(LBRCS_STAT_FRAMES_RULES, by_rules);
	lbrcs_count(LBRCS_STAT_END_ROOT + chain->end, 1);
}

/* The walker knows only that its sources have failed, and not what they have lacked. */
static enum lbrcs_end cause_of_cut(struct lbrcs_view *view, const struct lbrcs_chain *chain)
{
	struct lbrcs_lookup *lookup = &view->lookup;
	const bool incomplete = lookup->incomplete;
	struct lbrcs_region region;
	bool loading;

	if (view->swapped)
		return LBRCS_END_SWAPPED;
	lookup->incomplete = lookup->space && !lbrcs_space_is_scanned(lookup->space);
	lbrcs_region_at(&lookup->sample, chain->ips[chain->nr - 1] - (chain->nr > 1), &region);
	loading = lookup->incomplete && !region.key;
	lookup->incomplete = incomplete;
	return loading ? LBRCS_END_LOADING : chain->end;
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
	struct lbrcs_view *view;

	/* Or the compiler works the address out again for each field. */
	OPTIMIZER_HIDE_VAR(scratch);
	view = &scratch->view;
	if (unlikely(!is_plain_user_code(regs) || scratch->in_use))
		return NULL;
	WRITE_ONCE(scratch->in_use, true);
	pagefault_disable();
	lbrcs_lookup_begin(&view->lookup);
	view->lookup.sample.text.steps = LBRCS_STEPS;
	view->lookup.sample.may_read = phase == LBRCS_IN_USER;
	view->page = LBRCS_NO_PAGE;
	view->anon_code[0] = 1;
	view->anon_code[1] = 1;
	view->missing = 1;
	view->hidden = 1;
	view->swapped = false;
	return scratch;
}

static __always_inline void put_scratch(struct scratch *scratch)
{
	lbrcs_lookup_end(&scratch->view.lookup);
	pagefault_enable();
	WRITE_ONCE(scratch->in_use, false);
}

/* Whether the current task can do without its older records. Context: Hard IRQ. */
static bool rules_suffice(void)
{
	const struct lbrcs_moment moment = { .phase = LBRCS_IN_KERNEL };
	struct lbrcs_chain chain = { .max = TRIAL_DEPTH };
	struct pt_regs *regs = current_pt_regs();
	struct scratch *scratch;
	bool suffice;

	/*
	 * --call-graph lbr has nothing but the records. With no tables, neither has a forked
	 * child for its outer frames: their code is not mapped until it runs.
	 */
	if (lbrcs_events_count(LBRCS_USE_CALL_STACK) || !lbrcs_demand_reads_tables())
		return false;
	scratch = get_scratch(regs, LBRCS_IN_KERNEL);
	if (!scratch)
		return false;
	chain.ips = scratch->ips;
	walk(scratch, regs, &moment, &chain);
	/* A cold cache is no reason to keep more. A later sample can still ask for it. */
	suffice = (chain.end <= LBRCS_END_DEPTH || chain.end == LBRCS_END_BUDGET) &&
		  !(chain.found && chain.found->needs_lbr);
	put_scratch(scratch);
	return suffice;
}

/* Arms the task if it should be, and counts a sample that the LBR does not have the calls for. */
static void note_request(const struct scratch *scratch, const struct lbrcs_request *request)
{
	const struct lbrcs_task *armed = lbrcs_task_find(current);
	const struct lbrcs_space *space = scratch->view.lookup.space;
	const bool wanted = (armed && space) || lbrcs_demand_missed(space);

	if (request->quiet || !wanted || !lbrcs_cpus_use_lbr())
		return;
	if (!armed)
		lbrcs_count(LBRCS_STAT_UNARMED, 1);
	else if (lbrcs_cpu_is_held(armed))
		lbrcs_count(LBRCS_STAT_HELD, 1);
}

/* Whether the parameters leave any source of rules. Context: Any. */
bool lbrcs_sample_has_rules(void)
{
	return READ_ONCE(reads_code) || lbrcs_demand_reads_tables();
}

/* Whether the LBR has the current task's calls, or its entry has. */
static bool has_calls(void)
{
	const struct lbrcs_task *armed = lbrcs_task_find(current);

	return lbrcs_cpu_is_live() || (armed && !armed->held && lbrcs_cpus_use_lbr());
}

/**
 * lbrcs_sample_chain() - build the current task's chain
 * @request: who asks, and how
 * @regs: the task's user registers
 * @chain: as for lbrcs_walk()
 *
 * Context: Any, with preemption off and the switch on.
 * Return: false if there is none, and the kernel's own walk is to be used.
 */
bool lbrcs_sample_chain(struct lbrcs_request *request, struct pt_regs *regs,
			struct lbrcs_chain *chain)
{
	struct scratch *scratch = get_scratch(regs, request->moment->phase);
	struct lbrcs_lookup *lookup;
	int steps;

	if (unlikely(!scratch))
		return false;
	lookup = &scratch->view.lookup;
	if (unlikely(!lookup->space || !lbrcs_cpu_is_live())) {
		note_request(scratch, request);
		/* With neither calls nor rules, the kernel's own walk is as good. */
		if (!has_calls() && (chain->sites || !lookup->space || !lbrcs_sample_has_rules())) {
			put_scratch(scratch);
			return false;
		}
	}
	steps = LBRCS_STEPS -
		min(request->kernel_frames, MAX_KERNEL_FRAMES) * STEPS_PER_KERNEL_FRAME;
	lookup->sample.text.steps = steps;
	walk(scratch, regs, request->moment, chain);

	if (unlikely(chain->found)) {
		request->top = scratch->records.top;
		lbrcs_count(LBRCS_STAT_RULES_CONTRADICTED, chain->found->contradicted);
		if (scratch->has_records && (request->moment->phase == LBRCS_IN_USER || in_task()))
			tend_lbr(scratch, chain);
	}
	if (unlikely(chain->end > LBRCS_END_DEPTH))
		chain->end = cause_of_cut(&scratch->view, chain);
	if (likely(!request->quiet))
		count_chain(chain);
	if (unlikely(chain->end != LBRCS_END_ROOT && !request->quiet))
		lbrcs_cut_count(&scratch->view, chain);
	request->steps = steps - lookup->sample.text.steps;
	put_scratch(scratch);
	return true;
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
			connect(&per_cpu(scratches, cpu)->level[level].view.lookup.sample);
	}
	lbrcs_cpus_keep_few_if(rules_suffice);
	return 0;
}
