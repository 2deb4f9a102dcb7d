/* SPDX-License-Identifier: GPL-2.0 */
/* Puts the module's chain in place of the user part of a callchain. */
#ifndef LBRCS_SPLICE_H
#define LBRCS_SPLICE_H

#include "hook.h"
#include "sample.h"

extern struct lbrcs_hook lbrcs_splice_hooks[];

struct lbrcs_moment lbrcs_splice_moment(void);

#endif /* LBRCS_SPLICE_H */
