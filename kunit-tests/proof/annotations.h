/* SPDX-License-Identifier: GPL-2.0 */
/* The words that the contracts use, and the comments of the loops in the proved code. */
#ifndef LBRCS_PROOF_ANNOTATIONS_H
#define LBRCS_PROOF_ANNOTATIONS_H

/* Each round lowers @measure, which stays at or above zero, and changes only the rest. */
#define LOOP(measure, ...)	loop assigns __VA_ARGS__; loop variant measure;
/* In a loop: the cursor at @c only moves on, and not past its end. */
#define READING(c)		loop invariant \at(c->at, LoopEntry) <= c->at <= c->end;

#define ARRAY(p, nr)		\valid((p) + (0 .. (nr) - 1))
#define INPUT(p, nr)		\valid_read((p) + (0 .. (nr) - 1))
#define CURSOR(c)		((c).at <= (c).end && INPUT((c).data, (c).end))
#define SEGMENT_LIST(elf)	(elf)->nr_segments, (elf)->segments[0 .. LBRCS_MAX_SEGMENTS - 1]
#define PURE			assigns \nothing

#endif
