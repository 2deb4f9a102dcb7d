/* SPDX-License-Identifier: GPL-2.0 */
/* What a perf event wants from the module. */
#ifndef LBRCS_EVENT_INFO_H
#define LBRCS_EVENT_INFO_H

#include <linux/bits.h>
#include <linux/perf_event.h>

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

/* Who is asking for a callchain. */
enum lbrcs_asker {
	LBRCS_ASKER_NOBODY,	/* a kernel-only event */
	LBRCS_ASKER_KNOWN,	/* an event that has been counted */
	LBRCS_ASKER_OLD_TASK,	/* a task's event that is older than the module */
	LBRCS_ASKER_OLD_WIDE,	/* such an event on a CPU */
	LBRCS_ASKER_BPF,
};

void lbrcs_event_info_init(const struct perf_event *newest);
bool lbrcs_event_wants_chains(const struct perf_event *event);
bool lbrcs_event_is_counted(const struct perf_event *event, unsigned int mark);
enum lbrcs_asker lbrcs_event_asker(const struct perf_event *event);
bool lbrcs_task_is_watched(struct task_struct *task);

/* Whether a sample of @event is about the current task. */
static inline bool lbrcs_event_is_current(const struct perf_event *event)
{
	const struct task_struct *task = READ_ONCE(event->ctx->task);

	return !task || task == current;
}

#endif /* LBRCS_EVENT_INFO_H */
