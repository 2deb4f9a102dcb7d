// SPDX-License-Identifier: GPL-2.0
/* Places tables of hooks and tracepoint probes by name, in order, and removes them in reverse. */

#include <linux/printk.h>
#include <linux/string.h>

#include "ftrace_hooks.h"

static int add_site(struct lbrcs_hook *hook, const char *site)
{
	char name[KSYM_NAME_LEN];

	/* ftrace writes into the pattern. */
	strscpy(name, site, sizeof(name));
	return ftrace_set_filter(&hook->ops, name, strlen(name), 0);
}

static void forget_sites(struct lbrcs_hook *hook)
{
	/* An empty filter takes no memory. Linux 5.10 does not export ftrace_free_filter(). */
	if (lbrcs_hook_is_found(hook))
		ftrace_set_filter(&hook->ops, NULL, 0, 1);
	hook->ops.func = NULL;
}

static int find_sites(struct lbrcs_hook *hook)
{
	unsigned int n;
	int err;

	hook->ops.func = hook->handler;
	/* Permanent, so that the sysctl kernel.ftrace_enabled cannot silence it. */
	hook->ops.flags = FTRACE_OPS_FL_PERMANENT | COMPAT_HOOK_FLAGS;
	for (n = 0; n < LBRCS_HOOK_SITES; n++) {
		err = hook->sites[n] ? add_site(hook, hook->sites[n]) : 0;
		if (err == -EINVAL && hook->substitute)
			err = add_site(hook, hook->substitute);
		if (err == -EINVAL && hook->optional) {
			forget_sites(hook);
			return 0;
		}
		if (err) {
			pr_err("cannot hook %s(): error %d; is it in available_filter_functions?\n",
			       hook->sites[n], err);
			return err == -EINVAL ? -EOPNOTSUPP : err;
		}
	}
	return 0;
}

/* Frees the filters of a table whose hooks are not placed. */
void lbrcs_hooks_forget(struct lbrcs_hook *hooks)
{
	for (; hooks->handler; hooks++)
		forget_sites(hooks);
}

/* Finds the sites of a whole table, or logs which it could not. */
int lbrcs_hooks_find(struct lbrcs_hook *hooks)
{
	struct lbrcs_hook *hook;
	int err = 0;

	/* An ftrace_ops without a filter would be called for every function. */
	for (hook = hooks; hook->handler && !err; hook++)
		err = hook->sites[0] ? find_sites(hook) : 0;
	if (err)
		lbrcs_hooks_forget(hooks);
	return err;
}

static void remove_hooks_before(struct lbrcs_hook *hooks, struct lbrcs_hook *hook)
{
	while (hook-- > hooks) {
		if (lbrcs_hook_is_found(hook))
			unregister_ftrace_function(&hook->ops);
	}
}

/* Places all of a table that has been found, or logs which it could not and places none. */
int lbrcs_hooks_place(struct lbrcs_hook *hooks)
{
	struct lbrcs_hook *hook;
	int err;

	for (hook = hooks; hook->handler; hook++) {
		err = lbrcs_hook_is_found(hook) ? register_ftrace_function(&hook->ops) : 0;
		if (err) {
			pr_err("cannot hook %s(): error %d; is kernel.ftrace_enabled set?\n",
			       hook->sites[0], err);
			remove_hooks_before(hooks, hook);
			return err;
		}
	}
	return 0;
}

/* ftrace waits for running handlers, preempted ones included, as the ops lie in a module. */
void lbrcs_hooks_remove(struct lbrcs_hook *hooks)
{
	struct lbrcs_hook *end = hooks;

	while (end->handler)
		end++;
	remove_hooks_before(hooks, end);
}

static void match_tracepoint(struct tracepoint *tracepoint, void *probes)
{
	struct lbrcs_probe *probe;

	for (probe = probes; probe->name; probe++) {
		if (!strcmp(probe->name, tracepoint->name))
			probe->tracepoint = tracepoint;
	}
}

int lbrcs_probes_find(struct lbrcs_probe *probes)
{
	for_each_kernel_tracepoint(match_tracepoint, probes);
	for (; probes->name; probes++) {
		if (!probes->tracepoint) {
			pr_err("the kernel has no tracepoint %s\n", probes->name);
			return -EOPNOTSUPP;
		}
	}
	return 0;
}

static void remove_probes_before(struct lbrcs_probe *probes, struct lbrcs_probe *probe)
{
	while (probe-- > probes)
		tracepoint_probe_unregister(probe->tracepoint, probe->func, NULL);
}

/* Places all of a table that has been found, or none. */
int lbrcs_probes_place(struct lbrcs_probe *probes)
{
	struct lbrcs_probe *probe;
	int err;

	for (probe = probes; probe->name; probe++) {
		err = tracepoint_probe_register(probe->tracepoint, probe->func, NULL);
		if (err) {
			remove_probes_before(probes, probe);
			return err;
		}
	}
	return 0;
}

/* They may still be running until tracepoint_synchronize_unregister(). */
void lbrcs_probes_remove(struct lbrcs_probe *probes)
{
	struct lbrcs_probe *end = probes;

	while (end->name)
		end++;
	remove_probes_before(probes, end);
}
