/* SPDX-License-Identifier: GPL-2.0 */
/* /dev/lbr_callstack, through which a helper supplies frame rules. */
#ifndef LBRCS_DEVICE_H
#define LBRCS_DEVICE_H

#include <linux/pid_namespace.h>

/*
 * The PID namespace of the helper, or NULL without one. Written as the device
 * is opened and closed; read with preemption off.
 */
extern struct pid_namespace __rcu *lbrcs_helper_ns;

static inline bool lbrcs_helper_present(void)
{
	return rcu_access_pointer(lbrcs_helper_ns);
}

int lbrcs_helper_init(void);
void lbrcs_helper_exit(void);
void lbrcs_helper_report(u64 address, u64 sp, bool is32);

#endif /* LBRCS_DEVICE_H */
