/* SPDX-License-Identifier: GPL-2.0 */
/* Shows the chains that end before their root. */
#ifndef LBRCS_CUT_H
#define LBRCS_CUT_H

#include <linux/perf_event.h>

#include "unwind/chain.h"
#include "user_memory.h"

/* Process context; may sleep. */
int lbrcs_cut_init(void);
void lbrcs_cut_exit(void);
ssize_t lbrcs_cut_files_show(char *page);

/* Any context, with preemption off. @chain has not reached its root. */
void lbrcs_cut_count(struct lbrcs_view *view, const struct lbrcs_chain *chain);
void lbrcs_cut_mark(struct lbrcs_chain *chain, struct perf_callchain_entry_ctx *ctx);

#endif /* LBRCS_CUT_H */
