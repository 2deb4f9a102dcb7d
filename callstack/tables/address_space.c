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

#define SPACE_BYTES	roundup_pow_of_two(sizeof(struct lbrcs_space))

/* Protects all of the below. Taken in process context only, inside task_lock(). */
static DEFINE_SPINLOCK(spaces_lock);
DEFINE_HASHTABLE(lbrcs_spaces, 12);
static LIST_HEAD(queue);
static unsigned int nr_queued;
static unsigned int review;
static bool admitting;
static u64 last_id;

static struct lbrcs_exec_maps *maps_locked(const struct lbrcs_space *space)
{
	return rcu_dereference_protected(space->maps, lockdep_is_held(&spaces_lock));
}

static struct lbrcs_space *insert(struct mm_struct *mm, unsigned int account,
				  const struct lbrcs_space *parent)
{
	struct lbrcs_space *space;

	if (!lbrcs_tables_charge(account, SPACE_BYTES, false))
		return NULL;
	space = kmalloc(sizeof(*space), GFP_NOWAIT | __GFP_NOWARN);
	if (!space) {
		lbrcs_quota_uncharge(account, SPACE_BYTES);
		return NULL;
	}
	*space = (struct lbrcs_space){
		.mm = mm,
		.id = ++last_id,
		.account = account,
		.creator = account,
		.review = review,
		.scanned = parent && READ_ONCE(parent->scanned),
		.retry_at = jiffies,
	};
	INIT_LIST_HEAD(&space->queue);
	if (parent)
		RCU_INIT_POINTER(space->maps, lbrcs_maps_get(maps_locked(parent)));
	hash_add_rcu(lbrcs_spaces, &space->node, (unsigned long)mm);
	return space;
}

/**
 * lbrcs_space_add() - find or add the space of a task, and keep it in this review
 * @task: an armed task
 * @parent: the address space that @task's has just been copied from, or NULL
 *
 * Return: the space, or NULL if @task has no user memory or is refused.
 */
struct lbrcs_space *lbrcs_space_add(struct task_struct *task, const struct mm_struct *parent)
{
	struct lbrcs_space *space = NULL;

	/* While the task has an mm, exit_mmap() has not begun, and will find the space. */
	task_lock(task);
	spin_lock(&spaces_lock);
	if (task->mm && admitting) {
		space = lbrcs_space_find(task->mm);
		if (space)
			space->review = review;
		else
			space = insert(task->mm, lbrcs_account_of(__task_cred(task)),
				       parent ? lbrcs_space_find(parent) : NULL);
	}
	spin_unlock(&spaces_lock);
	task_unlock(task);
	return space;
}

static void unqueue(struct lbrcs_space *space)
{
	WRITE_ONCE(nr_queued, nr_queued - !list_empty(&space->queue));
	list_del_init(&space->queue);
}

/* Puts @space in line for a scan in the background. */
void lbrcs_space_enqueue(struct lbrcs_space *space, bool first)
{
	spin_lock(&spaces_lock);
	if (hash_hashed(&space->node) && (first || list_empty(&space->queue))) {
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

/* Returns -EAGAIN if the list has been replaced while the new one was being made. */
static int try_change(const struct mm_struct *mm, const struct lbrcs_maps_change *change, gfp_t gfp)
{
	struct lbrcs_exec_maps *old = NULL, *new, *unused;
	struct lbrcs_space *space;
	unsigned int account = 0;
	int err;

	spin_lock(&spaces_lock);
	space = lbrcs_space_find(mm);
	if (space) {
		old = lbrcs_maps_get(maps_locked(space));
		account = READ_ONCE(space->account);
	}
	spin_unlock(&spaces_lock);
	if (!space)
		return -ESRCH;

	new = lbrcs_maps_change(old, change, account, gfp);
	err = PTR_ERR_OR_ZERO(new);
	/* No list is better than an outdated one. */
	if (err)
		new = NULL;

	spin_lock(&spaces_lock);
	space = lbrcs_space_find(mm);
	if (space && maps_locked(space) == old) {
		unused = rcu_replace_pointer(space->maps, new, lockdep_is_held(&spaces_lock));
		if (err)
			WRITE_ONCE(space->scanned, false);
	} else {
		unused = new;
		err = -EAGAIN;
	}
	spin_unlock(&spaces_lock);
	lbrcs_maps_put(unused);
	lbrcs_maps_put(old);
	return err;
}

/*
 * Applies @change to the space of @mm. If that fails, the space is left with no
 * mappings. The caller holds the mmap lock, so only other readers can interfere.
 */
int lbrcs_space_change(const struct mm_struct *mm, const struct lbrcs_maps_change *change,
		       gfp_t gfp)
{
	int err;

	do {
		err = try_change(mm, change, gfp);
	} while (err == -EAGAIN);
	return err;
}

static void erase(struct lbrcs_space *space)
{
	hash_del_rcu(&space->node);
	unqueue(space);
	lbrcs_maps_put(maps_locked(space));
	lbrcs_quota_uncharge(space->creator, SPACE_BYTES);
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
