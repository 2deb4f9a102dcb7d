// SPDX-License-Identifier: GPL-2.0
/* What a perf event wants from the module. */

#include "compat.h"
#include "event_info.h"

/* Events up to this ID may bear the marks of an earlier load. Set before any hook is placed. */
static u64 last_old_id __read_mostly;

/* Context: Process context, before the hooks are placed. */
void lbrcs_event_info_init(const struct perf_event *newest)
{
	last_old_id = newest->id;
}

/* Context: Any. */
bool lbrcs_event_wants_chains(const struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;

	if (!attr->sample_period || attr->exclude_user ||
	    (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY))
		return false;
	return (attr->sample_type & PERF_SAMPLE_CALLCHAIN && !attr->exclude_callchain_user) ||
	       lbrcs_marks(event) & LBRCS_MARK_CALL_STACK;
}

/* Whether this load of the module has given @event the @mark. Context: Any. */
bool lbrcs_event_is_counted(const struct perf_event *event, unsigned int mark)
{
	return lbrcs_marks(event) & mark && (event->parent ?: event)->id > last_old_id;
}

/* Context: Any. */
enum lbrcs_asker lbrcs_event_asker(const struct perf_event *event)
{
	if (likely(lbrcs_event_is_counted(event, LBRCS_MARK_DEMAND)))
		return LBRCS_ASKER_KNOWN;
	if (!lbrcs_event_wants_chains(event))
		return LBRCS_ASKER_NOBODY;
	return event->attach_state & PERF_ATTACH_TASK ? LBRCS_ASKER_OLD_TASK : LBRCS_ASKER_OLD_WIDE;
}

/* Whether one of @task's own events wants its chains. Context: Under RCU. */
bool lbrcs_task_is_watched(struct task_struct *task)
{
	struct perf_event_context *context;
	struct perf_event *event;
	unsigned int n;

	for (n = 0; n < COMPAT_PERF_CONTEXTS; n++) {
		context = compat_perf_context(task, n);
		if (!context)
			continue;
		list_for_each_entry_rcu(event, &context->event_list, event_entry) {
			if (lbrcs_event_wants_chains(event))
				return true;
		}
	}
	return false;
}
