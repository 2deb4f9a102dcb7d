/* SPDX-License-Identifier: GPL-2.0 */
/* Runs the instructions of an FDE as far as one address. */
#ifndef LBRCS_CFI_PROGRAM_H
#define LBRCS_CFI_PROGRAM_H

#include "cfi_entry.h"

/* One run takes this many bytes of instructions. A longer FDE has a checkpoint after each. */
#define LBRCS_CFI_STRETCH	256

/**
 * struct lbrcs_cfi_machine - the state of one FDE's run
 * @fde: the FDE. Its @program is what is left to run.
 * @state: what has been run
 * @initial: the row as the CIE has left it
 * @work: how many instructions have been run
 */
struct lbrcs_cfi_machine {
	struct lbrcs_fde fde;
	struct lbrcs_cfi_state state;
	struct lbrcs_cfi_row initial;
	unsigned int work;
};

bool lbrcs_cfi_begin(struct lbrcs_cfi_machine *m);
bool lbrcs_cfi_run(struct lbrcs_cfi_machine *m, u64 wanted);
void lbrcs_cfi_make_rule(const struct lbrcs_cfi_machine *m, u64 address, struct lbrcs_rule *rule);

#endif /* LBRCS_CFI_PROGRAM_H */
