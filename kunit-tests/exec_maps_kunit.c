// SPDX-License-Identifier: GPL-2.0
/* Lists of executable mappings against an array of pages. */

#include <kunit/test.h>
#include <linux/prandom.h>

#include "../callstack/tables/exec_maps.c"

#define PAGES		1000
#define CHANGES		300
#define ADDRESS(page)	((1UL + (page)) * PAGE_SIZE)

DEFINE_PER_CPU(unsigned long, lbrcs_stats[LBRCS_STATS]);

/* The quota: what has been charged, and how many more charges succeed. */
static long charged;
static unsigned int grants;

bool lbrcs_tables_charge(unsigned int account, size_t bytes, bool for_table)
{
	if (!grants)
		return false;
	grants--;
	charged += bytes;
	return true;
}

void lbrcs_quota_uncharge(unsigned int account, size_t bytes)
{
	charged -= bytes;
}

/* @tags has the bias of each page's mapping, or 0. */
static void expect_pages(struct kunit *test, const struct lbrcs_exec_maps *maps, const u16 *tags)
{
	const struct lbrcs_mapping *mapping, *listed = NULL;
	unsigned int page, nr = 0;

	for (page = 0; page < PAGES; page++) {
		mapping = lbrcs_maps_find(maps, ADDRESS(page) + page);
		KUNIT_ASSERT_EQ(test, mapping ? mapping->bias : 0, tags[page]);
		if (!mapping || mapping == listed)
			continue;
		listed = lbrcs_maps_first(maps, listed ? listed->end : 0, ULONG_MAX);
		KUNIT_ASSERT_PTR_EQ(test, listed, mapping);
		nr++;
	}
	KUNIT_EXPECT_NULL(test, lbrcs_maps_first(maps, listed ? listed->end : 0, ULONG_MAX));
	KUNIT_EXPECT_EQ(test, maps ? maps->nr_mappings : 0, nr);
}

static void changes_match_an_array_and_spare_the_old_list(struct kunit *test)
{
	struct lbrcs_mapping *mappings = kunit_kcalloc(test, PAGES, sizeof(*mappings), GFP_KERNEL);
	u16 *tags = kunit_kcalloc(test, PAGES, sizeof(*tags), GFP_KERNEL);
	struct lbrcs_exec_maps *maps = NULL, *new;
	unsigned int n, most_chunks = 0, refused = 0;
	struct rnd_state random;
	u16 tag = 0;

	KUNIT_ASSERT_TRUE(test, mappings && tags);
	prandom_seed_state(&random, 1);
	for (n = 0; n < CHANGES; n++) {
		const unsigned int first = prandom_u32_state(&random) % PAGES;
		const unsigned int length = 1 + prandom_u32_state(&random) % (n % 8 ? 4 : 400);
		const unsigned int end = min(first + length, (unsigned int)PAGES);
		struct lbrcs_maps_change change = { ADDRESS(first), ADDRESS(end), mappings };
		unsigned int page = n % 5 ? first : end;

		while (page < end) {
			struct lbrcs_mapping *mapping = &mappings[change.nr++];

			mapping->start = ADDRESS(page);
			page = min(page + 1 + prandom_u32_state(&random) % 3, end);
			mapping->end = ADDRESS(page);
			mapping->bias = ++tag;
			page += prandom_u32_state(&random) % 2;
		}
		grants = n % 7 ? UINT_MAX : prandom_u32_state(&random) % 3;
		new = lbrcs_maps_change(maps, &change, 0);
		if (!IS_ERR(new)) {
			expect_pages(test, maps, tags);
			memset(tags + first, 0, (end - first) * sizeof(*tags));
			while (change.nr--) {
				const struct lbrcs_mapping *mapping = &mappings[change.nr];

				memset16(tags + mapping->start / PAGE_SIZE - 1, mapping->bias,
					 (mapping->end - mapping->start) / PAGE_SIZE);
			}
			swap(maps, new);
			lbrcs_maps_put(new);
		} else {
			refused++;
		}
		expect_pages(test, maps, tags);
		most_chunks = max(most_chunks, maps ? maps->nr : 0);
	}
	lbrcs_maps_put(maps);
	KUNIT_EXPECT_GT(test, most_chunks, 4);
	KUNIT_EXPECT_GT(test, refused, 0);
	KUNIT_EXPECT_EQ(test, charged, 0);
}

static struct kunit_case exec_maps_cases[] = {
	KUNIT_CASE(changes_match_an_array_and_spare_the_old_list),
	{}
};

static struct kunit_suite exec_maps_suite = {
	.name = "lbrcs_exec_maps",
	.test_cases = exec_maps_cases,
};

kunit_test_suite(exec_maps_suite);
