/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_CACHE_H
#define LBRCTL_CACHE_H

#include "code.h"

void cache_init(void);

/* The rules of a page, or NULL. They last until the next addition. */
const struct lbrcs_rule *cache_find(const struct image_id *image, __u64 offset, size_t *count);
void cache_add(const struct image_id *image, __u64 offset, const struct lbrcs_rule *rules,
	       size_t count);

bool cache_is_broken(const struct image_id *image);
void cache_mark_broken(const struct image_id *image);

#endif
