/* SPDX-License-Identifier: GPL-2.0 */
/* The address spaces of the armed tasks, each with its list of files' code. */
#ifndef LBRCS_ADDRESS_SPACE_H
#define LBRCS_ADDRESS_SPACE_H

#include <linux/hashtable.h>
#include <linux/mm_types.h>

#include "exec_maps.h"

/**
 * struct lbrcs_space - the address space of an armed task
 * @node: its place in the hash table
 * @mm: the key, held by mmgrab(); constant
 * @maps: its files' code. What has been unmapped stays in the list until something
 *	else is mapped there: no code can run at such an address.
 * @scanned_to: below this address, @maps lacks nothing. %ULONG_MAX once it is whole.
 * @key: stands for the space in the rule cache. It is new with each change of @maps, as
 *	other code may then be at the same addresses, and when a device is mapped where
 *	anonymous code may have been. No other space or table ever has it.
 * @anon_start: all anonymous code lies from this address on
 * @anon_end: and below this one, which is 0 if there has been none
 * @wanted: an address whose table a sample has found missing, or 0
 * @retry_at: before this time, in jiffies, a sample does not ask for a scan
 * @queue: its place among the spaces that wait for a scan in the background
 * @account: who pays for the space and its lists; constant
 * @review: the last review in which an armed task used it
 * @rcu: to free it
 *
 * @wanted and @retry_at are hints that anybody may write: a lost
 * update costs a scan or delays one. The others are written under the lock in
 * address_space.c, and read under RCU.
 */
struct lbrcs_space {
	struct hlist_node node;
	struct mm_struct *mm;
	struct lbrcs_exec_maps __rcu *maps;
	unsigned long scanned_to;
	u64 key;
	unsigned long anon_start, anon_end;
	unsigned long wanted, retry_at;
	struct list_head queue;
	unsigned int account;
	unsigned int review;
	struct rcu_head rcu;
};

/* Written under the lock in address_space.c, and read under RCU. */
extern DECLARE_HASHTABLE(lbrcs_spaces, 12);

/* These: any context, under RCU or with preemption off. */
static inline struct lbrcs_space *lbrcs_space_find(const struct mm_struct *mm)
{
	struct lbrcs_space *space;

	hash_for_each_possible_rcu_notrace(lbrcs_spaces, space, node, (unsigned long)mm) {
		if (space->mm == mm)
			return space;
	}
	return NULL;
}

static inline bool lbrcs_space_is_scanned(const struct lbrcs_space *space)
{
	return READ_ONCE(space->scanned_to) == ULONG_MAX;
}

static inline bool lbrcs_space_may_hold_anon_code(const struct lbrcs_space *space,
						  unsigned long start, unsigned long end)
{
	return start < READ_ONCE(space->anon_end) && end > READ_ONCE(space->anon_start);
}

static inline bool lbrcs_space_may_be_anon_code(const struct lbrcs_space *space,
						unsigned long address)
{
	return lbrcs_space_may_hold_anon_code(space, address, address + 1);
}

unsigned int lbrcs_spaces_queued(void);

/* Process context, under RCU; these do not sleep. */
struct lbrcs_space *lbrcs_space_add(struct task_struct *task);
int lbrcs_space_change(struct lbrcs_space *space, const struct lbrcs_maps_change *change);
void lbrcs_space_add_anon_code(struct lbrcs_space *space, unsigned long start, unsigned long end);
void lbrcs_space_drop_rules(struct lbrcs_space *space, unsigned long start, unsigned long end);

/* Process context; these do not sleep. They do nothing for an @mm that has no space. */
bool lbrcs_space_exists(const struct mm_struct *mm);
void lbrcs_space_copy(const struct mm_struct *mm, struct mm_struct *copy);
void lbrcs_space_remove(const struct mm_struct *mm);
void lbrcs_space_forget(const struct mm_struct *mm);
void lbrcs_space_enqueue(const struct mm_struct *mm, bool first);
struct mm_struct *lbrcs_space_dequeue(void);

/* Process context; may sleep. The caller lets one run at a time. */
void lbrcs_spaces_admit(bool admit);
void lbrcs_spaces_review_begin(void);
void lbrcs_spaces_review_end(void);

#endif /* LBRCS_ADDRESS_SPACE_H */
