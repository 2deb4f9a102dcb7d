/* SPDX-License-Identifier: GPL-2.0 */
/* Makes up for the calls and returns that the kernel adds to a task, or takes from it. */
#ifndef LBRCS_FIXUPS_H
#define LBRCS_FIXUPS_H

#include "hook.h"

extern struct lbrcs_hook lbrcs_balance_hooks[];

#endif /* LBRCS_FIXUPS_H */
