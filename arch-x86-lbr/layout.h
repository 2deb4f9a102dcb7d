/* SPDX-License-Identifier: GPL-2.0 */
/* What kind of LBR this machine has. */
#ifndef LBRCS_LAYOUT_H
#define LBRCS_LAYOUT_H

#include <linux/types.h>

/**
 * struct lbr_layout - the LBR's geometry, the same on every core of a machine
 * @depth: entries; a power of two unless @architectural. If it is 0, there is
 *	no usable LBR and only @pebs_format is valid.
 * @from: the first FROM register
 * @to: the first TO register
 * @info: the first INFO register, or 0 if there are none
 * @architectural: entry 0 is the newest, and there is neither TOS nor SELECT
 * @excludes_pt: Intel PT and the LBR must not be on together
 * @pebs_format: the format of PEBS records, as the CPU reports it
 */
struct lbr_layout {
	unsigned int depth;
	u32 from;
	u32 to;
	u32 info;
	bool architectural;
	bool excludes_pt;
	u8 pebs_format;
};

/* Written while the module loads, before the LBR is in use; then constant. */
extern struct lbr_layout lbrcs_layout;

int lbrcs_lbr_detect(void);

#endif /* LBRCS_LAYOUT_H */
