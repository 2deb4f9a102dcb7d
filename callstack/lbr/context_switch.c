// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps each CPU's LBR in step with the task that the CPU runs.
 *
 * An armed task's calls are in the LBR while it is live there, and otherwise in
 * its entry. It must be live whenever it runs user code. If it cannot be, its
 * calls are dropped: what it did meanwhile is unknown.
 *
 * Each record costs a switch two MSR accesses. So a task that is switched often
 * has its stack walked. If rules give all of it, switches keep only its
 * newest few calls from then on, until a chain turns out to need more.
 */

#include <linux/cpuhotplug.h>
#include <linux/hardirq.h>
#include <linux/irq_work.h>
#include <linux/jiffies.h>
#include <linux/log2.h>
#include <linux/moduleparam.h>
#include <linux/mutex.h>
#include <linux/percpu.h>
#include <linux/smp.h>

#include "context_switch.h"

/* A task is walked after this many switches, then ever more rarely, down to the second. */
#define FIRST_REVIEW	16
#define REVIEW_INTERVAL	1024
/* After a chain that needed more than rules, it keeps all its calls for this many switches. */
#define FORGET_NEED	4096

DEFINE_PER_CPU(struct lbrcs_cpu, lbrcs_cpu);

/* The parameter, and whether the CPUs are set up. Written under param_lock. */
static DEFINE_MUTEX(param_lock);
static bool lbr_allowed __read_mostly = true;
static bool started;

/* Set once, before any task is armed. */
static enum cpuhp_state hotplug_state;
static bool (*rules_suffice)(void);

/* Whether there is an LBR that the module may use. Context: Any. */
bool lbrcs_cpus_use_lbr(void)
{
	return READ_ONCE(lbr_allowed) && lbrcs_lbr_depth();
}

/* Only NMIs on this CPU read the flags concurrently, so compiler barriers are enough. */
static __always_inline void set_flag(bool *flag, bool value)
{
	barrier();
	WRITE_ONCE(*flag, value);
	barrier();
}

static __always_inline struct lbrcs_cpu *begin(void)
{
	struct lbrcs_cpu *cpu = this_cpu_ptr(&lbrcs_cpu);

	lockdep_assert_irqs_disabled();
	set_flag(&cpu->busy, true);
	return cpu;
}

static __always_inline void end(struct lbrcs_cpu *cpu)
{
	set_flag(&cpu->busy, false);
}

static __always_inline void save(struct lbrcs_cpu *cpu)
{
	if (!cpu->live)
		return;
	lbrcs_lbr_save(&cpu->armed->records, cpu->armed->keeps_few);
	set_flag(&cpu->live, false);
}

static __always_inline bool try_restore(struct lbrcs_cpu *cpu)
{
	struct lbrcs_task *armed = cpu->armed;

	if (unlikely(!lbrcs_lbr_restore(&armed->records, armed->keeps_few)))
		return false;
	/* A new entry may have the address of a freed one, but has no CPU. */
	cpu->foreign |= cpu->last != armed || armed->cpu != smp_processor_id() + 1;
	cpu->last = armed;
	armed->cpu = smp_processor_id() + 1;
	armed->held = false;
	set_flag(&cpu->live, true);
	return true;
}

static void drop_calls(struct lbrcs_cpu *cpu)
{
	cpu->armed->records.nr = 0;
	cpu->armed->held = true;
	set_flag(&cpu->live, false);
}

static void restore(struct lbrcs_cpu *cpu)
{
	if (cpu->armed && !cpu->live && !cpu->in_guest && !try_restore(cpu))
		drop_calls(cpu);
}

/* KVM has a preempt notifier on a task for as long as that may enter a guest. */
static __always_inline bool runs_guest(const struct task_struct *task)
{
#ifdef CONFIG_PREEMPT_NOTIFIERS
	return !hlist_empty(&task->preempt_notifiers);
#else
	return false;
#endif
}

static __always_inline struct lbrcs_task *entry_of(const struct task_struct *task)
{
	return lbrcs_cpus_use_lbr() ? lbrcs_task_find(task) : NULL;
}

/* Returns true if @task's calls are to be restored. */
static __always_inline bool turn_to(struct lbrcs_cpu *cpu, struct task_struct *task)
{
	struct lbrcs_task *armed = entry_of(task);

	save(cpu);
	WRITE_ONCE(cpu->armed, armed);
	WRITE_ONCE(cpu->in_guest, runs_guest(task));
	if (likely(armed && !cpu->in_guest))
		return true;
	lbrcs_lbr_stop();
	if (unlikely(cpu->in_guest))
		cpu->last = NULL;
	return false;
}

static __always_inline bool is_review_due(struct lbrcs_task *armed)
{
	const unsigned int n = READ_ONCE(armed->switches) + 1;

	if (armed->keeps_few)
		return READ_ONCE(armed->needs_all);
	WRITE_ONCE(armed->switches, n);
	if (n < FIRST_REVIEW || (!is_power_of_2(n) && n % REVIEW_INTERVAL))
		return false;
	if (n >= FORGET_NEED)
		WRITE_ONCE(armed->needs_all, false);
	return !READ_ONCE(armed->needs_all);
}

static noinline void switch_calls(struct task_struct *next)
{
	struct lbrcs_cpu *cpu = begin();

	if (!turn_to(cpu, next)) {
		/* It has no calls, or keeps them in its entry. */
	} else if (likely(try_restore(cpu))) {
		if (unlikely(is_review_due(cpu->armed)))
			irq_work_queue(&cpu->review_work);
	} else if (cpu->armed->records.nr) {
		/* The rival may be an event of the task that is leaving. */
		irq_work_queue(&cpu->work);
	} else {
		drop_calls(cpu);
	}
	end(cpu);
}

/**
 * lbrcs_cpu_switch() - save the current task's calls and restore the next one's
 * @next: the task that is about to run
 *
 * Context: The scheduler, with IRQs off.
 */
void lbrcs_cpu_switch(struct task_struct *next)
{
	if (READ_ONCE(lbr_allowed) || this_cpu_read(lbrcs_cpu.armed))
		switch_calls(next);
}

/* Decides how many of the current task's calls a switch keeps. Context: Hard IRQ. */
static void review(struct irq_work *work)
{
	struct lbrcs_task *armed = this_cpu_read(lbrcs_cpu.armed);
	struct lbrcs_cpu *cpu;
	bool few;

	if (!lbrcs_cpu_is_live())
		return;
	few = !READ_ONCE(armed->needs_all) && rules_suffice();
	if (few == armed->keeps_few)
		return;

	/* Either way, this leaves the LBR with nothing below the task's own calls. */
	cpu = begin();
	armed->keeps_few = false;
	save(cpu);
	if (few)
		armed->records.nr = min_t(unsigned int, armed->records.nr, LBRCS_FEW_RECORDS - 1);
	restore(cpu);
	armed->keeps_few = few;
	WRITE_ONCE(armed->switches, 0);
	end(cpu);
}

/* A chain of the current task, @armed, has needed more than rules. Any context, preemption off. */
void lbrcs_cpu_keep_all(struct lbrcs_task *armed)
{
	const bool is_news = !READ_ONCE(armed->needs_all);

	WRITE_ONCE(armed->needs_all, true);
	WRITE_ONCE(armed->switches, 0);
	/* Only once: the interrupt may be traced, and its sample would raise the next. */
	if (is_news && READ_ONCE(armed->keeps_few))
		irq_work_queue(this_cpu_ptr(&lbrcs_cpu.review_work));
}

/* @suffice tells, in a hard IRQ, whether checked rules give the current task's whole stack. */
void lbrcs_cpus_keep_few_if(bool (*suffice)(void))
{
	rules_suffice = suffice;
}

/* Context: Hard IRQ, or IRQs off outside the scheduler. */
static void catch_up(void *unused)
{
	struct lbrcs_cpu *cpu = begin();

	if (cpu->live && cpu->armed == entry_of(current)) {
		if (!lbrcs_lbr_resume())
			drop_calls(cpu);
	} else {
		turn_to(cpu, current);
	}
	restore(cpu);
	end(cpu);
}

static void catch_up_work(struct irq_work *work)
{
	catch_up(NULL);
}

/* Context: IRQs off, not NMI. */
static void release(void *unused)
{
	struct lbrcs_cpu *cpu = begin();

	save(cpu);
	lbrcs_lbr_release();
	end(cpu);
}

/* After the table has changed for the task that @cpu may be running. Process context. */
void lbrcs_cpu_catch_up(int cpu)
{
	smp_call_function_single(cpu, catch_up, NULL, true);
}

/* The same for any task. Process context; does not sleep. */
void lbrcs_cpus_catch_up(void)
{
	on_each_cpu(catch_up, NULL, true);
}

static bool needs_release(int cpu, void *unused)
{
	return !lbrcs_lbr_is_released(cpu);
}

/* Gives back every LBR, once no task is armed. Process context. */
void lbrcs_cpus_release(void)
{
	on_each_cpu_cond(needs_release, release, NULL, true);
}

/* Who has the LBR on the first CPU on which somebody else has it. Any context. */
enum lbrcs_rival lbrcs_cpus_rival(void)
{
	enum lbrcs_rival rival;
	int cpu;

	for_each_online_cpu(cpu) {
		rival = lbrcs_lbr_rival(cpu);
		if (rival)
			return rival;
		if (lbrcs_tasks_count() && READ_ONCE(per_cpu(lbrcs_cpu, cpu).in_guest))
			return LBRCS_RIVAL_GUEST;
	}
	return LBRCS_RIVAL_NONE;
}

static void on_lbr_lost(void)
{
	struct lbrcs_cpu *cpu = this_cpu_ptr(&lbrcs_cpu);

	if (cpu->live)
		drop_calls(cpu);
}

static void on_lbr_attention(void)
{
	struct lbrcs_cpu *cpu = this_cpu_ptr(&lbrcs_cpu);

	if (READ_ONCE(cpu->armed))
		irq_work_queue(&cpu->work);
}

const struct lbrcs_lbr_client lbrcs_cpu_client = {
	.lost = on_lbr_lost,
	.attention = on_lbr_attention,
};

/* Some users of the LBR stop without passing a hook, so try to take it once a jiffy. */
static void retry_soon(struct lbrcs_cpu *cpu)
{
	if (time_in_range(jiffies, cpu->retried, cpu->retried))
		return;
	cpu->retried = jiffies;
	irq_work_queue(&cpu->work);
}

/* Whether a rival keeps the current task, @armed, from the LBR. Any context, preemption off. */
bool lbrcs_cpu_is_held(const struct lbrcs_task *armed)
{
	if (!armed->held)
		return false;
	retry_soon(this_cpu_ptr(&lbrcs_cpu));
	return true;
}

/**
 * lbrcs_cpu_calls() - the current task's pending calls
 * @records: set to them; empty unless they are saved or live
 * @armed: set to the task's entry, if it is armed
 *
 * Context: Any, with preemption off.
 * Return: where they were.
 */
enum lbrcs_calls lbrcs_cpu_calls(struct lbrcs_records *records, struct lbrcs_task **armed)
{
	struct lbrcs_cpu *cpu = this_cpu_ptr(&lbrcs_cpu);
	enum lbrcs_calls found = LBRCS_CALLS_LIVE;
	unsigned long flags;

	local_irq_save(flags);
	*armed = READ_ONCE(cpu->armed);
	if (likely(lbrcs_cpu_is_live())) {
		if (unlikely(!lbrcs_lbr_peek(records)))
			found = LBRCS_CALLS_HELD;
	} else {
		/* A task that is leaving is sampled after the next one has been restored. */
		*armed = lbrcs_task_find(current);
		records->nr = 0;
		if (!lbrcs_cpus_use_lbr()) {
			found = LBRCS_CALLS_OFF;
		} else if (!*armed) {
			found = LBRCS_CALLS_UNARMED;
		} else if ((*armed)->held) {
			found = LBRCS_CALLS_HELD;
		} else {
			*records = (*armed)->records;
			found = LBRCS_CALLS_SAVED;
		}
	}
	if (unlikely(found == LBRCS_CALLS_HELD))
		retry_soon(cpu);
	local_irq_restore(flags);
	return found;
}

/**
 * lbrcs_cpu_source() - one of the current task's pending calls, at the least cost
 * @index: its place in what lbrcs_cpu_calls() would give
 * @position: -1 before a sample's first call
 *
 * Context: Any, with preemption off.
 * Return: its address, or 0 if there is none. It may be stale.
 */
u64 lbrcs_cpu_source(unsigned int index, int *position)
{
	const struct lbrcs_task *armed;
	unsigned long flags;
	u64 from = 0;

	local_irq_save(flags);
	if (likely(lbrcs_cpu_is_live())) {
		from = lbrcs_lbr_source(index, position);
	} else {
		armed = entry_of(current);
		if (armed && index < armed->records.nr)
			from = armed->records.from[index];
	}
	local_irq_restore(flags);
	return from;
}

/* The caller has set @cpu->busy. */
static void clear_foreign_targets(struct lbrcs_cpu *cpu)
{
	if (cpu->foreign && cpu->armed->records.nr)
		lbrcs_lbr_clear_targets(&cpu->armed->records);
	cpu->foreign = false;
}

/* Where the call in a record may have gone, or 0. Any context, with preemption off. */
u64 lbrcs_cpu_target(unsigned int index)
{
	struct lbrcs_cpu *cpu = this_cpu_ptr(&lbrcs_cpu);
	unsigned long flags;
	u64 target = 0;

	local_irq_save(flags);
	if (!READ_ONCE(cpu->busy) && lbrcs_cpu_is_live()) {
		set_flag(&cpu->busy, true);
		clear_foreign_targets(cpu);
		target = lbrcs_lbr_target(index);
		end(cpu);
	}
	local_irq_restore(flags);
	return target;
}

/* Adds a record to the current task's calls, if it is armed. As for lbrcs_cpu_edit(). */
void lbrcs_cpu_push(u64 from)
{
	struct lbrcs_cpu *cpu;
	unsigned long flags;

	/* On its way to user mode, an armed task is live unless its calls are dropped. */
	local_irq_save(flags);
	cpu = begin();
	if (cpu->live)
		lbrcs_lbr_push(from);
	end(cpu);
	local_irq_restore(flags);
}

/**
 * lbrcs_cpu_edit() - change the current task's calls, if it is armed
 * @edit: does it. An NMI may see its work half done, which misleads one chain
 *	no more than stale records do.
 * @value: passed on
 *
 * Context: Process context, outside the scheduler. Does not sleep.
 */
void lbrcs_cpu_edit(void (*edit)(struct lbrcs_records *records, u64 value), u64 value)
{
	struct lbrcs_cpu *cpu;
	unsigned long flags;

	local_irq_save(flags);
	cpu = begin();
	if (cpu->armed && !cpu->armed->held) {
		save(cpu);
		edit(&cpu->armed->records, value);
		restore(cpu);
	}
	end(cpu);
	local_irq_restore(flags);
}

static void start_anew(struct lbrcs_records *records, u64 unused)
{
	struct lbrcs_task *armed = container_of(records, struct lbrcs_task, records);

	records->nr = 0;
	WRITE_ONCE(armed->switches, 0);
	armed->keeps_few = false;
	WRITE_ONCE(armed->needs_all, false);
}

/* The current task runs a new program. As for lbrcs_cpu_edit(). */
void lbrcs_cpu_exec(void)
{
	lbrcs_cpu_edit(start_anew, 0);
}

static bool rewrite_without(const struct lbrcs_records *seen, u32 stale)
{
	struct lbrcs_records now;
	unsigned int n;

	/* A nested sample may have repaired the LBR already. */
	if (!lbrcs_lbr_peek(&now) || now.nr != seen->nr ||
	    memcmp(now.from, seen->from, now.nr * sizeof(now.from[0])))
		return false;

	now.nr = 0;
	for (n = 0; n < seen->nr; n++) {
		if (stale & BIT(n))
			now.top--;
		else
			now.from[now.nr++] = seen->from[n];
	}
	if (now.nr == seen->nr)
		return false;
	lbrcs_lbr_rewrite(&now);
	return true;
}

/**
 * lbrcs_cpu_repair() - take stale records out of the LBR
 * @seen: what lbrcs_cpu_calls() has returned
 * @stale: a bit for each of them that is to go
 *
 * Context: Any, with preemption off since that call. An NMI must have
 * interrupted user code.
 * Return: true if the LBR was changed.
 */
bool lbrcs_cpu_repair(const struct lbrcs_records *seen, u32 stale)
{
	struct lbrcs_cpu *cpu = this_cpu_ptr(&lbrcs_cpu);
	bool repaired = false;
	unsigned long flags;

	local_irq_save(flags);
	if (!READ_ONCE(cpu->busy) && lbrcs_cpu_is_live()) {
		set_flag(&cpu->busy, true);
		clear_foreign_targets(cpu);
		repaired = rewrite_without(seen, stale);
		end(cpu);
	}
	local_irq_restore(flags);
	return repaired;
}

/*
 * A guest's calls may be recorded in the LBR. To read it, the guest needs an event,
 * for which the module gives way. The task's own calls cannot change meanwhile.
 */
static void set_in_guest(bool in_guest)
{
	struct lbrcs_cpu *cpu;
	unsigned long flags;

	local_irq_save(flags);
	cpu = begin();
	if (in_guest) {
		save(cpu);
		lbrcs_lbr_stop();
		cpu->last = NULL;
	}
	WRITE_ONCE(cpu->in_guest, in_guest);
	restore(cpu);
	end(cpu);
	local_irq_restore(flags);
}

/* Context: Process context, with preemption off. */
static LBRCS_HANDLER(on_vcpu_load)
{
	set_in_guest(true);
}

static LBRCS_HANDLER(on_vcpu_put)
{
	set_in_guest(false);
}

#define KVM_SITE(name)	LBRCS_SITE_IF(IS_ENABLED(CONFIG_PREEMPT_NOTIFIERS), name)

struct lbrcs_hook lbrcs_cpu_hooks[] = {
	LBRCS_HOOK(on_vcpu_put, KVM_SITE("preempt_notifier_unregister")),
	LBRCS_HOOK(on_vcpu_load, KVM_SITE("preempt_notifier_register")),
	{}
};

/* The registers do not outlast being offline. Context: that CPU's hotplug thread. */
static int on_hotplug(unsigned int cpu)
{
	local_irq_disable();
	release(NULL);
	lbrcs_lbr_ignore_firmware(NULL);
	local_irq_enable();
	return 0;
}

/* Context: The last CPU online, with IRQs off. */
static int on_suspend(COMPAT_SYSCORE_ARGS)
{
	release(NULL);
	return 0;
}

static void on_resume(COMPAT_SYSCORE_ARGS)
{
	lbrcs_lbr_ignore_firmware(NULL);
	/* In an interrupt, the driver has put back its own use of the LBR. */
	on_lbr_attention();
}

COMPAT_DEFINE_SYSCORE(power, .suspend = on_suspend, .resume = on_resume);

/* Context: Process context, also before the module has started and after it has stopped. */
static int set_lbr(const char *text, const struct kernel_param *param)
{
	bool on;
	int err = kstrtobool(text ?: "1", &on);

	mutex_lock(&param_lock);
	if (!err && on != lbr_allowed) {
		/* The tasks have run unrecorded. No CPU uses their entries now. */
		if (started && on)
			lbrcs_tasks_forget_calls();
		WRITE_ONCE(lbr_allowed, on);
		if (started)
			lbrcs_cpus_catch_up();
		if (started && !on)
			lbrcs_cpus_release();
	}
	mutex_unlock(&param_lock);
	return err;
}

static const struct kernel_param_ops lbr_ops = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = set_lbr,
	.get = param_get_bool,
};
module_param_cb(lbr, &lbr_ops, &lbr_allowed, 0644);
__MODULE_PARM_TYPE(lbr, "bool");
MODULE_PARM_DESC(lbr, "Record calls in the LBR, to check the tables and fill their gaps (default: Y)");

static void set_started(bool value)
{
	mutex_lock(&param_lock);
	started = value;
	mutex_unlock(&param_lock);
}

/* Context: Process context. */
int lbrcs_cpus_init(void)
{
	int cpu, state;

	/* Not statically: the loader relocates no pointer in a module's per-CPU data. */
	for_each_possible_cpu(cpu) {
		per_cpu(lbrcs_cpu, cpu).work = IRQ_WORK_INIT_HARD(catch_up_work);
		per_cpu(lbrcs_cpu, cpu).review_work = IRQ_WORK_INIT_HARD(review);
	}

	state = cpuhp_setup_state_nocalls(CPUHP_AP_ONLINE_DYN, "lbr_callstack:online", on_hotplug,
					  on_hotplug);
	if (state < 0)
		return state;
	hotplug_state = state;
	register_syscore(&power);
	set_started(true);
	return 0;
}

/* Context: Process context, once no task is armed and no hook is left. */
void lbrcs_cpus_exit(void)
{
	int cpu;

	set_started(false);
	unregister_syscore(&power);
	cpuhp_remove_state_nocalls(hotplug_state);
	for_each_possible_cpu(cpu) {
		irq_work_sync(&per_cpu(lbrcs_cpu, cpu).work);
		irq_work_sync(&per_cpu(lbrcs_cpu, cpu).review_work);
	}
}
