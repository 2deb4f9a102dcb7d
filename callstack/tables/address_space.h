/* SPDX-License-Identifier: GPL-2.0 */
/* The address spaces of the armed tasks, each with its list of executable mappings. */
#ifndef LBRCS_ADDRESS_SPACE_H
#define LBRCS_ADDRESS_SPACE_H

#include <linux/hashtable.h>
#include <linux/mm_types.h>

#include "exec_maps.h"

/**
 * struct lbrcs_space - the address space of an armed task
 * @node: its place in the hash table
 * @mm: the key; constant. The space is removed when the last user of @mm goes.
 * @maps: its executable mappings
 * @id: no other space ever has the same; constant
 * @queue: its place among the spaces that wait for a scan in the background
 * @account: who pays for @maps and its tables: the user who last changed it
 * @creator: who has paid for the space itself; constant
 * @review: the last review in which an armed task used it
 * @scanned: @maps has every executable VMA, though some tables may be pending
 * @retry_at: before this time, in jiffies, a sample does not ask for a scan
 * @retry_delay: doubles with each scan that a sample has asked for
 * @attach_deadline: until when perf_event_open() waits for it, or 0 if none has
 * @rcu: to free it
 *
 * @node, @maps, @queue and @review are written under the lock in address_space.c.
 * The other variable fields are hints that any task may write: a lost update
 * costs a scan or delays one. Samples only read a space, under RCU.
 */
struct lbrcs_space {
	struct hlist_node node;
	struct mm_struct *mm;
	struct lbrcs_exec_maps __rcu *maps;
	u64 id;
	struct list_head queue;
	unsigned int account;
	unsigned int creator;
	unsigned int review;
	bool scanned;
	unsigned long retry_at;
	unsigned long retry_delay;
	unsigned long attach_deadline;
	struct rcu_head rcu;
};

/* Written under the lock in address_space.c, and read under RCU. */
extern DECLARE_HASHTABLE(lbrcs_spaces, 12);

/* Any context, under RCU or with preemption off. */
static inline struct lbrcs_space *lbrcs_space_find(const struct mm_struct *mm)
{
	struct lbrcs_space *space;

	hash_for_each_possible_rcu_notrace(lbrcs_spaces, space, node, (unsigned long)mm) {
		if (space->mm == mm)
			return space;
	}
	return NULL;
}

static inline bool lbrcs_all_code_has_tables(const struct mm_struct *mm)
{
	const struct lbrcs_space *space = lbrcs_space_find(mm);
	const struct lbrcs_exec_maps *maps = space ? rcu_dereference_raw_check(space->maps) : NULL;

	return maps && maps->all_have_tables;
}

unsigned int lbrcs_spaces_queued(void);

/* Process context, under RCU; these do not sleep. */
struct lbrcs_space *lbrcs_space_add(struct task_struct *task, const struct mm_struct *parent);
void lbrcs_space_enqueue(struct lbrcs_space *space, bool first);

/* Process context; these sleep only if @gfp allows it. */
struct mm_struct *lbrcs_space_dequeue(void);
int lbrcs_space_change(const struct mm_struct *mm, const struct lbrcs_maps_change *change,
		       gfp_t gfp);
void lbrcs_space_remove(const struct mm_struct *mm);

/* Process context; may sleep. The caller lets one run at a time. */
void lbrcs_spaces_admit(bool admit);
void lbrcs_spaces_review_begin(void);
void lbrcs_spaces_review_end(void);

#endif /* LBRCS_ADDRESS_SPACE_H */
