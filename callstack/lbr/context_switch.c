// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps each CPU's LBR in step with the task that the CPU runs.
 *
 * An armed task's calls are in the LBR while it is live there, and otherwise in
 * its entry. It must be live whenever it runs user code. If it cannot be, its
 * calls are dropped: what it did meanwhile is unknown.
 */

#include <linux/cpuhotplug.h>
#include <linux/hardirq.h>
#include <linux/irq_work.h>
#include <linux/jiffies.h>
#include <linux/percpu.h>
#include <linux/smp.h>

#include "context_switch.h"

/**
 * struct lbrcs_cpu - whose calls belong in one CPU's LBR
 * @armed: the current task's entry, or NULL. From sched_switch until the switch
 *	itself it is the next task's. An entry is not freed while it is here.
 * @live: they are there now
 * @busy: the fields above or the LBR are being changed, so an NMI must not
 * @in_guest: the current task is running a virtual CPU; read by sysfs too
 * @retried: when a sample last had the LBR asked for again, in jiffies
 * @work: catches up once IRQs are enabled
 *
 * Written by its own CPU alone, with IRQs off. NMIs read it, and write only
 * @retried.
 */
struct lbrcs_cpu {
	struct lbrcs_task *armed;
	bool live;
	bool busy;
	bool in_guest;
	unsigned long retried;
	struct irq_work work;
};

static DEFINE_PER_CPU(struct lbrcs_cpu, lbrcs_cpu);

/* Set by lbrcs_cpus_init(). */
static enum cpuhp_state hotplug_state;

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
	lbrcs_lbr_save(&cpu->armed->records);
	set_flag(&cpu->live, false);
}

static __always_inline bool try_restore(struct lbrcs_cpu *cpu)
{
	if (unlikely(!lbrcs_lbr_restore(&cpu->armed->records)))
		return false;
	cpu->armed->held = false;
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

/* Returns true if @task's calls are to be restored. */
static __always_inline bool turn_to(struct lbrcs_cpu *cpu, struct task_struct *task)
{
	struct lbrcs_task *armed = lbrcs_task_find(task);

	save(cpu);
	WRITE_ONCE(cpu->armed, armed);
	WRITE_ONCE(cpu->in_guest, runs_guest(task));
	if (unlikely(cpu->in_guest)) {
		lbrcs_lbr_release();
		return false;
	}
	/* Any kernel thread may put the CPU to sleep. */
	if (!armed)
		lbrcs_lbr_stop(task->flags & PF_KTHREAD);
	return armed;
}

/**
 * lbrcs_cpu_switch() - save the current task's calls and restore the next one's
 * @next: the task that is about to run
 *
 * Context: The scheduler, with IRQs off.
 */
void lbrcs_cpu_switch(struct task_struct *next)
{
	struct lbrcs_cpu *cpu = begin();

	if (turn_to(cpu, next) && !try_restore(cpu)) {
		/* The rival may be an event of the task that is leaving. */
		if (cpu->armed->records.nr)
			irq_work_queue(&cpu->work);
		else
			drop_calls(cpu);
	}
	end(cpu);
}

/* Context: Hard IRQ, or IRQs off outside the scheduler. */
static void catch_up(void *unused)
{
	struct lbrcs_cpu *cpu = begin();

	if (cpu->live && cpu->armed == lbrcs_task_find(current)) {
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
	if (likely(READ_ONCE(cpu->live) && (*armed)->task == current)) {
		if (unlikely(!lbrcs_lbr_peek(records)))
			found = LBRCS_CALLS_HELD;
	} else {
		/* A task that is leaving is sampled after the next one has been restored. */
		*armed = lbrcs_task_find(current);
		records->nr = 0;
		if (!*armed) {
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

static bool is_live(const struct lbrcs_cpu *cpu)
{
	return READ_ONCE(cpu->live) && cpu->armed->task == current;
}

/* Where the call in a record may have gone, or 0. Any context, with preemption off. */
u64 lbrcs_cpu_target(unsigned int index)
{
	unsigned long flags;
	u64 target = 0;

	local_irq_save(flags);
	if (is_live(this_cpu_ptr(&lbrcs_cpu)))
		target = lbrcs_lbr_target(index);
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
	if (!READ_ONCE(cpu->busy) && is_live(cpu)) {
		set_flag(&cpu->busy, true);
		repaired = rewrite_without(seen, stale);
		end(cpu);
	}
	local_irq_restore(flags);
	return repaired;
}

/*
 * A guest may be given the LBR's registers, and its calls may be recorded in
 * them. The task's own calls cannot change meanwhile, so they stay valid.
 */
static void set_in_guest(bool in_guest)
{
	struct lbrcs_cpu *cpu;
	unsigned long flags;

	local_irq_save(flags);
	if (in_guest)
		release(NULL);
	cpu = begin();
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
	/* In an interrupt, the driver has put back its own use of the LBR. */
	on_lbr_attention();
}

COMPAT_DEFINE_SYSCORE(power, .suspend = on_suspend, .resume = on_resume);

/* Context: Process context. */
int lbrcs_cpus_init(void)
{
	int cpu, state;

	/* Not statically: the loader relocates no pointer in a module's per-CPU data. */
	for_each_possible_cpu(cpu)
		per_cpu(lbrcs_cpu, cpu).work = IRQ_WORK_INIT_HARD(catch_up_work);

	state = cpuhp_setup_state_nocalls(CPUHP_AP_ONLINE_DYN, "lbr_callstack:online", on_hotplug,
					  on_hotplug);
	if (state < 0)
		return state;
	hotplug_state = state;
	register_syscore(&power);
	return 0;
}

/* Context: Process context, once no task is armed and no hook is left. */
void lbrcs_cpus_exit(void)
{
	int cpu;

	unregister_syscore(&power);
	cpuhp_remove_state_nocalls(hotplug_state);
	for_each_possible_cpu(cpu)
		irq_work_sync(&per_cpu(lbrcs_cpu, cpu).work);
}
