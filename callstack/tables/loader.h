/* SPDX-License-Identifier: GPL-2.0 */
/* Has a file's table read: by the caller if that takes no waiting, else by a worker. */
#ifndef LBRCS_LOADER_H
#define LBRCS_LOADER_H

#include "table.h"

/* Process context; may sleep, but waits for no I/O and for no other task. */
void lbrcs_load(const struct lbrcs_origin *origin, bool urgent);
void lbrcs_loads_cancel(void);

/* Process context; may sleep. */
int lbrcs_loader_init(void);
void lbrcs_loader_exit(void);

#endif /* LBRCS_LOADER_H */
