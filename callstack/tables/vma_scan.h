/* SPDX-License-Identifier: GPL-2.0 */
/* Brings a space's list of mappings up to date with its VMAs and with the tables loaded. */
#ifndef LBRCS_VMA_SCAN_H
#define LBRCS_VMA_SCAN_H

#include <linux/mm_types.h>

#include "read_table.h"

/* Whether mappings get tables. Written by lifecycle.c while there is no space; read anywhere. */
extern bool lbrcs_tables_in_use;

int lbrcs_vma_scan(struct mm_struct *mm, unsigned long start, unsigned long end,
		   struct lbrcs_origin *missing);

#endif /* LBRCS_VMA_SCAN_H */
