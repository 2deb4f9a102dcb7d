/* SPDX-License-Identifier: GPL-2.0 */
/* Has the kernel do what must pass through the main hooks. Process context; may sleep. */
#ifndef LBRCS_HOOK_TEST_H
#define LBRCS_HOOK_TEST_H

#include <linux/types.h>

/* Each function passes the sites in the list before it, which ends with NULL. */
extern const char *const lbrcs_callchain_sites[];
int lbrcs_call_callchain_sites(void);

extern const char *const lbrcs_mapping_sites[];
int lbrcs_call_mapping_sites(void);

extern const char *const lbrcs_lbr_sites[];
bool lbrcs_call_lbr_sites(void);

#endif /* LBRCS_HOOK_TEST_H */
