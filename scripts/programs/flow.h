/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the flow_* programs share. Each is run as "PROGRAM SCENARIO ROUNDS",
 * and a round is about 1,000 instructions. harness/cases.py has their true stacks.
 */
#ifndef SELFTESTS_FLOW_H
#define SELFTESTS_FLOW_H

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "work.h"

struct scenario {
	const char *name;
	void (*run)(long rounds);
};

#define SCENARIO(function) { #function, function }

#define DEFINE_MAIN(...)							\
	int main(int argc, char **argv)						\
	{									\
		static const struct scenario all[] = { __VA_ARGS__, {} };	\
										\
		for (int n = 0; argc == 3 && all[n].name; n++) {		\
			if (!strcmp(all[n].name, argv[1])) {			\
				all[n].run(atol(argv[2]));			\
				exit(0);					\
			}							\
		}								\
		errx(2, "usage: PROGRAM SCENARIO ROUNDS");			\
	}

/* Keeps memory allocated without writing to it, so that it holds what dead frames left. */
static inline __attribute__((always_inline)) void keep(const void *memory)
{
	asm volatile("" : : "r"(memory) : "memory");
}

/* The same numbers in every run, and no call. */
static inline __attribute__((always_inline)) unsigned int below(unsigned int limit)
{
	static unsigned long long state;

	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (unsigned int)(state >> 33) % limit;
}

static inline __attribute__((always_inline)) void check(int ok, const char *what)
{
	if (!ok)
		err(1, "%s", what);
}

/* Calls @function under @depth frames of its own. */
static FRAME __attribute__((unused)) void descend(int depth, void (*function)(long), long rounds)
{
	if (depth > 1)
		descend(depth - 1, function, rounds);
	else
		function(rounds);
	burn(1);
}

#endif
