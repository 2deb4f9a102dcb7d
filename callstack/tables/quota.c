// SPDX-License-Identifier: GPL-2.0
/* Holds the memory of tables and mapping lists to max_tables_kb, and each user to a share. */

#include <linux/atomic.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/user_namespace.h>

#include "quota.h"

/* Users are hashed into accounts, so that charging allocates nothing. Root has the first. */
#define USER_ACCOUNTS	1021

/* Both are written under the module's lock for parameters, or while it loads. */
static unsigned int max_tables_kb;
static bool limit_given;

static int set_limit(const char *text, const struct kernel_param *param)
{
	limit_given = true;
	return param_set_uint(text, param);
}

static const struct kernel_param_ops limit_ops = { .set = set_limit, .get = param_get_uint };
module_param_cb(max_tables_kb, &limit_ops, &max_tables_kb, 0644);
__MODULE_PARM_TYPE(max_tables_kb, "uint");
MODULE_PARM_DESC(max_tables_kb, "The most memory for unwind tables, in KiB (default: 1/32 of RAM)");

static atomic_long_t used;
static atomic_long_t used_by[1 + USER_ACCOUNTS];

void lbrcs_quota_init(void)
{
	if (!limit_given)
		max_tables_kb = min_t(unsigned long, totalram_pages() * (PAGE_SIZE / 1024) / 32,
				      UINT_MAX);
}

unsigned long lbrcs_quota_limit(void)
{
	return READ_ONCE(max_tables_kb) * 1024UL;
}

/* All the IDs of a user namespace count as the user who made it. */
unsigned int lbrcs_account_of(const struct cred *cred)
{
	const struct user_namespace *ns;
	kuid_t uid = cred->uid;

	for (ns = cred->user_ns; ns->parent; ns = ns->parent) {
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	}
	return uid_eq(uid, GLOBAL_ROOT_UID) ? 0 : 1 + __kuid_val(uid) % USER_ACCOUNTS;
}

static bool add_up_to(atomic_long_t *counter, long bytes, long limit)
{
	long old = atomic_long_read(counter);

	do {
		if (old + bytes > limit)
			return false;
	} while (!atomic_long_try_cmpxchg(counter, &old, old + bytes));
	return true;
}

/**
 * lbrcs_quota_charge() - account for memory that is about to be allocated
 * @account: from lbrcs_account_of()
 * @bytes: how much
 * @for_table: tables leave a sixteenth free, so that a new process can still
 *	list its mappings and share the tables that are loaded
 *
 * Return: 0; -EDQUOT if the account is full; -ENOSPC if all of them together
 * are; or -E2BIG if it would not fit even if they were empty.
 */
int lbrcs_quota_charge(unsigned int account, size_t bytes, bool for_table)
{
	long limit = lbrcs_quota_limit(), share;

	if (for_table)
		limit -= limit / 16;
	share = account ? limit / 2 : limit;
	if (bytes > share)
		return -E2BIG;
	if (!add_up_to(&used_by[account], bytes, share))
		return -EDQUOT;
	if (add_up_to(&used, bytes, limit))
		return 0;
	atomic_long_sub(bytes, &used_by[account]);
	return -ENOSPC;
}

void lbrcs_quota_uncharge(unsigned int account, size_t bytes)
{
	atomic_long_sub(bytes, &used);
	atomic_long_sub(bytes, &used_by[account]);
}

unsigned long lbrcs_quota_used(void)
{
	return atomic_long_read(&used);
}
