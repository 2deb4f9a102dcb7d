/* SPDX-License-Identifier: GPL-2.0 */
/* Loads the tables of processes that were running already, one that was just sampled first. */
#ifndef LBRCS_BACKGROUND_H
#define LBRCS_BACKGROUND_H

#include "address_space.h"

int lbrcs_background_init(void);
void lbrcs_background_exit(void);
void lbrcs_background_add(struct lbrcs_space *space);
void lbrcs_background_sampled(const struct lbrcs_space *space);
unsigned int lbrcs_background_pending(void);

#endif /* LBRCS_BACKGROUND_H */
