/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_MAPS_H
#define LBRCTL_MAPS_H

#include "code.h"

struct region {
	/* Until @identified, the image has only its kind. */
	struct mapping mapping;
	__u64 offset;
	bool identified;
};

/* A process's executable mappings, by rising address. Starts as all zeros. */
struct maps {
	struct region *regions;
	size_t count, capacity;
};

/* Replaces the contents of @maps. A thread that is gone has no mappings. */
void maps_read(struct maps *maps, pid_t tid);

struct region *maps_find(const struct maps *maps, __u64 address);

#endif
