/* SPDX-License-Identifier: GPL-2.0 */
/* Reads a table from its file. */
#ifndef LBRCS_READ_TABLE_H
#define LBRCS_READ_TABLE_H

#include <asm/vdso.h>

#include "table.h"

/* Where a table comes from: either a regular file that is open for reading, or a vDSO. */
struct lbrcs_origin {
	struct file *file;
	const struct vdso_image *vdso;
	bool with_sums;
};

void lbrcs_origin_key(const struct lbrcs_origin *origin, struct lbrcs_table_key *key);
struct lbrcs_table *lbrcs_table_read(const struct lbrcs_origin *origin, unsigned int account);

#endif /* LBRCS_READ_TABLE_H */
