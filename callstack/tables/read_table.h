/* SPDX-License-Identifier: GPL-2.0 */
/* Reads a table from its file. */
#ifndef LBRCS_READ_TABLE_H
#define LBRCS_READ_TABLE_H

#include <linux/sizes.h>

#include "table.h"

/* The most that a file system is asked for at a time. */
#define LBRCS_READ_SIZE	SZ_64K

int lbrcs_table_read(struct lbrcs_table *table, void *buffer);

#endif /* LBRCS_READ_TABLE_H */
