/* SPDX-License-Identifier: GPL-2.0 */
/* What perf events want from the module. None of it is stored in the events. */
#ifndef LBRCS_EVENT_INFO_H
#define LBRCS_EVENT_INFO_H

#include <linux/bits.h>
#include <linux/perf_event.h>

#include "lbr/task_lifecycle.h"

/* What an event is counted as. */
enum lbrcs_use {
	LBRCS_USE_TASK,		/* it wants the chains of a task */
	LBRCS_USE_WIDE,		/* it wants those of a CPU */
	LBRCS_USE_TASK_CALLS,	/* it is the first, and may have the LBR serve it */
	LBRCS_USE_WIDE_CALLS,	/* likewise, the second */
	LBRCS_USE_RIVAL,	/* it wants the LBR from the driver */
	LBRCS_USE_CALL_STACK,	/* it gets the records from the module as its branch stack */
	LBRCS_USES
};

/* The marks of an event are BIT() of its uses, and these. */
#define LBRCS_MARK_CALL_STACK	BIT(LBRCS_USE_CALL_STACK)
#define LBRCS_MARK_SKID		BIT(LBRCS_USES)		/* it gets the skid IP instead */
#define LBRCS_MARK_HW_INDEX	BIT(LBRCS_USES + 1)	/* either starts with an index */
#define LBRCS_MARK_REGISTERS	BIT(LBRCS_USES + 2)	/* the module added PERF_SAMPLE_REGS_INTR */

#define LBRCS_MARKS_SERVED	(LBRCS_MARK_CALL_STACK | LBRCS_MARK_SKID)
#define LBRCS_MARKS_CALLS	(BIT(LBRCS_USE_TASK_CALLS) | BIT(LBRCS_USE_WIDE_CALLS))
#define LBRCS_MARKS_DEMAND	(BIT(LBRCS_USE_TASK) | BIT(LBRCS_USE_WIDE))

struct lbrcs_event;

/* Process context; may sleep. */
void lbrcs_event_info_init(const struct perf_event *software);
void lbrcs_event_info_exit(void);
void lbrcs_events_adopt(void);

/* Process context; these do not sleep. */
struct lbrcs_event *lbrcs_event_open_begin(const struct perf_event *event);
bool lbrcs_event_mark(const struct perf_event *event, unsigned int marks);
unsigned int lbrcs_event_open_end(struct lbrcs_event *known, bool success,
				  struct task_struct **target);
unsigned int lbrcs_event_forget(const struct perf_event *event);

/* Any context. */
unsigned int lbrcs_event_marks(const struct perf_event *event);
unsigned int lbrcs_event_demand(const struct perf_event *event);
unsigned int lbrcs_events_count(enum lbrcs_use use);
enum lbrcs_want lbrcs_current_want(void);

/* Under RCU. */
enum lbrcs_want lbrcs_task_want(struct task_struct *task);

/* Whether a sample of @event is about the current task. */
static inline bool lbrcs_event_is_current(const struct perf_event *event)
{
	const struct task_struct *task = READ_ONCE(event->ctx->task);

	return !task || task == current;
}

#endif /* LBRCS_EVENT_INFO_H */
