/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Finds the rule for an address in a file's call frame information (CFI).
 *
 * The bytes come from users' files. This code allocates nothing, checks every
 * read against its buffer, and bounds its work. It runs in any context, in user
 * space under the fuzzer, and under the prover, for which its loops have comments
 * that begin with an at sign.
 */
#ifndef LBRCS_CFI_H
#define LBRCS_CFI_H

#include "cfi_types.h"

/**
 * lbrcs_cfi_find() - the rule that holds at an address
 * @cfi: the file's CFI
 * @address: an ELF virtual address
 * @rule: set to the rule. Its kind is %LBRCS_RULE_NONE if no FDE covers @address,
 *	or if the FDE is damaged or of a shape that a rule cannot hold.
 * @function: set to the start of the FDE's range, or to 0 if there is no FDE
 *
 * Context: Any.
 * Return: how many CFI instructions it has run, which is a few hundred at most.
 */
unsigned int lbrcs_cfi_find(const struct lbrcs_cfi *cfi, u64 address, struct lbrcs_rule *rule,
			    u64 *function);

#endif /* LBRCS_CFI_H */
