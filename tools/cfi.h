/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_CFI_H
#define LBRCTL_CFI_H

#include <elfutils/libdw.h>
#include <lbr_callstack.h>

/* At worst a rule for each byte. */
#define MAX_PAGE_RULES	LBRCS_PAGE_SIZE

struct cfi {
	Elf *elf;
	/* NULL if the image is not x86 ELF with an .eh_frame. */
	Dwarf_CFI *frames;
	const struct cfi_abi *abi;
};

void cfi_open(struct cfi *cfi, void *image, size_t size);

/*
 * Describes the page at @offset of the image, and returns the number of rules,
 * at least one. Their starts count from the beginning of the page.
 */
size_t cfi_describe_page(const struct cfi *cfi, __u64 offset,
			 struct lbrcs_rule rules[MAX_PAGE_RULES]);

#endif
