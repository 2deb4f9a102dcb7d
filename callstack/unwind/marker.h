/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A marker is a record that stands for no call. The kernel makes user code return to
 * places it never called from; a marker is what that return takes off the LBR.
 */
#ifndef LBRCS_MARKER_H
#define LBRCS_MARKER_H

#include <linux/types.h>

#define LBRCS_MARKER		0xffff800000000000ULL
/* One that says nothing more. */
#define LBRCS_PADDING		LBRCS_MARKER

/* The marker for the signal frame at @frame. */
static inline u64 lbrcs_signal_marker(u64 frame)
{
	return frame & LBRCS_MARKER ? LBRCS_PADDING : LBRCS_MARKER | frame;
}

/* The signal frame that the record @from stands for, or 0. */
static inline u64 lbrcs_marked_frame(u64 from)
{
	return (from & LBRCS_MARKER) == LBRCS_MARKER ? from & ~LBRCS_MARKER : 0;
}

#endif /* LBRCS_MARKER_H */
