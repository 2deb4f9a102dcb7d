// SPDX-License-Identifier: GPL-2.0
/* The pages parsed so far, for all processes. When it is full it starts afresh. */
#include <string.h>

#include "cache.h"
#include "child.h"

#define CACHE_BYTES	(16 << 20)
#define BUCKETS		4093
/* No page has this offset. */
#define BROKEN_MARK	1

struct entry {
	struct entry *next;
	struct image_id image;
	__u64 offset;
	size_t count;
	struct lbrcs_rule rules[];
};

static struct {
	struct entry *buckets[BUCKETS];
	size_t used;
	char bytes[CACHE_BYTES];
} *cache;

void cache_init(void)
{
	cache = child_hidden_memory(sizeof(*cache));
}

static struct entry **bucket_of(const struct image_id *image, __u64 offset)
{
	return &cache->buckets[(image->inode * 257 + image->changed + offset) % BUCKETS];
}

const struct lbrcs_rule *cache_find(const struct image_id *image, __u64 offset, size_t *count)
{
	for (const struct entry *entry = *bucket_of(image, offset); entry; entry = entry->next) {
		if (entry->offset == offset && code_same_image(&entry->image, image)) {
			*count = entry->count;
			return entry->rules;
		}
	}
	return NULL;
}

void cache_add(const struct image_id *image, __u64 offset, const struct lbrcs_rule *rules,
	       size_t count)
{
	struct entry **bucket = bucket_of(image, offset), *entry;
	size_t size = sizeof(*entry) + count * sizeof(*rules);

	if (cache->used + size > CACHE_BYTES) {
		memset(cache->buckets, 0, sizeof(cache->buckets));
		cache->used = 0;
	}
	entry = (struct entry *)&cache->bytes[cache->used];
	cache->used += size;

	*entry = (struct entry){ *bucket, *image, offset, count };
	memcpy(entry->rules, rules, count * sizeof(*rules));
	*bucket = entry;
}

bool cache_is_broken(const struct image_id *image)
{
	size_t count;

	return cache_find(image, BROKEN_MARK, &count);
}

void cache_mark_broken(const struct image_id *image)
{
	cache_add(image, BROKEN_MARK, &(struct lbrcs_rule){ }, 1);
}
