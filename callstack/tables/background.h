/* SPDX-License-Identifier: GPL-2.0 */
/* Scans processes that were running already, and fetches the tables that samples miss. */
#ifndef LBRCS_BACKGROUND_H
#define LBRCS_BACKGROUND_H

#include "address_space.h"

int lbrcs_background_init(void);
void lbrcs_background_exit(void);
void lbrcs_background_add(const struct mm_struct *mm);
void lbrcs_background_sampled(struct lbrcs_space *space, unsigned long address);
unsigned int lbrcs_background_pending(void);

#endif /* LBRCS_BACKGROUND_H */
