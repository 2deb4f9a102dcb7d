// SPDX-License-Identifier: GPL-2.0
/*
 * Decides which tasks are armed. Events and BPF programs are counted as they
 * come and go. Those older than the module show only when they ask for a
 * chain, and are taken to be gone once they have not asked for a while.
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
#include "tables/table.h"
#include "util/task_work.h"

/* Lets a tool close all its events before the tasks are looked at. */
#define REVIEW_DELAY	msecs_to_jiffies(20)
/* How often a task that could not be armed has another try. */
#define RETRY_INTERVAL	HZ
#define MAX_IDLE_SECONDS (24 * 3600U)

static unsigned int idle_seconds = 10;
module_param(idle_seconds, uint, 0644);
MODULE_PARM_DESC(idle_seconds,
		 "How long unused tables are kept, and tasks armed for an event older than the module (default: 10)");

/**
 * struct demand - the users of callchains, either per task or system-wide
 * @users: how many events and programs have been counted
 * @asked: when a user that is older than the module last asked for a chain, in
 *	jiffies. Written by any sample, without protection: any of their values will do.
 * @lately: @asked is within idle_seconds. Set by samples, cleared under demand_lock.
 */
struct demand {
	atomic_t users;
	unsigned long asked;
	bool lately;
};

static struct demand watched, wide;

/* Serialises the switch, and the calls that start and stop tracking and tables. */
static DEFINE_MUTEX(demand_lock);
bool lbrcs_enabled __read_mostly;

/* The parameter, and whether address spaces are being followed. Written under demand_lock. */
static bool tables = true;
static bool following;

/* When an unarmed task may next cause a review. Written like &demand.asked. */
static unsigned long next_retry;

static void review(struct work_struct *work);
static void expire(struct work_struct *work);
static void release_tables(struct work_struct *work);
static DECLARE_DELAYED_WORK(release_work, release_tables);
static DECLARE_DELAYED_WORK(review_work, review);
static DECLARE_DELAYED_WORK(expiry_work, expire);

static unsigned long idle_time(void)
{
	return clamp(READ_ONCE(idle_seconds), 1U, MAX_IDLE_SECONDS) * HZ;
}

static bool is_present(struct demand *demand)
{
	if (READ_ONCE(demand->lately) &&
	    time_after(jiffies, READ_ONCE(demand->asked) + idle_time()))
		WRITE_ONCE(demand->lately, false);
	if (READ_ONCE(demand->lately)) {
		schedule_delayed_work(&expiry_work, HZ);
		return true;
	}
	return atomic_read(&demand->users);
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

static void update_scope(void)
{
	enum lbrcs_scope scope = LBRCS_SCOPE_NONE;

	lockdep_assert_held(&demand_lock);
	if (lbrcs_enabled && is_present(&watched))
		scope = LBRCS_SCOPE_WATCHED;
	if (lbrcs_enabled && is_present(&wide))
		scope = LBRCS_SCOPE_ALL;
	follow_spaces(scope != LBRCS_SCOPE_NONE);
	lbrcs_tracking_set(scope);
}

static void update(struct task_struct *task)
{
	mutex_lock(&demand_lock);
	update_scope();
	if (task)
		lbrcs_tracking_arm(task);
	mutex_unlock(&demand_lock);
	if (task)
		lbrcs_tables_attach(task);
}

static void expire(struct work_struct *work)
{
	update(NULL);
}

static void review(struct work_struct *work)
{
	mutex_lock(&demand_lock);
	update_scope();
	lbrcs_tracking_review();
	mutex_unlock(&demand_lock);
}

static void review_from_irq(struct irq_work *work)
{
	mod_delayed_work(system_unbound_wq, &review_work, 0);
}

static DEFINE_IRQ_WORK(review_kick, review_from_irq);

static void review_soon(void)
{
	queue_delayed_work(system_unbound_wq, &review_work, REVIEW_DELAY);
}

/* Takes effect before it returns. Context: Process context. */
void lbrcs_demand_switch(bool on)
{
	mutex_lock(&demand_lock);
	WRITE_ONCE(lbrcs_enabled, on);
	update_scope();
	lbrcs_tracking_review();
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
MODULE_PARM_DESC(tables, "Read the unwind tables of the files that are profiled (default: Y)");

/* The parameter "tables". Context: Any. */
bool lbrcs_demand_reads_tables(void)
{
	return READ_ONCE(tables);
}

/* Counts a user of the chains of @task, or of all. Context: Process context; does not sleep. */
void lbrcs_demand_add(struct task_struct *task)
{
	atomic_inc(task ? &watched.users : &wide.users);
	if (!lbrcs_after_call(update, task))
		review_soon();
}

/* Context: Any but NMI and the scheduler. */
void lbrcs_demand_remove(bool is_wide)
{
	if (atomic_dec_and_test(is_wide ? &wide.users : &watched.users) &&
	    lbrcs_after_call(update, NULL) && is_wide)
		return;
	review_soon();
}

/* Notes a request of a user older than the module. Returns true for the first in a while. */
static bool note_old(struct demand *demand)
{
	if (time_after(jiffies, READ_ONCE(demand->asked)) || !READ_ONCE(demand->lately))
		WRITE_ONCE(demand->asked, jiffies);
	if (READ_ONCE(demand->lately))
		return false;
	WRITE_ONCE(demand->lately, true);
	return true;
}

/**
 * lbrcs_demand_seen() - somebody has asked for the current task's chain
 * @asker: who
 * @armed: whether the task was armed, and its address space known
 *
 * Context: Any, with the switch on.
 */
void lbrcs_demand_seen(enum lbrcs_asker asker, bool armed)
{
	bool kick = false;

	if (asker == LBRCS_ASKER_NOBODY)
		return;
	if (asker == LBRCS_ASKER_OLD_TASK)
		kick = note_old(&watched);
	/* A BPF program does not say which it is; any that was counted arms all tasks. */
	if (asker == LBRCS_ASKER_OLD_WIDE ||
	    (asker == LBRCS_ASKER_BPF && !atomic_read(&wide.users)))
		kick = note_old(&wide);

	if (!armed && !kick && time_after(jiffies, READ_ONCE(next_retry))) {
		WRITE_ONCE(next_retry, jiffies + RETRY_INTERVAL);
		kick = true;
	}
	if (kick)
		irq_work_queue(&review_kick);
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
	return lbrcs_tracking_init(lbrcs_task_is_watched) ?:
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
}
