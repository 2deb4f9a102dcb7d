/* SPDX-License-Identifier: GPL-2.0 */
/* Shows the chains that end before their root. */
#ifndef LBRCS_CUT_H
#define LBRCS_CUT_H

#include "unwind/chain.h"
#include "user_memory.h"

enum lbrcs_cut_list { LBRCS_CUT_FILES, LBRCS_CUT_PLACES, LBRCS_CUT_LISTS };

/* Process context; may sleep. */
int lbrcs_cut_init(void);
void lbrcs_cut_exit(void);
ssize_t lbrcs_cut_show(enum lbrcs_cut_list list, char *page);
void lbrcs_cut_clear(enum lbrcs_cut_list list);

/* Any context, with preemption off. Both are for a chain that has ended before its root. */
void lbrcs_cut_mark(struct lbrcs_chain *chain);
void lbrcs_cut_count(struct lbrcs_view *view, const struct lbrcs_chain *chain);

#endif /* LBRCS_CUT_H */
