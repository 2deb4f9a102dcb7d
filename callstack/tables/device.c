// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/lbr_callstack: misses go out and rules come in, as uapi/lbr_callstack.h
 * describes. Nothing ever waits for the helper.
 */

#include <linux/capability.h>
#include <linux/irq_work.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/mm.h>
#include <linux/sched/task.h>
#include <linux/slab.h>

#include "device.h"
#include "device_rules.h"
#include "mm_hooks.h"
#include "util/stats.h"

/* How long the helper has to answer before a CPU asks about the same page again. */
#define ANSWER_TIME	(HZ / 10)

enum mailbox_state { EMPTY, TAKEN, FULL };

/**
 * struct mailbox - one CPU's miss, waiting to be read
 * @state: whoever changes it to TAKEN owns @miss and @sent, until it stores
 *	the next state. Samples take an empty box and readers a full one.
 * @miss: the last miss
 * @sent: when that was, in jiffies
 */
struct mailbox {
	enum mailbox_state state;
	struct lbrcs_miss miss;
	unsigned long sent;
};

static DEFINE_PER_CPU(struct mailbox, mailbox);
static DECLARE_WAIT_QUEUE_HEAD(readers);

struct pid_namespace __rcu *lbrcs_helper_ns __read_mostly;
/* Serialises opening and closing. */
static DEFINE_MUTEX(helper_lock);

static void wake_readers(struct irq_work *work)
{
	wake_up_interruptible(&readers);
}

static DEFINE_IRQ_WORK(wakeup, wake_readers);

/**
 * lbrcs_helper_report() - tell the helper of a miss, unless it is behind
 * @address: see &struct lbrcs_miss
 * @sp: likewise
 * @is32: likewise
 *
 * A CPU reports at most one miss in a jiffy.
 *
 * Context: Any, with preemption off.
 */
void lbrcs_helper_report(u64 address, u64 sp, bool is32)
{
	struct pid_namespace *ns = rcu_dereference_raw_check(lbrcs_helper_ns);
	struct mailbox *box = this_cpu_ptr(&mailbox);
	pid_t tid = ns ? task_pid_nr_ns(current, ns) : 0;
	bool again;

	if (!tid || cmpxchg(&box->state, EMPTY, TAKEN) != EMPTY)
		return;
	again = box->miss.tid == tid && (box->miss.address ^ address) < LBRCS_PAGE_SIZE;
	if (jiffies - box->sent < (again ? ANSWER_TIME : 1)) {
		/* Pairs with the cmpxchg() of whoever takes the box next. */
		smp_store_release(&box->state, EMPTY);
		return;
	}

	box->miss = (struct lbrcs_miss){ tid, is32 ? LBRCS_MISS_32BIT : 0, address, sp };
	box->sent = jiffies;
	/* Pairs with the cmpxchg() in collect(). */
	smp_store_release(&box->state, FULL);
	lbrcs_count(LBRCS_STAT_RULES_MISSES, 1);
	irq_work_queue(&wakeup);
}

static bool has_mail(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		if (READ_ONCE(per_cpu(mailbox, cpu).state) == FULL)
			return true;
	}
	return false;
}

/* Takes a miss from the next CPU after *@last that has one, so that each gets its turn. */
static bool collect(struct lbrcs_miss *miss, loff_t *last)
{
	int cpu;

	for_each_cpu_wrap(cpu, cpu_possible_mask, (u64)(*last + 1) % nr_cpu_ids) {
		struct mailbox *box = per_cpu_ptr(&mailbox, cpu);

		if (cmpxchg(&box->state, FULL, TAKEN) != FULL)
			continue;
		*miss = box->miss;
		/* Pairs with the cmpxchg() in lbrcs_helper_report(). */
		smp_store_release(&box->state, EMPTY);
		*last = cpu;
		return true;
	}
	return false;
}

static ssize_t helper_read(struct file *file, char __user *buffer, size_t size, loff_t *position)
{
	struct lbrcs_miss miss;

	if (size < sizeof(miss))
		return -EINVAL;
	while (!collect(&miss, position)) {
		if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		if (wait_event_interruptible(readers, has_mail()))
			return -ERESTARTSYS;
	}
	return copy_to_user(buffer, &miss, sizeof(miss)) ? -EFAULT : sizeof(miss);
}

static __poll_t helper_poll(struct file *file, poll_table *table)
{
	poll_wait(file, &readers, table);
	return has_mail() ? EPOLLIN | EPOLLRDNORM : 0;
}

static struct mm_struct *get_mm(const struct file *file, const struct lbrcs_ticket *ticket)
{
	struct task_struct *task;
	struct mm_struct *mm;

	if (ticket->reserved)
		return ERR_PTR(-EINVAL);
	rcu_read_lock();
	task = pid_task(find_pid_ns(ticket->tid, file->private_data), PIDTYPE_PID);
	mm = task ? get_task_mm(task) : NULL;
	rcu_read_unlock();
	return mm ?: ERR_PTR(-ESRCH);
}

static int begin(struct file *file, struct lbrcs_ticket __user *argument)
{
	struct lbrcs_ticket ticket;
	struct mm_struct *mm;
	int err;

	if (copy_from_user(&ticket, argument, sizeof(ticket)))
		return -EFAULT;
	mm = get_mm(file, &ticket);
	if (IS_ERR(mm))
		return PTR_ERR(mm);
	err = lbrcs_device_rules_begin(mm, &ticket);
	mmput(mm);
	if (!err && copy_to_user(argument, &ticket, sizeof(ticket)))
		return -EFAULT;
	return err;
}

static int add_checked(struct file *file, const struct lbrcs_answer *answer,
		       const struct lbrcs_rule *rules)
{
	int pages = lbrcs_rules_check(rules, answer->nr_rules), err;
	struct mm_struct *mm;

	if (pages < 0)
		return pages;
	mm = get_mm(file, &answer->ticket);
	if (IS_ERR(mm))
		return PTR_ERR(mm);
	err = lbrcs_device_rules_add(mm, &answer->ticket, rules, answer->nr_rules);
	mmput(mm);
	if (!err)
		lbrcs_count(LBRCS_STAT_RULES_PAGES, pages);
	return err;
}

static int add(struct file *file, const struct lbrcs_answer __user *argument)
{
	struct lbrcs_answer answer;
	struct lbrcs_rule *rules;
	int err;

	if (copy_from_user(&answer, argument, sizeof(answer)))
		return -EFAULT;
	if (answer.reserved || !answer.nr_rules)
		return -EINVAL;
	if (answer.nr_rules > LBRCS_MAX_RULES)
		return -E2BIG;
	rules = vmemdup_user(u64_to_user_ptr(answer.rules), answer.nr_rules * sizeof(*rules));
	if (IS_ERR(rules))
		return PTR_ERR(rules);
	err = add_checked(file, &answer, rules);
	kvfree(rules);
	return err;
}

static long helper_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	int err;

	switch (command) {
	case LBRCS_IOC_BEGIN:
		return begin(file, (void __user *)argument);
	case LBRCS_IOC_ADD:
		err = add(file, (void __user *)argument);
		if (err && err != -ESRCH)
			lbrcs_count(LBRCS_STAT_RULES_REFUSED, 1);
		return err;
	default:
		return -ENOTTY;
	}
}

static int start_following(void)
{
	int err = lbrcs_mm_hooks_get();

	if (err)
		return err;
	err = lbrcs_device_rules_start();
	if (err)
		lbrcs_mm_hooks_put();
	return err;
}

static int helper_open(struct inode *inode, struct file *file)
{
	int err;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	mutex_lock(&helper_lock);
	err = lbrcs_helper_present() ? -EBUSY : start_following();
	if (!err) {
		file->private_data = get_pid_ns(task_active_pid_ns(current));
		rcu_assign_pointer(lbrcs_helper_ns, file->private_data);
	}
	mutex_unlock(&helper_lock);
	return err ?: nonseekable_open(inode, file);
}

static int helper_release(struct inode *inode, struct file *file)
{
	struct lbrcs_miss miss;
	loff_t last = 0;

	mutex_lock(&helper_lock);
	RCU_INIT_POINTER(lbrcs_helper_ns, NULL);
	synchronize_rcu();
	lbrcs_device_rules_stop();
	lbrcs_mm_hooks_put();
	/* They would mean other threads to a helper in another namespace. */
	while (collect(&miss, &last))
		;
	mutex_unlock(&helper_lock);
	put_pid_ns(file->private_data);
	return 0;
}

/* All in process context. An open file keeps the module loaded. */
static const struct file_operations helper_operations = {
	.owner = THIS_MODULE,
	.open = helper_open,
	.release = helper_release,
	.read = helper_read,
	.poll = helper_poll,
	.unlocked_ioctl = helper_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice helper_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = LBRCS_DEVICE,
	.fops = &helper_operations,
	.mode = 0600,
};

/* Context: Process context. */
int lbrcs_helper_init(void)
{
	return misc_register(&helper_device);
}

/* Context: Process context, with the device closed. */
void lbrcs_helper_exit(void)
{
	misc_deregister(&helper_device);
	irq_work_sync(&wakeup);
}
