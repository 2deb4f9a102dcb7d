/* SPDX-License-Identifier: GPL-2.0 */
/* Runs the instructions of an FDE as far as one address. */
#ifndef LBRCS_CFI_PROGRAM_H
#define LBRCS_CFI_PROGRAM_H

#include "cfi_entry.h"
#include "row.h"

int lbrcs_cfi_run(const struct lbrcs_cfi_section *section, const struct lbrcs_fde *fde, bool is32,
		  u64 address, int budget, struct lbrcs_row *row);

#endif /* LBRCS_CFI_PROGRAM_H */
