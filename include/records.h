/* SPDX-License-Identifier: GPL-2.0 */
/* A snapshot of the LBR call stack. */
#ifndef LBRCS_RECORDS_H
#define LBRCS_RECORDS_H

#include <linux/types.h>

/* No CPU has more entries, and neither has the in-tree driver room for more. */
#define LBRCS_MAX_RECORDS	32

/**
 * struct lbrcs_records - calls that have not returned yet
 * @nr: how many there are
 * @top: the ring position of the newest, modulo the depth. It moves with calls
 *	and returns alone, wherever a restore puts the entries. Always 0 on
 *	architectural LBR, which has no ring.
 * @from: the addresses of the call instructions, newest first, without flag
 *	bits. Any canonical value but 0 survives a restore and a save.
 *
 * Whoever owns a snapshot says what protects it.
 */
struct lbrcs_records {
	unsigned int nr;
	unsigned int top;
	u64 from[LBRCS_MAX_RECORDS];
};

#endif /* LBRCS_RECORDS_H */
