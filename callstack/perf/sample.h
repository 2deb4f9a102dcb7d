/* SPDX-License-Identifier: GPL-2.0 */
/* Builds the current task's chain. */
#ifndef LBRCS_SAMPLE_H
#define LBRCS_SAMPLE_H

#include "demand.h"
#include "moment.h"
#include "unwind/chain.h"

/**
 * struct lbrcs_request - a request for the current task's chain
 * @moment: when
 * @quiet: the sample has been counted already, or will be
 * @kernel_frames: how many the kernel has found for the same sample
 * @top: set to &lbrcs_records.top, if the chain has @sites
 * @steps: set to how many the chain took. See allowance.c.
 */
struct lbrcs_request {
	const struct lbrcs_moment *moment;
	bool quiet;
	unsigned int kernel_frames;
	unsigned int top;
	unsigned int steps;
};

int lbrcs_sample_init(void);
void lbrcs_sample_exit(void);
bool lbrcs_sample_has_rules(void);
bool lbrcs_sample_chain(struct lbrcs_request *request, struct pt_regs *regs,
			struct lbrcs_chain *chain);

#endif /* LBRCS_SAMPLE_H */
