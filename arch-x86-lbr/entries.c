// SPDX-License-Identifier: GPL-2.0
/*
 * Reads and writes the LBR's entries (Intel SDM volume 3B, "Last Branch,
 * Call Stack, Interrupt, and Exception Recording" and "Last Branch Records").
 *
 * A legacy LBR is a ring whose newest entry is the one TOS names. An
 * architectural LBR shifts, so that the newest is entry 0. In call-stack mode
 * a return clears the newest entry, so from a wiped LBR on, the entries in use
 * are one run and all others are 0. A chain needs only the FROM registers.
 *
 * To clear a ring takes one write for each entry, so a switch may instead leave
 * the old entries below a floor: the slot below the oldest one that it wrote.
 * Returns clear the slot above the floor before they reach it. So while that
 * slot is in use, all from there to TOS are the current task's.
 */

#include <linux/bitops.h>
#include <linux/minmax.h>

#include "entries.h"
#include "layout.h"
#include "msr.h"

/* FROM has flags above this bit in formats 4 and 6, TO has cycles in format 6. */
#define FROM_SIGN_BIT	60
#define TO_USER_BITS	GENMASK_ULL(46, 0)

/* Entry n, counted from the newest, is register (first + n * step) & mask. */
struct ring {
	unsigned int first, step, mask;
};

static __always_inline struct ring ring_at(unsigned int tos)
{
	if (lbrcs_layout.architectural)
		return (struct ring){ 0, 1, ~0U };
	return (struct ring){ tos, ~0U, lbrcs_layout.depth - 1 };
}

static __always_inline unsigned int ring_slot(struct ring ring, unsigned int n)
{
	return (ring.first + n * ring.step) & ring.mask;
}

static unsigned int read_tos(void)
{
	return lbrcs_layout.architectural ? 0 : lbr_rdmsr(MSR_LBR_TOS);
}

/* How many of the newest entries may be read. */
static __always_inline unsigned int nr_above(int floor, unsigned int tos)
{
	const unsigned int mask = lbrcs_layout.depth - 1;

	if (likely(floor == LBR_NO_FLOOR))
		return lbrcs_layout.depth;
	if (!lbr_rdmsr(lbrcs_layout.from + ((floor + 1) & mask)))
		return 0;
	return ((tos - floor - 1) & mask) + 1;
}

/* Reads up to @max of the entries in use. @records->top is the hardware's own TOS. */
void lbrcs_entries_read(struct lbrcs_records *records, unsigned int max, int floor)
{
	const unsigned int tos = read_tos();
	const struct ring ring = ring_at(tos);
	const u32 base = lbrcs_layout.from;
	unsigned int n;

	max = min(max, nr_above(floor, tos));
	for (n = 0; n < max; n++) {
		u64 from = sign_extend64(lbr_rdmsr(base + ring_slot(ring, n)), FROM_SIGN_BIT);

		if (!from)
			break;
		records->from[n] = from;
	}
	records->nr = n;
	records->top = tos;
}

/* Entry @index alone, or 0 if it is not in use. *@tos is read if it is negative. */
u64 lbrcs_entries_source(unsigned int index, int *tos, int floor)
{
	if (index >= lbrcs_layout.depth)
		return 0;
	if (*tos < 0)
		*tos = read_tos();
	if (index >= nr_above(floor, *tos))
		return 0;
	return sign_extend64(lbr_rdmsr(lbrcs_layout.from + ring_slot(ring_at(*tos), index)),
			     FROM_SIGN_BIT);
}

/* Where entry @index went. It is another call's if the entry was restored since. */
u64 lbrcs_entries_target(unsigned int index)
{
	return lbr_rdmsr(lbrcs_layout.to + ring_slot(ring_at(read_tos()), index)) & TO_USER_BITS;
}

/* Clears TO in the entries whose bits are set in @which. */
void lbrcs_entries_clear_targets(u32 which)
{
	const struct ring ring = ring_at(read_tos());

	for (; which; which &= which - 1)
		lbr_wrmsr(lbrcs_layout.to + ring_slot(ring, __ffs(which)), 0);
}

/*
 * Turns @old, which lbrcs_entries_read() has just returned, into @new without
 * moving TOS. Writing addresses sign-extended is right for every format, and
 * is what format 4 demands where there is no TSX.
 */
void lbrcs_entries_replace(const struct lbrcs_records *old, const struct lbrcs_records *new)
{
	const unsigned int nr = min(new->nr, lbrcs_layout.depth), old_nr = old->nr;
	const struct ring ring = ring_at(old->top);
	const u32 base = lbrcs_layout.from;
	unsigned int n;

	for (n = 0; n < nr; n++) {
		if (n >= old_nr || old->from[n] != new->from[n])
			lbr_wrmsr(base + ring_slot(ring, n), new->from[n]);
	}
	for (; n < old_nr; n++)
		lbr_wrmsr(base + ring_slot(ring, n), 0);
}

/* Writes @new into a ring whose TOS is @top, and leaves all older entries. Returns their floor. */
int lbrcs_entries_cover(unsigned int top, const struct lbrcs_records *new)
{
	const unsigned int mask = lbrcs_layout.depth - 1, nr = min(new->nr, lbrcs_layout.depth);
	const u32 base = lbrcs_layout.from;
	unsigned int n;

	for (n = 0; n < nr; n++)
		lbr_wrmsr(base + ((top - n) & mask), new->from[n]);
	if (!nr)
		lbr_wrmsr(base + ((top + 1) & mask), 0);
	return (top - nr) & mask;
}

/* Adds to @old, the newest entries, whatever makes a replacement clear all the others. */
void lbrcs_entries_doubt_rest(struct lbrcs_records *old)
{
	if (lbrcs_layout.architectural) {
		lbrcs_entries_wipe();
		old->nr = 0;
		return;
	}
	/* No record has this value, which is not canonical. */
	while (old->nr < lbrcs_layout.depth)
		old->from[old->nr++] = BIT_ULL(63);
}

/* Adds an entry as a call would, so that the others keep their targets. */
void lbrcs_entries_push(u64 from)
{
	const unsigned int depth = lbrcs_layout.depth;
	u64 to = 0, older_from, older_to;
	unsigned int n;

	if (!lbrcs_layout.architectural) {
		n = (read_tos() + 1) % depth;
		lbr_wrmsr(lbrcs_layout.from + n, from);
		lbr_wrmsr(MSR_LBR_TOS, n);
		return;
	}
	for (n = 0; n < depth && from; n++, from = older_from, to = older_to) {
		older_from = lbr_rdmsr(lbrcs_layout.from + n);
		older_to = lbr_rdmsr(lbrcs_layout.to + n);
		lbr_wrmsr(lbrcs_layout.from + n, from);
		lbr_wrmsr(lbrcs_layout.to + n, to);
	}
}

/* Clears FROM, TO and INFO: outside call-stack mode the driver reads past a zero FROM. */
void lbrcs_entries_wipe(void)
{
	unsigned int i;

	if (lbrcs_layout.architectural) {
		lbr_wrmsr(MSR_ARCH_LBR_DEPTH, lbrcs_layout.depth);
		return;
	}
	for (i = 0; i < lbrcs_layout.depth; i++) {
		lbr_wrmsr(lbrcs_layout.from + i, 0);
		lbr_wrmsr(lbrcs_layout.to + i, 0);
		if (lbrcs_layout.info)
			lbr_wrmsr(lbrcs_layout.info + i, 0);
	}
}

void lbrcs_entries_read_image(struct lbr_image *image)
{
	unsigned int i;

	for (i = 0; i < lbrcs_layout.depth; i++) {
		image->entry[i].from = lbr_rdmsr(lbrcs_layout.from + i);
		if (!image->entry[i].from)
			break;
		image->entry[i].to = lbr_rdmsr(lbrcs_layout.to + i);
		image->entry[i].info = lbr_rdmsr(lbrcs_layout.info + i);
	}
	image->nr = i;
}

/* Into a wiped LBR. */
void lbrcs_entries_write_image(const struct lbr_image *image)
{
	unsigned int i;

	for (i = 0; i < image->nr; i++) {
		lbr_wrmsr(lbrcs_layout.from + i, image->entry[i].from);
		lbr_wrmsr(lbrcs_layout.to + i, image->entry[i].to);
		lbr_wrmsr(lbrcs_layout.info + i, image->entry[i].info);
	}
}
