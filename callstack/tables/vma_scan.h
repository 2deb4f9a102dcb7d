/* SPDX-License-Identifier: GPL-2.0 */
/* Brings a space's list of mappings up to date with its VMAs. */
#ifndef LBRCS_VMA_SCAN_H
#define LBRCS_VMA_SCAN_H

#include "address_space.h"

/* What a scan does about the tables of the files that it lists. */
enum lbrcs_scan {
	LBRCS_SCAN_LIST,	/* nothing, so it does not sleep */
	LBRCS_SCAN_LOAD,
	LBRCS_SCAN_URGENT,	/* see lbrcs_load() */
};

struct file *lbrcs_vma_changed(struct lbrcs_space *space, struct vm_area_struct *vma);
int lbrcs_vma_scan(struct mm_struct *mm, unsigned long start, unsigned long end,
		   enum lbrcs_scan how);

#endif /* LBRCS_VMA_SCAN_H */
