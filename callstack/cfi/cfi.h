/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Finds the rule for an address in a file's call frame information (CFI).
 *
 * The bytes come from users' files. This code allocates nothing, checks every
 * read against its buffer, and bounds its work. It runs in any context, and in
 * user space under the fuzzer.
 */
#ifndef LBRCS_CFI_H
#define LBRCS_CFI_H

#include "cfi_types.h"
#include "rule.h"

/* The most that one look-up is given. It leaves a sample's other sources a third of its budget. */
#define LBRCS_CFI_MAX_WORK	58000

/**
 * lbrcs_cfi_find() - the rule that holds at an address
 * @cfi: the file's CFI
 * @address: an ELF virtual address
 * @max_work: how many CPU instructions it may take, by an estimate that errs high
 * @row: set to the rule. Its kind is %LBRCS_RULE_NONE if no FDE covers @address,
 *	or if the FDE is damaged, too long or of a shape that a row cannot hold.
 * @function: set to the start of the FDE's range, or to 0 if there is no FDE
 *
 * Context: Any.
 * Return: the work done. If that is @max_work or more, more might have given a row.
 */
int lbrcs_cfi_find(const struct lbrcs_cfi *cfi, u64 address, int max_work, struct lbrcs_rule *row,
		   u64 *function);

#endif /* LBRCS_CFI_H */
