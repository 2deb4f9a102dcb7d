/* SPDX-License-Identifier: GPL-2.0 */
/* What driver_hooks.c tells owner.c, always about the CPU it runs on. */
#ifndef LBRCS_OWNER_H
#define LBRCS_OWNER_H

#include "lbr.h"

void lbrcs_owner_init(const struct lbrcs_lbr_client *client);
void lbrcs_owner_ignore_firmware(void);
void lbrcs_owner_driver_add(bool call_stack);
void lbrcs_owner_driver_del(bool call_stack);
void lbrcs_owner_tracer_starts(void);
bool lbrcs_owner_is_recording(void);
bool lbrcs_owner_is_clean(void);
bool lbrcs_owner_is_enabled(void);
void lbrcs_owner_paused(void);

#endif /* LBRCS_OWNER_H */
