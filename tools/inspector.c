// SPDX-License-Identifier: GPL-2.0
/* The inspector: a process that finds out which pages of code a thread's stack needs. */
#include <unistd.h>

#include "child.h"
#include "inspector.h"
#include "maps.h"
#include "privilege.h"

#define MAX_STACK_SCAN	(512 << 10)
/* A miss brings in the rest of its aligned group of this many bytes. */
#define NEIGHBOURHOOD	(4 * LBRCS_PAGE_SIZE)

struct survey {
	struct inspection asked;
	struct maps maps;
	struct code_page pages[MAX_WANTED_PAGES];
	size_t count;
};

static void identify(const struct inspection *asked, struct region *region)
{
	struct image_id *image = &region->mapping.image;
	int located;

	region->identified = true;
	if (image->kind == IMAGE_VDSO) {
		image->inode = asked->ticket.space;
	} else if (image->kind == IMAGE_FILE) {
		located = code_locate(asked->miss.tid, &region->mapping);
		code_identify(located, image);
		close(located);
	}
}

/* Adds the page of @address if it is executable and new, and there is room. */
static void want(struct survey *survey, __u64 address)
{
	struct region *region = maps_find(&survey->maps, address);
	__u64 page = PAGE_OF(address);

	if (!region || survey->count == MAX_WANTED_PAGES)
		return;
	for (size_t i = survey->count; i--;) {
		if (survey->pages[i].address == page)
			return;
	}
	if (!region->identified)
		identify(&survey->asked, region);
	/* A process can go on while we look. Only a miss gets the final answer "none". */
	if (region->mapping.image.kind == IMAGE_NONE)
		return;
	survey->pages[survey->count++] = (struct code_page){
		.address = page,
		.offset = page - region->mapping.start + region->offset,
		.mapping = region->mapping,
	};
}

/*
 * The thread is running, so its stack cannot be unwound. But every return
 * address is among the words that point into code, and the rest do no harm.
 */
static void scan_stack(struct survey *survey)
{
	static union {
		__u32 narrow[MAX_STACK_SCAN / sizeof(__u32)];
		__u64 wide[MAX_STACK_SCAN / sizeof(__u64)];
	} stack;
	const struct lbrcs_miss *miss = &survey->asked.miss;
	bool narrow = miss->flags & LBRCS_MISS_32BIT;
	size_t size = code_read_memory(miss->tid, miss->sp & ~7ULL, &stack, sizeof(stack));
	size_t words = size / (narrow ? sizeof(__u32) : sizeof(__u64));

	for (size_t i = 0; i < words; i++)
		want(survey, (narrow ? stack.narrow[i] : stack.wide[i]) - 1);
}

static void inspect(struct survey *survey)
{
	__u64 missed = survey->asked.miss.address;
	size_t needed;

	maps_read(&survey->maps, survey->asked.miss.tid);
	survey->count = 0;
	want(survey, missed);
	if (!survey->count)
		survey->pages[survey->count++] = (struct code_page){ .address = PAGE_OF(missed) };

	scan_stack(survey);
	needed = survey->count;
	for (__u64 step = 0; step < NEIGHBOURHOOD; step += LBRCS_PAGE_SIZE)
		want(survey, missed - missed % NEIGHBOURHOOD + step);
	while (needed < survey->count)
		survey->pages[needed++].guessed = true;
}

void inspector_run(const void *unused)
{
	static struct survey survey;

	(void)unused;
	if (privilege_limit_inspector())
		return;
	while (read(CHILD_SOCKET, &survey.asked, sizeof(survey.asked)) > 0) {
		inspect(&survey);
		if (write(CHILD_SOCKET, survey.pages, survey.count * sizeof(*survey.pages)) < 0)
			return;
	}
}
