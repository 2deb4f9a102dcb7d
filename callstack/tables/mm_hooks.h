/* SPDX-License-Identifier: GPL-2.0 */
/* Follows files' code as it is mapped, and files as they are freed. */
#ifndef LBRCS_MM_HOOKS_H
#define LBRCS_MM_HOOKS_H

#include "hook.h"

extern struct lbrcs_hook lbrcs_mm_hooks[];

#endif /* LBRCS_MM_HOOKS_H */
