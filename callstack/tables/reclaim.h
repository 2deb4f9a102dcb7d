/* SPDX-License-Identifier: GPL-2.0 */
/* Gives tables back to the kernel when memory is short. Process context; may sleep. */
#ifndef LBRCS_RECLAIM_H
#define LBRCS_RECLAIM_H

int lbrcs_reclaim_init(void);
void lbrcs_reclaim_exit(void);

#endif /* LBRCS_RECLAIM_H */
