/* SPDX-License-Identifier: GPL-2.0 */
/* Places hooks and tracepoint probes. All of this is for process context, and may sleep. */
#ifndef LBRCS_FTRACE_HOOKS_H
#define LBRCS_FTRACE_HOOKS_H

#include <linux/tracepoint.h>

#include "hook.h"

/**
 * struct lbrcs_probe - a function to call from a tracepoint
 * @name: the tracepoint's name; NULL ends a table
 * @func: the function
 * @tracepoint: set by lbrcs_probes_find()
 */
struct lbrcs_probe {
	const char *name;
	void *func;
	struct tracepoint *tracepoint;
};

int lbrcs_hooks_find(struct lbrcs_hook *hooks);
void lbrcs_hooks_forget(struct lbrcs_hook *hooks);
int lbrcs_hooks_place(struct lbrcs_hook *hooks);
void lbrcs_hooks_remove(struct lbrcs_hook *hooks);

int lbrcs_probes_find(struct lbrcs_probe *probes);
int lbrcs_probes_place(struct lbrcs_probe *probes);
void lbrcs_probes_remove(struct lbrcs_probe *probes);

#endif /* LBRCS_FTRACE_HOOKS_H */
