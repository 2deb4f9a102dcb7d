/* SPDX-License-Identifier: GPL-2.0 */
/* Runs the instructions of an FDE as far as one address. */
#ifndef LBRCS_CFI_PROGRAM_H
#define LBRCS_CFI_PROGRAM_H

#include "cfi_entry.h"
#include "rule.h"

/* An FDE of this many bytes has checkpoints. */
#define LBRCS_LONG_FDE		1024
/* The columns that are kept: those of &lbrcs_rule.saved, two more, and one for all the rest. */
#define LBRCS_CFI_COLUMNS	(LBRCS_SAVED_REGS + 3)

/* Of @cfa, only the fields that describe the CFA are in use. */
struct lbrcs_cfi_rules {
	struct lbrcs_rule cfa;
	u16 cells[LBRCS_CFI_COLUMNS];
	bool cfa_is_expression;
};

/**
 * struct lbrcs_cfi_checkpoint - a place in a long FDE from which a run can start
 * @location: the address that the instructions before it have come to
 * @entry: the FDE's number in the index
 * @offset: how many bytes those instructions take
 * @rules: what they have left
 */
struct lbrcs_cfi_checkpoint {
	u64 location;
	u32 entry;
	u32 offset;
	struct lbrcs_cfi_rules rules;
};

int lbrcs_cfi_run(const struct lbrcs_cfi_section *section, const struct lbrcs_fde *fde, bool is32,
		  const struct lbrcs_cfi_checkpoint *from, u64 address, int budget,
		  struct lbrcs_rule *row);
bool lbrcs_cfi_next_checkpoint(const struct lbrcs_cfi_section *section, const struct lbrcs_fde *fde,
			       bool is32, const struct lbrcs_cfi_checkpoint *from,
			       struct lbrcs_cfi_checkpoint *next);

#endif /* LBRCS_CFI_PROGRAM_H */
