// SPDX-License-Identifier: GPL-2.0
/*
 * A kernel module that stands in for KVM, which the emulated machine cannot run.
 *
 * Writing N to its parameter "runs" registers and removes a preempt notifier N
 * times, as KVM does around each KVM_RUN.
 */
#include <linux/module.h>
#include <linux/preempt.h>

static void on_sched_in(struct preempt_notifier *notifier, int cpu)
{
}

static void on_sched_out(struct preempt_notifier *notifier, struct task_struct *next)
{
}

static struct preempt_ops ops = { .sched_in = on_sched_in, .sched_out = on_sched_out };

static int set_runs(const char *text, const struct kernel_param *param)
{
	struct preempt_notifier notifier;
	unsigned int runs;
	int err = kstrtouint(text, 0, &runs);

	if (err)
		return err;
	preempt_notifier_init(&notifier, &ops);
	preempt_notifier_inc();
	while (runs--) {
		preempt_disable();
		preempt_notifier_register(&notifier);
		preempt_notifier_unregister(&notifier);
		preempt_enable();
	}
	preempt_notifier_dec();
	return 0;
}

static const struct kernel_param_ops runs_ops = { .set = set_runs };
module_param_cb(runs, &runs_ops, NULL, 0200);

MODULE_DESCRIPTION("Loads and puts a pretended vCPU, for the tests of lbr_callstack");
MODULE_LICENSE("GPL");
