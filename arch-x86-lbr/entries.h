/* SPDX-License-Identifier: GPL-2.0 */
/* The LBR's entries, legacy and architectural alike. Callers own the LBR and have IRQs off. */
#ifndef LBRCS_ENTRIES_H
#define LBRCS_ENTRIES_H

#include "records.h"

/* Whole entries of an architectural LBR, newest first. */
struct lbr_image {
	unsigned int nr;
	struct {
		u64 from, to, info;
	} entry[LBRCS_MAX_RECORDS];
};

/* All entries are the current task's. */
#define LBR_NO_FLOOR	(-1)

void lbrcs_entries_read(struct lbrcs_records *records, unsigned int max, int floor);
u64 lbrcs_entries_source(unsigned int index, int *tos, int floor);
u64 lbrcs_entries_target(unsigned int index);
void lbrcs_entries_clear_targets(u32 which);
void lbrcs_entries_replace(const struct lbrcs_records *old, const struct lbrcs_records *new);
int lbrcs_entries_cover(unsigned int top, const struct lbrcs_records *new);
void lbrcs_entries_doubt_rest(struct lbrcs_records *old);
void lbrcs_entries_push(u64 from);
void lbrcs_entries_wipe(void);
void lbrcs_entries_read_image(struct lbr_image *image);
void lbrcs_entries_write_image(const struct lbr_image *image);

#endif /* LBRCS_ENTRIES_H */
