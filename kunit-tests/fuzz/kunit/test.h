/* SPDX-License-Identifier: GPL-2.0 */
/* Enough of KUnit to run one suite as a program. Its argument is the module's one parameter. */
#ifndef LBRCS_FUZZ_KUNIT_H
#define LBRCS_FUZZ_KUNIT_H

#include <errno.h>
#include <linux/kernel.h>
#include <linux/types.h>
#include <stdio.h>
#include <stdlib.h>

struct kunit {
	void *priv;
	const void *param_value;
	bool failed;
};

struct kunit_case {
	void (*run)(struct kunit *test);
	const char *name;
	const void *(*param)(unsigned int n);
};

struct kunit_suite {
	const char *name;
	int (*init)(struct kunit *test);
	void (*exit)(struct kunit *test);
	struct kunit_case *test_cases;
};

#define KUNIT_PARAM_DESC_SIZE		128
#define KUNIT_CASE(run)			{ run, #run }
#define KUNIT_CASE_PARAM(run, param)	{ run, #run, param }
#define KUNIT_ARRAY_PARAM(name, array, describe)			\
	static const void *name##_gen_params(unsigned int n)		\
	{								\
		const __auto_type all = &(array);			\
									\
		(void)(describe);					\
		return n < ARRAY_SIZE(*all) ? *all + n : NULL;		\
	}

static inline void kunit_compare(struct kunit *test, int line, long long left, long long right,
				 bool less, bool equal, bool greater)
{
	if (left < right ? less : left == right ? equal : greater)
		return;
	printf("# line %d: %lld against %lld\n", line, left, right);
	test->failed = true;
}

#define KUNIT_EXPECT_EQ(test, a, b)	kunit_compare(test, __LINE__, a, b, false, true, false)
#define KUNIT_EXPECT_LE(test, a, b)	kunit_compare(test, __LINE__, a, b, true, true, false)
#define KUNIT_EXPECT_GE(test, a, b)	kunit_compare(test, __LINE__, a, b, false, true, true)
#define KUNIT_EXPECT_GT(test, a, b)	kunit_compare(test, __LINE__, a, b, false, false, true)
#define KUNIT_EXPECT_TRUE(test, a)	KUNIT_EXPECT_EQ(test, !!(a), true)
#define KUNIT_EXPECT_FALSE(test, a)	KUNIT_EXPECT_EQ(test, !!(a), false)
#define KUNIT_FAIL(test, ...)		((test)->failed = printf(__VA_ARGS__))
#define kunit_info(test, ...)		((void)(test), printf("# " __VA_ARGS__))

#define module_param(name, ...)		static unsigned int *const kunit_parameter = &(name)
#define MODULE_PARM_DESC(...)
#define MODULE_DESCRIPTION(...)
#define MODULE_LICENSE(...)
#define cond_resched()
#define strscpy(to, from, size)		snprintf(to, size, "%s", from)
#define vmalloc				malloc
#define vfree				free

static inline int kunit_run(const struct kunit_suite *suite)
{
	int failed = 0, number = 0, nr = 0;

	while (suite->test_cases[nr].run)
		nr++;
	printf("KTAP version 1\n1..1\n    KTAP version 1\n    # Subtest: %s\n    1..%d\n",
	       suite->name, nr);
	for (const struct kunit_case *c = suite->test_cases; c->run; c++) {
		struct kunit test = {};

		for (unsigned int n = 0; c->param ? !!c->param(n) : !n; n++) {
			test.param_value = c->param ? c->param(n) : NULL;
			if (suite->init(&test))
				abort();
			c->run(&test);
			suite->exit(&test);
		}
		printf("    %sok %d %s\n", test.failed ? "not " : "", ++number, c->name);
		failed |= test.failed;
	}
	printf("%sok 1 %s\n", failed ? "not " : "", suite->name);
	return 0;
}

#define kunit_test_suite(suite)						\
	int main(int argc, char **argv)					\
	{								\
		const struct kunit_suite *suite##_at = &(suite);	\
									\
		*kunit_parameter = argc > 1 ? atoi(argv[1]) : 0;	\
		return kunit_run(suite##_at);				\
	}

#endif
