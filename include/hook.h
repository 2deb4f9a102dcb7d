/* SPDX-License-Identifier: GPL-2.0 */
/* How a part of the module describes the kernel functions it wants to see called. */
#ifndef LBRCS_HOOK_H
#define LBRCS_HOOK_H

#include <linux/ftrace.h>

#include "compat.h"

#define LBRCS_HOOK_SITES	5

/**
 * struct lbrcs_hook - a function to run on entry to some kernel functions
 * @sites: their names, or patterns. Each costs a pass over all the kernel's
 *	symbols. A hook whose first is NULL is not placed, which is how one for
 *	a feature that the machine lacks is written.
 * @handler: it runs in its site's context, must not sleep, and gets no
 *	protection from recursion
 * @substitute: the site to use if the kernel offers none for the only one of @sites
 * @optional: the module can do without it, if the kernel offers no site for one of them
 * @fired: the handler has run. Set by it, and read by the self-test at loading.
 * @ops: for callstack/util/ftrace_hooks.c alone, in process context
 *
 * A hook misses each call that the compiler has inlined. So a site should be called from another
 * file than its own, or through a pointer.
 *
 * Tables of hooks end with an empty entry.
 */
struct lbrcs_hook {
	const char *sites[LBRCS_HOOK_SITES];
	ftrace_func_t handler;
	const char *substitute;
	bool optional;
	bool fired;
	struct ftrace_ops ops;
};

#define LBRCS_HOOK(func, ...)	{ .sites = { __VA_ARGS__ }, .handler = func }

/* Before Linux 5.16, the functions of kernel/events/core.c are no sites. These two are for them. */
#define LBRCS_HOOK_OR(func, site, other) \
	{ .sites = { site }, .handler = func, .substitute = other }
#define LBRCS_OPTIONAL_HOOK(func, ...) \
	{ .sites = { __VA_ARGS__ }, .handler = func, .optional = true }

#define LBRCS_SITE_IF(enabled, name)	((enabled) ? (name) : NULL)

/* Whether the kernel has its sites. Constant while its table is in place. */
static inline bool lbrcs_hook_is_found(const struct lbrcs_hook *hook)
{
	return hook->ops.func;
}

/* Written only once, so that the CPUs go on sharing the cache line. */
static __always_inline void lbrcs_hook_note_call(struct ftrace_ops *ops)
{
	struct lbrcs_hook *hook = container_of(ops, struct lbrcs_hook, ops);

	if (unlikely(!READ_ONCE(hook->fired)))
		WRITE_ONCE(hook->fired, true);
}

/* Follows "static", and is followed by the handler's body. */
#define LBRCS_HANDLER(name) \
	__always_inline void name##_body(unsigned long caller, struct ftrace_regs *fregs); \
	static void name(unsigned long site, unsigned long caller, struct ftrace_ops *ops, \
			 struct ftrace_regs *fregs) \
	{ \
		lbrcs_hook_note_call(ops); \
		name##_body(caller, fregs); \
	} \
	static __always_inline void name##_body(unsigned long caller, struct ftrace_regs *fregs)

/* Argument @n of the hooked function, counted from 0. */
static __always_inline unsigned long lbrcs_arg(struct ftrace_regs *fregs, unsigned int n)
{
	return regs_get_kernel_argument(COMPAT_HOOK_REGS(fregs), n);
}

static __always_inline void *lbrcs_ptr_arg(struct ftrace_regs *fregs, unsigned int n)
{
	return (void *)lbrcs_arg(fregs, n);
}

/* The hooked function will find @value as its first argument. */
static __always_inline void lbrcs_set_first_arg(struct ftrace_regs *fregs, void *value)
{
	COMPAT_HOOK_REGS(fregs)->di = (unsigned long)value;
}

static __always_inline void lbrcs_set_second_arg(struct ftrace_regs *fregs, unsigned long value)
{
	COMPAT_HOOK_REGS(fregs)->si = value;
}

#endif /* LBRCS_HOOK_H */
