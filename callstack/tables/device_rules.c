// SPDX-License-Identifier: GPL-2.0
/*
 * Ties the device's rules to address spaces, armed or not. A new executable mapping
 * drops the rules that it overlaps while the mmap lock still keeps its code from running.
 */

#include <linux/hashtable.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/spinlock.h>

#include "device_rules.h"
#include "util/ftrace_hooks.h"

/* An answer is refused if there have been more new mappings than this since its ticket. */
#define REMEMBERED	8

/**
 * struct space - an address space that a helper has asked about, or a forked copy of one
 * @node: its place in the table
 * @mm: the key. The space is removed when the last user of @mm goes.
 * @rules: its rules
 * @id: see &struct lbrcs_ticket
 * @generation: how many executable mappings have been made in it
 * @mapped: the last few, by generation
 * @rcu: to free it
 *
 * Written under spaces_lock. Samples read the first three under RCU.
 */
struct space {
	struct hlist_node node;
	const struct mm_struct *mm;
	struct lbrcs_rules __rcu *rules;
	u64 id;
	u64 generation;
	struct range mapped[REMEMBERED];
	struct rcu_head rcu;
};

#define SPACE_BYTES	roundup_pow_of_two(sizeof(struct space))

/* Taken in process context only. */
static DEFINE_SPINLOCK(spaces_lock);
static DEFINE_HASHTABLE(spaces, 12);
static u64 last_id;

static struct space *find_space(const struct mm_struct *mm)
{
	struct space *space;

	hash_for_each_possible_rcu_notrace(spaces, space, node, (unsigned long)mm) {
		if (space->mm == mm)
			return space;
	}
	return NULL;
}

/* Valid for as long as preemption stays off. */
const struct lbrcs_rules *lbrcs_rules_of(const struct mm_struct *mm)
{
	struct space *space = find_space(mm);

	return space ? rcu_dereference_raw_check(space->rules) : NULL;
}

static struct lbrcs_rules *rules_locked(const struct space *space)
{
	return rcu_dereference_protected(space->rules, lockdep_is_held(&spaces_lock));
}

/* Takes over the reference to @rules. */
static void set_rules(struct space *space, struct lbrcs_rules *rules)
{
	lbrcs_rules_put(rcu_replace_pointer(space->rules, rules, lockdep_is_held(&spaces_lock)));
}

static struct space *find_or_add(const struct mm_struct *mm)
{
	struct space *space = find_space(mm);

	lockdep_assert_held(&spaces_lock);
	if (space)
		return space;
	if (!lbrcs_rules_charge(SPACE_BYTES))
		return ERR_PTR(-ENOSPC);
	space = kzalloc(sizeof(*space), GFP_NOWAIT | __GFP_NOWARN);
	if (!space) {
		lbrcs_rules_uncharge(SPACE_BYTES);
		return ERR_PTR(-ENOMEM);
	}
	space->mm = mm;
	space->id = ++last_id;
	hash_add_rcu(spaces, &space->node, (unsigned long)mm);
	return space;
}

static void remove_space(struct space *space)
{
	hash_del_rcu(&space->node);
	set_rules(space, NULL);
	kfree_rcu(space, rcu);
	lbrcs_rules_uncharge(SPACE_BYTES);
}

/* Most processes have no space, and are spared the lock by asking this first. */
static bool has_space(const struct mm_struct *mm)
{
	bool found;

	rcu_read_lock();
	found = find_space(mm);
	rcu_read_unlock();
	return found;
}

/* A new executable mapping. Context: Process context, under the mmap lock. Does not sleep. */
void lbrcs_device_rules_mapped(const struct mm_struct *mm, u64 start, u64 end)
{
	struct space *space;

	if (!has_space(mm))
		return;
	spin_lock(&spaces_lock);
	space = find_space(mm);
	if (space) {
		space->mapped[space->generation++ % REMEMBERED] = (struct range){ start, end - 1 };
		set_rules(space, lbrcs_rules_without(rules_locked(space), start, end));
	}
	spin_unlock(&spaces_lock);
}

/* The last user of @mm is going. Context: Process context. Does not sleep. */
void lbrcs_device_rules_exit_mm(const struct mm_struct *mm)
{
	struct space *space;

	if (!has_space(mm))
		return;
	spin_lock(&spaces_lock);
	space = find_space(mm);
	if (space)
		remove_space(space);
	spin_unlock(&spaces_lock);
}

/* Context: The parent, with preemption off. The child has not run yet. */
static void on_fork(void *data, struct task_struct *parent, struct task_struct *child)
{
	struct space *original, *copy;

	if (!child->mm || child->mm == parent->mm || !has_space(parent->mm))
		return;
	spin_lock(&spaces_lock);
	original = find_space(parent->mm);
	copy = original ? find_or_add(child->mm) : NULL;
	if (!IS_ERR_OR_NULL(copy))
		set_rules(copy, lbrcs_rules_get(rules_locked(original)));
	spin_unlock(&spaces_lock);
}

static struct lbrcs_probe probes[] = {
	{ "sched_process_fork", on_fork },
	{}
};

int lbrcs_device_rules_start(void)
{
	return lbrcs_probes_find(probes) ?: lbrcs_probes_place(probes);
}

/* Frees every rule. */
void lbrcs_device_rules_stop(void)
{
	struct hlist_node *next;
	struct space *space;
	unsigned int n;

	lbrcs_probes_remove(probes);
	tracepoint_synchronize_unregister();
	for (n = 0; n < HASH_SIZE(spaces); n++) {
		spin_lock(&spaces_lock);
		hlist_for_each_entry_safe(space, next, &spaces[n], node)
			remove_space(space);
		spin_unlock(&spaces_lock);
	}
	rcu_barrier();
}

/* Fills in the rest of @ticket. */
int lbrcs_device_rules_begin(struct mm_struct *mm, struct lbrcs_ticket *ticket)
{
	struct space *space;

	spin_lock(&spaces_lock);
	space = find_or_add(mm);
	if (!IS_ERR(space)) {
		ticket->space = space->id;
		ticket->generation = space->generation;
	}
	spin_unlock(&spaces_lock);
	return PTR_ERR_OR_ZERO(space);
}

/* The space of @mm, if [@start, @end] is as it was when @ticket was issued. */
static struct space *space_as_of(const struct mm_struct *mm, const struct lbrcs_ticket *ticket,
				 u64 start, u64 end)
{
	struct space *space = find_space(mm);
	u64 generation = ticket->generation;

	if (!space || space->id != ticket->space || space->generation - generation > REMEMBERED)
		return NULL;
	for (; generation != space->generation; generation++) {
		const struct range *mapped = &space->mapped[generation % REMEMBERED];

		if (mapped->start <= end && start <= mapped->end)
			return NULL;
	}
	return space;
}

/* Returns -EAGAIN if the rules have changed while the new set was being made. */
static int try_add(struct mm_struct *mm, const struct lbrcs_ticket *ticket,
		   const struct lbrcs_rule *rules, unsigned int nr)
{
	const u64 start = rules[0].start, end = rules[nr - 1].start;
	struct lbrcs_rules *old = NULL, *new;
	struct space *space;
	int err = 0;

	spin_lock(&spaces_lock);
	space = space_as_of(mm, ticket, start, end);
	if (space)
		old = lbrcs_rules_get(rules_locked(space));
	spin_unlock(&spaces_lock);
	if (!space)
		return -ESTALE;

	new = lbrcs_rules_with(old, rules, nr);
	if (IS_ERR(new)) {
		lbrcs_rules_put(old);
		return PTR_ERR(new);
	}

	spin_lock(&spaces_lock);
	space = space_as_of(mm, ticket, start, end);
	if (space && rules_locked(space) == old)
		set_rules(space, lbrcs_rules_get(new));
	else
		err = space ? -EAGAIN : -ESTALE;
	spin_unlock(&spaces_lock);
	lbrcs_rules_put(new);
	lbrcs_rules_put(old);
	return err;
}

/* @rules have passed lbrcs_rules_check(). */
int lbrcs_device_rules_add(struct mm_struct *mm, const struct lbrcs_ticket *ticket,
			   const struct lbrcs_rule *rules, unsigned int nr)
{
	int err = try_add(mm, ticket, rules, nr);

	/* Replaced sets count against the limit until they are freed. */
	if (err == -ENOSPC)
		rcu_barrier();
	if (err == -ENOSPC || err == -EAGAIN)
		err = try_add(mm, ticket, rules, nr);
	return err == -EAGAIN ? -ESTALE : err;
}
