// SPDX-License-Identifier: GPL-2.0
/*
 * Decides which tasks are armed. Events and BPF programs are counted as they
 * come and go. Whether a program wants user stacks shows only when it asks for one, and
 * ftrace does not show before that at all. Both have all tasks armed for a while after they
 * ask, and a program also after it is loaded.
 */

#include <linux/irq_work.h>
#include <linux/jiffies.h>
#include <linux/moduleparam.h>
#include <linux/mutex.h>
#include <linux/reboot.h>
#include <linux/tracepoint.h>
#include <linux/workqueue.h>

#include "demand.h"
#include "lbr/task_lifecycle.h"
#include "tables/lifecycle.h"
#include "tables/prefetch.h"
#include "tables/table.h"
#include "util/task_work.h"

/* Lets a tool close all its events before the tasks are looked at. */
#define REVIEW_DELAY	msecs_to_jiffies(20)
/* How often a task that could not be armed has another try. */
#define RETRY_INTERVAL	HZ
/* How long the tracepoints outlast their last user. Each change patches code on all CPUs. */
#define PROBES_DELAY	HZ
#define MAX_IDLE_SECONDS (24 * 3600U)

static unsigned int idle_seconds = 10;
module_param(idle_seconds, uint, 0644);
MODULE_PARM_DESC(idle_seconds,
		 "How long unused tables are kept, and tasks armed after ftrace or BPF has asked (default: 10)");

/* The BPF programs that have been counted. */
static atomic_t nr_programs;

/* When an uncounted user last asked, in jiffies. Written by any sample: any value will do. */
static unsigned long unknown_asked;
/* That is within idle_seconds. Anybody sets or clears it, and then has it reviewed. */
static bool unknown_lately;

/*
 * Serialises the switch, and the calls that start and stop tracking and tables.
 * Its holder may be starved by a real-time task, so a system call waits for it killably.
 */
static DEFINE_MUTEX(demand_lock);
bool lbrcs_enabled __read_mostly;

/* The parameter, and whether address spaces are being followed. Written under demand_lock. */
static bool tables = true;
static bool following;

/* When an unarmed task may next cause a review. Written like unknown_asked. */
static unsigned long next_retry;
/* A sample has asked for that review. Set by samples, cleared by the review. */
static bool missed;

static void review(struct work_struct *work);
static void expire(struct work_struct *work);
static void release_tables(struct work_struct *work);
static void release_probes(struct work_struct *work);
static DECLARE_DELAYED_WORK(probes_work, release_probes);
static DECLARE_DELAYED_WORK(release_work, release_tables);
static DECLARE_DELAYED_WORK(review_work, review);
static DECLARE_DELAYED_WORK(expiry_work, expire);

static unsigned long idle_time(void)
{
	return clamp(READ_ONCE(idle_seconds), 1U, MAX_IDLE_SECONDS) * HZ;
}

static enum lbrcs_want wanted_of_all(void)
{
	if (lbrcs_events_count(LBRCS_USE_WIDE_CALLS) || READ_ONCE(unknown_lately))
		return LBRCS_WANT_CALLS;
	return lbrcs_events_count(LBRCS_USE_WIDE) || atomic_read(&nr_programs) ?
	       LBRCS_WANT_RULES : LBRCS_WANT_NOTHING;
}

static enum lbrcs_want wanted_of_some(void)
{
	if (lbrcs_events_count(LBRCS_USE_TASK_CALLS))
		return LBRCS_WANT_CALLS;
	return lbrcs_events_count(LBRCS_USE_TASK) ? LBRCS_WANT_RULES : LBRCS_WANT_NOTHING;
}

static void expire_unknown(void)
{
	if (!READ_ONCE(unknown_lately))
		return;
	if (lbrcs_enabled && time_before_eq(jiffies, READ_ONCE(unknown_asked) + idle_time()))
		schedule_delayed_work(&expiry_work, HZ);
	else
		WRITE_ONCE(unknown_lately, false);
}

static void follow_spaces(bool follow)
{
	if (follow == following)
		return;
	if (follow) {
		following = !lbrcs_tables_start(tables);
		return;
	}
	following = false;
	lbrcs_tables_stop();
	mod_delayed_work(system_unbound_wq, &release_work, idle_time());
}

static void release_tables(struct work_struct *work)
{
	mutex_lock(&demand_lock);
	if (!following)
		lbrcs_tables_release();
	mutex_unlock(&demand_lock);
}

static void release_probes(struct work_struct *work)
{
	mutex_lock(&demand_lock);
	lbrcs_tracking_release();
	mutex_unlock(&demand_lock);
}

static void update_scope(void)
{
	enum lbrcs_want all = LBRCS_WANT_NOTHING, most = all;

	lockdep_assert_held(&demand_lock);
	expire_unknown();
	if (lbrcs_enabled) {
		all = wanted_of_all();
		most = max(all, wanted_of_some());
	}
	follow_spaces(most);
	if (lbrcs_tracking_set(all, most))
		mod_delayed_work(system_unbound_wq, &probes_work, PROBES_DELAY);
}

static void review_soon(void)
{
	queue_delayed_work(system_unbound_wq, &review_work, REVIEW_DELAY);
}

/* Returns false if the task has been killed. A review then does its work. */
static bool lock_or_defer(void)
{
	if (!mutex_lock_killable(&demand_lock))
		return true;
	review_soon();
	return false;
}

static void update(void *unused)
{
	if (!lock_or_defer())
		return;
	update_scope();
	mutex_unlock(&demand_lock);
}

static void expire(struct work_struct *work)
{
	update(NULL);
}

static void review(struct work_struct *work)
{
	mutex_lock(&demand_lock);
	if (xchg(&missed, false) && lbrcs_enabled)
		lbrcs_events_adopt();
	update_scope();
	lbrcs_tracking_review();
	mutex_unlock(&demand_lock);
}

static void review_from_irq(struct irq_work *work)
{
	mod_delayed_work(system_unbound_wq, &review_work, 0);
}

static DEFINE_IRQ_WORK(review_kick, review_from_irq);

/* Takes effect before it returns. Context: Process context. */
void lbrcs_demand_switch(bool on)
{
	mutex_lock(&demand_lock);
	WRITE_ONCE(lbrcs_enabled, on);
	if (on)
		lbrcs_events_adopt();
	update_scope();
	lbrcs_tracking_review();
	lbrcs_tracking_release();
	mutex_unlock(&demand_lock);
}

/* Context: Process context, also before the module has started and after it has stopped. */
static int set_tables(const char *text, const struct kernel_param *param)
{
	bool on;
	int err = kstrtobool(text ?: "1", &on);

	mutex_lock(&demand_lock);
	if (!err && on != tables) {
		WRITE_ONCE(tables, on);
		follow_spaces(false);
		lbrcs_tables_flush();
		if (lbrcs_enabled) {
			update_scope();
			lbrcs_tracking_review();
		}
	}
	mutex_unlock(&demand_lock);
	return err;
}

static const struct kernel_param_ops tables_ops = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = set_tables,
	.get = param_get_bool,
};
module_param_cb(tables, &tables_ops, &tables, 0644);
__MODULE_PARM_TYPE(tables, "bool");
MODULE_PARM_DESC(tables, "Read the unwind tables of the files that are profiled (default: Y)");

/* The parameter "tables". Context: Any. */
bool lbrcs_demand_reads_tables(void)
{
	return READ_ONCE(tables);
}

/* An event on @task, or on a CPU, has been counted. Context: Process context; may sleep. */
void lbrcs_demand_opened(struct task_struct *task)
{
	if (!lock_or_defer())
		return;
	update_scope();
	if (task)
		lbrcs_tracking_arm(task);
	mutex_unlock(&demand_lock);
	if (task)
		lbrcs_prefetch_task(task);
}

/* A user is no longer counted. Context: Any but NMI and the scheduler. */
void lbrcs_demand_closed(bool wide)
{
	if (wanted_of_all() == LBRCS_WANT_CALLS)
		return;
	if ((!wide && lbrcs_events_count(LBRCS_USE_TASK)) || !lbrcs_after_call(update, NULL))
		review_soon();
}

/* Context: Process context; does not sleep. */
void lbrcs_demand_add_program(void)
{
	atomic_inc(&nr_programs);
	WRITE_ONCE(unknown_asked, jiffies);
	WRITE_ONCE(unknown_lately, true);
	if (!lbrcs_after_call(update, NULL))
		review_soon();
}

/* Context: Any but NMI and the scheduler. */
void lbrcs_demand_remove_program(void)
{
	/* Any other user that cannot be counted shows again when it next asks. */
	if (atomic_dec_and_test(&nr_programs))
		WRITE_ONCE(unknown_lately, false);
	lbrcs_demand_closed(true);
}

/* A user that cannot be counted asks for a chain. Context: Any, with the switch on. */
void lbrcs_demand_from_unknown(void)
{
	if (time_after(jiffies, READ_ONCE(unknown_asked)) || !READ_ONCE(unknown_lately))
		WRITE_ONCE(unknown_asked, jiffies);
	if (READ_ONCE(unknown_lately))
		return;
	WRITE_ONCE(unknown_lately, true);
	irq_work_queue(&review_kick);
}

/**
 * lbrcs_demand_missed() - a sample has found its task unarmed, or its address space unknown
 * @has_space: the address space is known
 *
 * Context: Any, with preemption off and the switch on.
 * Return: whether the task should be armed.
 */
bool lbrcs_demand_missed(bool has_space)
{
	const enum lbrcs_want want = max(wanted_of_all(), lbrcs_current_want());

	if (want == LBRCS_WANT_NOTHING || (want == LBRCS_WANT_RULES && has_space))
		return false;
	if (time_after(jiffies, READ_ONCE(next_retry))) {
		WRITE_ONCE(next_retry, jiffies + RETRY_INTERVAL);
		WRITE_ONCE(missed, true);
		irq_work_queue(&review_kick);
	}
	return want == LBRCS_WANT_CALLS;
}

/* The kernel that kexec starts does not expect an LBR that records. */
static int on_reboot(struct notifier_block *block, unsigned long action, void *data)
{
	lbrcs_demand_switch(false);
	return NOTIFY_DONE;
}

static struct notifier_block reboot_notifier = { .notifier_call = on_reboot };

/* Leaves the switch off. Context: Process context. */
int lbrcs_demand_init(void)
{
	next_retry = jiffies;
	return lbrcs_tracking_init(lbrcs_task_want) ?:
	       register_reboot_notifier(&reboot_notifier);
}

/* Context: Process context, with the switch off for good and no hook left. */
void lbrcs_demand_exit(void)
{
	unregister_reboot_notifier(&reboot_notifier);
	tracepoint_synchronize_unregister();
	cancel_delayed_work_sync(&release_work);
	release_tables(NULL);
	lbrcs_task_work_drain();
	irq_work_sync(&review_kick);
	cancel_delayed_work_sync(&review_work);
	cancel_delayed_work_sync(&expiry_work);
	cancel_delayed_work_sync(&probes_work);
}
