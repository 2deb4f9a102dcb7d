/* SPDX-License-Identifier: GPL-2.0 */
/* Counts the perf events and BPF programs that want user callchains. */
#ifndef LBRCS_EVENTS_H
#define LBRCS_EVENTS_H

#include "hook.h"

extern struct lbrcs_hook lbrcs_event_hooks[];

bool lbrcs_events_want_lbr(void);

#endif /* LBRCS_EVENTS_H */
