/* SPDX-License-Identifier: GPL-2.0 */
/* Holds the memory of tables and mapping lists to max_tables_kb, and each user to a share. */
#ifndef LBRCS_QUOTA_H
#define LBRCS_QUOTA_H

#include <linux/cred.h>

/* Any context. */
void lbrcs_quota_init(void);
unsigned long lbrcs_quota_limit(void);
unsigned int lbrcs_account_of(const struct cred *cred);
int lbrcs_quota_charge(unsigned int account, size_t bytes, bool for_table);
void lbrcs_quota_uncharge(unsigned int account, size_t bytes);
unsigned long lbrcs_quota_used(void);

#endif /* LBRCS_QUOTA_H */
