// SPDX-License-Identifier: GPL-2.0
/*
 * The table of perf events that want something from the module. An inherited
 * event never outlives its parent, so it goes by its parent's entry.
 */

#include <linux/hashtable.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/spinlock.h>

#include "compat.h"
#include "event_info.h"
#include "util/stats.h"

/* The most events of one context that a sample looks through. */
#define MAX_SAMPLE_SCAN	64

/**
 * struct lbrcs_event - an event's entry
 * @node: its place in the table. Written under events_lock, read under RCU.
 * @id: the event's ID, which is never reused; constant
 * @marks: written under events_lock, and constant by the event's first sample
 * @opening: perf_event_open() has not returned yet, so the event is not counted
 *	and the entry belongs to the caller. Under events_lock.
 * @target: while @opening, a reference to the event's task, if it has one
 * @rcu: to free it
 */
struct lbrcs_event {
	struct hlist_node node;
	u64 id;
	unsigned int marks;
	bool opening;
	struct task_struct *target;
	struct rcu_head rcu;
};

/* Protects changes to the two below. Taken in process context only. */
static DEFINE_SPINLOCK(events_lock);
static DEFINE_HASHTABLE(events, 12);
static unsigned int counts[LBRCS_USES];

/* The contexts that hold the events on CPUs. Set before any hook is placed. */
static struct perf_event_context __percpu *cpu_contexts[COMPAT_PERF_CONTEXTS] __read_mostly;

static struct lbrcs_event *find(const struct perf_event *event)
{
	const u64 id = (event->parent ?: event)->id;
	struct lbrcs_event *known;

	hash_for_each_possible_rcu_notrace(events, known, node, (u32)id) {
		if (known->id == id)
			return known;
	}
	return NULL;
}

unsigned int lbrcs_event_marks(const struct perf_event *event)
{
	const struct lbrcs_event *known;
	unsigned int marks;

	rcu_read_lock();
	known = find(event);
	marks = known ? READ_ONCE(known->marks) : 0;
	rcu_read_unlock();
	return marks;
}

/*
 * The marks that @event deserves for wanting user chains, or 0. One that samples only the
 * kernel still has them, but is no reason to record what user code does.
 */
unsigned int lbrcs_event_demand(const struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;

	if (!attr->sample_period ||
	    (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY))
		return 0;
	if ((!(attr->sample_type & PERF_SAMPLE_CALLCHAIN) || attr->exclude_callchain_user) &&
	    !(lbrcs_event_marks(event) & LBRCS_MARK_CALL_STACK))
		return 0;
	if (event->attach_state & PERF_ATTACH_TASK)
		return BIT(LBRCS_USE_TASK) | (attr->exclude_user ? 0 : BIT(LBRCS_USE_TASK_CALLS));
	return BIT(LBRCS_USE_WIDE) | (attr->exclude_user ? 0 : BIT(LBRCS_USE_WIDE_CALLS));
}

unsigned int lbrcs_events_count(enum lbrcs_use use)
{
	return READ_ONCE(counts[use]);
}

/* An event that is served has the module's overflow handler, so it also counts as a reference. */
static void count(unsigned int marks, int change)
{
	unsigned int use;

	lockdep_assert_held(&events_lock);
	for (use = 0; use < LBRCS_USES; use++) {
		if (marks & BIT(use))
			WRITE_ONCE(counts[use], counts[use] + change);
	}
	if (marks & LBRCS_MARKS_SERVED && change > 0)
		__module_get(THIS_MODULE);
	else if (marks & LBRCS_MARKS_SERVED)
		module_put(THIS_MODULE);
}

static struct lbrcs_event *insert(const struct perf_event *event)
{
	struct lbrcs_event *known = kzalloc(sizeof(*known), GFP_ATOMIC | __GFP_NOWARN);

	lockdep_assert_held(&events_lock);
	if (!known) {
		lbrcs_count(LBRCS_STAT_NO_MEMORY, 1);
		return NULL;
	}
	known->id = event->id;
	hash_add_rcu(events, &known->node, (u32)known->id);
	return known;
}

/* Adds an event that is being opened. Returns its entry, for lbrcs_event_open_end(), or NULL. */
struct lbrcs_event *lbrcs_event_open_begin(const struct perf_event *event)
{
	struct lbrcs_event *known;

	spin_lock(&events_lock);
	known = insert(event);
	if (known) {
		known->opening = true;
		if (event->attach_state & PERF_ATTACH_TASK)
			known->target = get_task_struct(event->hw.target);
	}
	spin_unlock(&events_lock);
	return known;
}

/* Adds @marks to an event that is being opened. Returns false if it has no entry. */
bool lbrcs_event_mark(const struct perf_event *event, unsigned int marks)
{
	struct lbrcs_event *known;

	spin_lock(&events_lock);
	known = find(event);
	if (known)
		WRITE_ONCE(known->marks, known->marks | marks);
	spin_unlock(&events_lock);
	return known;
}

/**
 * lbrcs_event_open_end() - count an event, or drop its entry
 * @known: the entry. The event itself may have been freed, with or without
 *	lbrcs_event_forget(): it was refused, or another thread has closed it.
 * @success: perf_event_open() has succeeded
 * @target: set to the event's task, which the caller puts, or to NULL
 *
 * Context: Process context, with a reference to the module. Does not sleep.
 * Return: the marks with which it now counts.
 */
unsigned int lbrcs_event_open_end(struct lbrcs_event *known, bool success,
				  struct task_struct **target)
{
	unsigned int marks = 0;

	spin_lock(&events_lock);
	*target = known->target;
	known->opening = false;
	if (success && hash_hashed(&known->node)) {
		marks = known->marks;
		count(marks, 1);
	} else {
		hash_del_rcu(&known->node);
		kfree_rcu(known, rcu);
	}
	spin_unlock(&events_lock);
	return marks;
}

/* For any event that is being freed. Returns the marks with which it has counted. */
unsigned int lbrcs_event_forget(const struct perf_event *event)
{
	struct lbrcs_event *known;
	unsigned int marks = 0;

	if (event->parent)
		return 0;
	spin_lock(&events_lock);
	known = find(event);
	if (known)
		hash_del_rcu(&known->node);
	if (known && !known->opening) {
		marks = known->marks;
		count(marks, -1);
		kfree_rcu(known, rcu);
	}
	spin_unlock(&events_lock);
	return marks;
}

/*
 * The most that @want and the events of @context want, or all if it has more than @limit.
 * Context: Under RCU.
 */
static enum lbrcs_want add_wants(enum lbrcs_want want, struct perf_event_context *context,
				 unsigned int limit)
{
	struct perf_event *event;
	unsigned int marks;

	if (!context || want == LBRCS_WANT_CALLS)
		return want;
	list_for_each_entry_rcu(event, &context->event_list, event_entry) {
		marks = lbrcs_event_demand(event);
		if (!limit-- || marks & LBRCS_MARKS_CALLS)
			return LBRCS_WANT_CALLS;
		if (marks)
			want = LBRCS_WANT_RULES;
	}
	return want;
}

/* What @task's own events want of it. */
enum lbrcs_want lbrcs_task_want(struct task_struct *task)
{
	enum lbrcs_want want = LBRCS_WANT_NOTHING;
	unsigned int n;

	for (n = 0; n < COMPAT_PERF_CONTEXTS; n++)
		want = add_wants(want, compat_perf_context(task, n), UINT_MAX);
	return want;
}

static struct perf_event_context *cpu_context(int cpu, unsigned int n)
{
	return cpu_contexts[n] ? per_cpu_ptr(cpu_contexts[n], cpu) : NULL;
}

/* No less than the events of the current task and CPU want. Needs preemption off. */
enum lbrcs_want lbrcs_current_want(void)
{
	enum lbrcs_want want = LBRCS_WANT_NOTHING;
	unsigned int n;

	rcu_read_lock();
	for (n = 0; n < COMPAT_PERF_CONTEXTS; n++) {
		want = add_wants(want, compat_perf_context(current, n), MAX_SAMPLE_SCAN);
		want = add_wants(want, cpu_context(smp_processor_id(), n), MAX_SAMPLE_SCAN);
	}
	rcu_read_unlock();
	return want;
}

/* Context: Under RCU, which keeps an event and its parent from being freed. */
static void adopt(struct perf_event_context *context)
{
	struct perf_event *event, *parent;
	struct lbrcs_event *known;
	unsigned int marks;

	if (!context)
		return;
	list_for_each_entry_rcu(event, &context->event_list, event_entry) {
		marks = lbrcs_event_demand(event);
		if (!marks || find(event))
			continue;
		parent = event->parent ?: event;
		spin_lock(&events_lock);
		/* While it has a reference, lbrcs_event_forget() is still to come. */
		known = atomic_long_read(&parent->refcount) && !find(parent) ?
			insert(parent) : NULL;
		if (known) {
			WRITE_ONCE(known->marks, marks);
			count(marks, 1);
		}
		spin_unlock(&events_lock);
	}
}

/*
 * Counts the events that want chains and have no entry: those older than the
 * module, the kernel's own, and those for which there was no memory. The hook
 * that calls lbrcs_event_forget() must be in place.
 */
void lbrcs_events_adopt(void)
{
	struct task_struct *process, *task;
	unsigned int n;
	int cpu;

	for (n = 0; n < COMPAT_PERF_CONTEXTS; n++) {
		rcu_read_lock();
		for_each_online_cpu(cpu)
			adopt(cpu_context(cpu, n));
		for_each_process_thread(process, task)
			adopt(compat_perf_context(task, n));
		rcu_read_unlock();
	}
}

/* The kernel does not export its per-CPU contexts, but an event on a CPU points to one. */
static struct perf_event_context __percpu *contexts_of(const struct perf_event *event)
{
	return (void __percpu __force *)((unsigned long)event->ctx - per_cpu_offset(event->cpu));
}

/* @software is a software event on a CPU. */
void lbrcs_event_info_init(const struct perf_event *software)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.size = sizeof(attr),
		.disabled = 1,
	};
	struct perf_event *hardware;

	cpu_contexts[0] = contexts_of(software);
	if (COMPAT_PERF_CONTEXTS == 1)
		return;
	/* It fails where there is no PMU, and so no context for its events. */
	hardware = perf_event_create_kernel_counter(&attr, software->cpu, NULL, NULL, NULL);
	if (IS_ERR(hardware))
		return;
	cpu_contexts[COMPAT_PERF_CONTEXTS - 1] = contexts_of(hardware);
	perf_event_release_kernel(hardware);
}

/* Once no hook and no task work is left. */
void lbrcs_event_info_exit(void)
{
	struct lbrcs_event *known;
	struct hlist_node *next;
	unsigned int bucket;

	hash_for_each_safe(events, bucket, next, known, node)
		kfree(known);
}
