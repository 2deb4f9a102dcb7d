/* SPDX-License-Identifier: GPL-2.0 */
/* What the module knows of perf events and BPF programs. */
#ifndef LBRCS_EVENTS_H
#define LBRCS_EVENTS_H

#include <linux/bits.h>
#include <linux/perf_event.h>

#include "demand.h"
#include "hook.h"

/*
 * An event has no room for a module's data, but the kernel keeps this field of
 * its attributes at zero, and inherited events copy it. It is written only
 * while the event is being created.
 */
#define lbrcs_marks(event)	((event)->attr.__reserved_2)

#define LBRCS_MARK_DEMAND	BIT(0)	/* counted as wanting chains */
#define LBRCS_MARK_RIVAL	BIT(1)	/* counted as wanting the LBR from the driver */
#define LBRCS_MARK_CALL_STACK	BIT(2)	/* the module supplies a call stack ... */
#define LBRCS_MARK_SKID		BIT(3)	/* ... or the skid IP, as its branch stack */
#define LBRCS_MARK_HW_INDEX	BIT(4)	/* which starts with an index */
#define LBRCS_MARK_REGISTERS	BIT(5)	/* PERF_SAMPLE_REGS_INTR is not the user's request */
#define LBRCS_MARK_PINS		BIT(6)	/* holds a reference to the module */

#define LBRCS_MARKS_SERVED	(LBRCS_MARK_CALL_STACK | LBRCS_MARK_SKID)

extern struct lbrcs_hook lbrcs_event_hooks[];

void lbrcs_events_init(const struct perf_event *newest);
enum lbrcs_asker lbrcs_event_asker(const struct perf_event *event);
bool lbrcs_task_is_watched(struct task_struct *task);
bool lbrcs_events_want_lbr(void);

/* Whether a sample of @event is about the current task. */
static inline bool lbrcs_event_is_current(const struct perf_event *event)
{
	const struct task_struct *task = READ_ONCE(event->ctx->task);

	return !task || task == current;
}

#endif /* LBRCS_EVENTS_H */
