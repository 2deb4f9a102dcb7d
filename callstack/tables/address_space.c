// SPDX-License-Identifier: GPL-2.0
/*
 * The table of address spaces. It has a fixed size, unlike an rhashtable, whose
 * lookup may wait for a writer that an NMI has interrupted.
 */

#include <linux/sched/mm.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/spinlock.h>

#include "address_space.h"
#include "quota.h"
#include "table.h"

#define SPACE_BYTES	roundup_pow_of_two(sizeof(struct lbrcs_space))

/* Protects all of the below. Taken in process context only, also inside task_lock(). */
static DEFINE_SPINLOCK(spaces_lock);
DEFINE_HASHTABLE(lbrcs_spaces, 12);
static LIST_HEAD(queue);
static unsigned int nr_queued;
static unsigned int review;
static bool admitting;
/* The keys of tables count up from 0, so the two never meet. */
static u64 last_key = 1ULL << 63;

static struct lbrcs_exec_maps *maps_locked(const struct lbrcs_space *space)
{
	return rcu_dereference_protected(space->maps, lockdep_is_held(&spaces_lock));
}

/* Spares a process that nobody profiles the lock. */
bool lbrcs_space_exists(const struct mm_struct *mm)
{
	bool exists;

	rcu_read_lock();
	exists = lbrcs_space_find(mm);
	rcu_read_unlock();
	return exists;
}

/* Adds a space for @mm, which has a user. It starts as a copy of @parent, if there is one. */
static struct lbrcs_space *insert(struct mm_struct *mm, unsigned int account,
				  const struct lbrcs_space *parent)
{
	struct lbrcs_space *space;

	if (!admitting || !lbrcs_tables_charge(account, SPACE_BYTES, false))
		return NULL;
	space = kzalloc(sizeof(*space), GFP_NOWAIT | __GFP_NOWARN);
	if (!space) {
		lbrcs_quota_uncharge(account, SPACE_BYTES);
		return NULL;
	}
	mmgrab(mm);
	space->mm = mm;
	space->key = ++last_key;
	space->account = account;
	space->review = review;
	space->retry_at = jiffies;
	INIT_LIST_HEAD(&space->queue);
	if (parent) {
		RCU_INIT_POINTER(space->maps, lbrcs_maps_get(maps_locked(parent)));
		space->scanned_to = parent->scanned_to;
		space->anon_start = parent->anon_start;
		space->anon_end = parent->anon_end;
	}
	hash_add_rcu(lbrcs_spaces, &space->node, (unsigned long)mm);
	return space;
}

/* Finds or adds the space of an armed @task, and keeps it in this review. May return NULL. */
struct lbrcs_space *lbrcs_space_add(struct task_struct *task)
{
	struct lbrcs_space *space = NULL;

	/* While the task has an mm, exit_mmap() has not begun, and will find the space. */
	task_lock(task);
	spin_lock(&spaces_lock);
	if (task->mm && admitting) {
		space = lbrcs_space_find(task->mm) ?:
			insert(task->mm, lbrcs_account_of(__task_cred(task)), NULL);
		if (space)
			space->review = review;
	}
	spin_unlock(&spaces_lock);
	task_unlock(task);
	return space;
}

/* The current task is making a @copy of @mm, whose mmap lock it holds. */
void lbrcs_space_copy(const struct mm_struct *mm, struct mm_struct *copy)
{
	const struct lbrcs_space *parent;

	spin_lock(&spaces_lock);
	parent = lbrcs_space_find(mm);
	if (parent)
		insert(copy, lbrcs_account_of(current_cred()), parent);
	spin_unlock(&spaces_lock);
}

static void unqueue(struct lbrcs_space *space)
{
	WRITE_ONCE(nr_queued, nr_queued - !list_empty(&space->queue));
	list_del_init(&space->queue);
}

/* Puts @mm in line for a scan in the background. */
void lbrcs_space_enqueue(const struct mm_struct *mm, bool first)
{
	struct lbrcs_space *space;

	spin_lock(&spaces_lock);
	space = lbrcs_space_find(mm);
	if (space && (first || list_empty(&space->queue))) {
		unqueue(space);
		list_add(&space->queue, first ? &queue : queue.prev);
		WRITE_ONCE(nr_queued, nr_queued + 1);
	}
	spin_unlock(&spaces_lock);
}

/* The first address space in line, for the caller to mmdrop(); or NULL. */
struct mm_struct *lbrcs_space_dequeue(void)
{
	struct mm_struct *mm = NULL;
	struct lbrcs_space *space;

	spin_lock(&spaces_lock);
	space = list_first_entry_or_null(&queue, struct lbrcs_space, queue);
	if (space) {
		unqueue(space);
		mm = space->mm;
		mmgrab(mm);
	}
	spin_unlock(&spaces_lock);
	return mm;
}

unsigned int lbrcs_spaces_queued(void)
{
	return READ_ONCE(nr_queued);
}

static void replace_maps(struct lbrcs_space *space, struct lbrcs_exec_maps *maps)
{
	if (maps != maps_locked(space))
		WRITE_ONCE(space->key, ++last_key);
	lbrcs_maps_put(rcu_replace_pointer(space->maps, maps, lockdep_is_held(&spaces_lock)));
}

static void forget(struct lbrcs_space *space)
{
	WRITE_ONCE(space->scanned_to, 0);
	replace_maps(space, NULL);
}

/* For a list that may be outdated, which is worse than none. The space needs a scan then. */
void lbrcs_space_forget(const struct mm_struct *mm)
{
	struct lbrcs_space *space;

	spin_lock(&spaces_lock);
	space = lbrcs_space_find(mm);
	if (space)
		forget(space);
	spin_unlock(&spaces_lock);
}

/* Applies @change, or forgets the list and returns an error. The caller holds the mmap lock. */
int lbrcs_space_change(struct lbrcs_space *space, const struct lbrcs_maps_change *change)
{
	struct lbrcs_exec_maps *maps = ERR_PTR(-ESRCH);

	spin_lock(&spaces_lock);
	if (hash_hashed(&space->node))
		maps = lbrcs_maps_change(maps_locked(space), change, space->account);
	if (IS_ERR(maps)) {
		forget(space);
		WRITE_ONCE(space->retry_at, jiffies + (maps == ERR_PTR(-ENOMEM) ? 1 : HZ));
	} else {
		replace_maps(space, maps);
		if (change->start <= space->scanned_to)
			WRITE_ONCE(space->scanned_to, max(space->scanned_to, change->end));
	}
	spin_unlock(&spaces_lock);
	return PTR_ERR_OR_ZERO(maps);
}

void lbrcs_space_add_anon_code(struct lbrcs_space *space, unsigned long start, unsigned long end)
{
	if (lbrcs_space_may_be_anon_code(space, start) &&
	    lbrcs_space_may_be_anon_code(space, end - 1))
		return;
	spin_lock(&spaces_lock);
	WRITE_ONCE(space->anon_start, space->anon_end ? min(space->anon_start, start) : start);
	WRITE_ONCE(space->anon_end, max(space->anon_end, end));
	spin_unlock(&spaces_lock);
}

/*
 * Drops the space's cached rules, by giving it a new key, if any may be for anonymous code in the
 * range. To check such a rule, the walker reads its code without asking the page tables.
 */
void lbrcs_space_drop_rules(struct lbrcs_space *space, unsigned long start, unsigned long end)
{
	if (lbrcs_space_is_scanned(space) && !lbrcs_space_may_hold_anon_code(space, start, end))
		return;
	spin_lock(&spaces_lock);
	WRITE_ONCE(space->key, ++last_key);
	spin_unlock(&spaces_lock);
}

static void erase(struct lbrcs_space *space)
{
	hash_del_rcu(&space->node);
	unqueue(space);
	forget(space);
	mmdrop(space->mm);
	lbrcs_quota_uncharge(space->account, SPACE_BYTES);
	kfree_rcu(space, rcu);
}

void lbrcs_space_remove(const struct mm_struct *mm)
{
	struct lbrcs_space *space;

	spin_lock(&spaces_lock);
	space = lbrcs_space_find(mm);
	if (space)
		erase(space);
	spin_unlock(&spaces_lock);
}

/* Spaces that are not passed to lbrcs_space_add() from here on go when the review ends. */
void lbrcs_spaces_review_begin(void)
{
	spin_lock(&spaces_lock);
	review++;
	spin_unlock(&spaces_lock);
}

void lbrcs_spaces_review_end(void)
{
	struct lbrcs_space *space;
	struct hlist_node *next;
	unsigned int n;

	for (n = 0; n < HASH_SIZE(lbrcs_spaces); n++) {
		if (hlist_empty(&lbrcs_spaces[n]))
			continue;
		spin_lock(&spaces_lock);
		hlist_for_each_entry_safe(space, next, &lbrcs_spaces[n], node) {
			if (space->review != review)
				erase(space);
		}
		spin_unlock(&spaces_lock);
		cond_resched();
	}
}

/* With false, it removes every space, and none is added until the next call. */
void lbrcs_spaces_admit(bool admit)
{
	spin_lock(&spaces_lock);
	admitting = admit;
	spin_unlock(&spaces_lock);
	if (!admit) {
		lbrcs_spaces_review_begin();
		lbrcs_spaces_review_end();
	}
}
