// SPDX-License-Identifier: GPL-2.0
/* Sets of frame rules against a plain array. */

#include <kunit/test.h>
#include <linux/prandom.h>

#include "../callstack/tables/rule_set.c"

#define BASE	0x7f0000000000ULL
#define PAGES	24

/* Each page has rows at these offsets, told apart by their CFA offset. */
static const u16 starts[] = { 0, 1, 100, LBRCS_PAGE_SIZE - 1 };

static struct lbrcs_rules *with_page(struct lbrcs_rules *set, unsigned int page, u32 tag)
{
	struct lbrcs_rule rules[ARRAY_SIZE(starts)];
	unsigned int n;

	for (n = 0; n < ARRAY_SIZE(starts); n++)
		rules[n] = (struct lbrcs_rule){ BASE + page * LBRCS_PAGE_SIZE + starts[n],
						4 * (tag + n), LBRCS_BASE_SP };
	return lbrcs_rules_with(set, rules, n);
}

static void expect_pages(struct kunit *test, const struct lbrcs_rules *set, const u32 *tags)
{
	static const u16 offsets[] = { 0, 99, 100, LBRCS_PAGE_SIZE - 1 };
	struct lbrcs_row row;
	unsigned int page, n;

	for (page = 0; page < PAGES; page++) {
		for (n = 0; n < ARRAY_SIZE(offsets); n++) {
			row.offset = 0;
			lbrcs_rules_find(set, BASE + page * LBRCS_PAGE_SIZE + offsets[n], &row);
			KUNIT_ASSERT_EQ(test, row.offset, tags[page] ? 4 * (tags[page] + n) : 0);
		}
	}
}

static void changes_match_an_array_and_spare_the_old_set(struct kunit *test)
{
	struct lbrcs_rules *set = NULL, *new;
	u32 tags[PAGES] = {};
	struct rnd_state random;
	unsigned int round;

	prandom_seed_state(&random, 1);
	for (round = 1; round <= 300; round++) {
		unsigned int page = prandom_u32_state(&random) % PAGES;
		unsigned int end = min(page + 1 + prandom_u32_state(&random) % 4, PAGES + 0U);

		new = round % 4 ? with_page(set, page, 8 * round) :
				  lbrcs_rules_without(set, BASE + page * LBRCS_PAGE_SIZE,
						      BASE + end * LBRCS_PAGE_SIZE);
		KUNIT_ASSERT_FALSE(test, IS_ERR(new));
		expect_pages(test, set, tags);
		if (round % 4)
			tags[page] = 8 * round;
		else
			memset(&tags[page], 0, (end - page) * sizeof(*tags));
		lbrcs_rules_put(set);
		set = new;
		expect_pages(test, set, tags);
	}
	lbrcs_rules_put(set);
	rcu_barrier();
	KUNIT_EXPECT_EQ(test, lbrcs_rules_bytes(), 0);
}

static void limit_refuses_and_loses_nothing(struct kunit *test)
{
	const unsigned int usual = max_rules_kb;
	struct lbrcs_rules *set = NULL, *new = NULL;
	u32 tags[PAGES] = {};
	unsigned int page;

	max_rules_kb = 1;
	for (page = 0; page < PAGES; page++) {
		new = with_page(set, page, 8);
		if (IS_ERR(new))
			break;
		tags[page] = 8;
		lbrcs_rules_put(set);
		set = new;
		rcu_barrier();
	}
	max_rules_kb = usual;
	KUNIT_EXPECT_EQ(test, PTR_ERR(new), -ENOSPC);
	KUNIT_EXPECT_GT(test, page, 1);
	KUNIT_EXPECT_LE(test, lbrcs_rules_bytes(), 1024);
	expect_pages(test, set, tags);
	lbrcs_rules_put(set);
	rcu_barrier();
	KUNIT_EXPECT_EQ(test, lbrcs_rules_bytes(), 0);
}

static void malformed_rules_are_refused(struct kunit *test)
{
	static const struct lbrcs_rule second[] = {
		{ BASE, 8, LBRCS_BASE_SP },
		{ BASE + LBRCS_PAGE_SIZE + 1, 8, LBRCS_BASE_SP },
		{ 0xffffffff81000000, 8, LBRCS_BASE_SP },
		{ BASE + 1, 0, LBRCS_BASE_SP },
		{ BASE + 1, 6, LBRCS_BASE_BP },
		{ BASE + 1, LBRCS_MAX_CFA_OFFSET + 4, LBRCS_BASE_SP },
		{ BASE + 1, 8, LBRCS_BASE_SP, 1 },
		{ BASE + 1, 8, LBRCS_BASE_SP, 2, 1 },
		{ BASE + 1, 8, LBRCS_BASE_ROOT },
		{ BASE + 1, 0, LBRCS_BASE_NONE, 2 },
		{ BASE + 1, 8, LBRCS_BASE_ROOT + 1 },
	};
	struct lbrcs_rule rules[] = {
		{ BASE, 8, LBRCS_BASE_SP },
		{ BASE + 1, 16, LBRCS_BASE_BP, 2 },
	};
	unsigned int n;

	KUNIT_EXPECT_EQ(test, lbrcs_rules_check(rules, 2), 1);
	KUNIT_EXPECT_EQ(test, lbrcs_rules_check(rules + 1, 1), -EINVAL);
	KUNIT_EXPECT_EQ(test, lbrcs_rules_check(rules, 0), -EINVAL);
	for (n = 0; n < ARRAY_SIZE(second); n++) {
		rules[1] = second[n];
		KUNIT_EXPECT_EQ_MSG(test, lbrcs_rules_check(rules, 2), -EINVAL, "rule %u", n);
	}
}

static struct kunit_case rule_set_cases[] = {
	KUNIT_CASE(changes_match_an_array_and_spare_the_old_set),
	KUNIT_CASE(limit_refuses_and_loses_nothing),
	KUNIT_CASE(malformed_rules_are_refused),
	{}
};

static struct kunit_suite rule_set_suite = {
	.name = "lbrcs_rule_set",
	.test_cases = rule_set_cases,
};

kunit_test_suite(rule_set_suite);
