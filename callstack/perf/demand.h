/* SPDX-License-Identifier: GPL-2.0 */
/* Who wants user chains, and the switch. */
#ifndef LBRCS_DEMAND_H
#define LBRCS_DEMAND_H

#include <linux/sched.h>

#include "event_info.h"

/* The switch. Written under the lock in demand.c; read anywhere. */
extern bool lbrcs_enabled;

static inline bool lbrcs_is_enabled(void)
{
	return READ_ONCE(lbrcs_enabled);
}

int lbrcs_demand_init(void);
void lbrcs_demand_exit(void);
void lbrcs_demand_switch(bool on);
bool lbrcs_demand_reads_tables(void);
void lbrcs_demand_opened(struct task_struct *task);
void lbrcs_demand_closed(bool wide);
void lbrcs_demand_add_program(void);
void lbrcs_demand_remove_program(void);
void lbrcs_demand_from_unknown(void);
bool lbrcs_demand_missed(bool has_space);

#endif /* LBRCS_DEMAND_H */
