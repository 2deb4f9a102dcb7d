// SPDX-License-Identifier: GPL-2.0
/*
 * Every kind of near branch in a small call graph, for the PMU model's tests.
 * Usage: model_calls ROUNDS [YIELD_EVERY]
 */
#include <sched.h>
#include <stdlib.h>

#define NOIPA __attribute__((noipa))

static NOIPA unsigned int leaf(unsigned int x)
{
	for (unsigned int i = x % 4; i; i--)
		x = x * 33 + i;
	return x;
}

static NOIPA unsigned int recurse(unsigned int x, unsigned int depth)
{
	return (depth ? recurse(x, depth - 1) : leaf(x)) * 3 ^ depth;
}

static NOIPA unsigned int tail_call(unsigned int x)
{
	return leaf(x + 1);
}

/* The library call passes through a PLT stub, which is an indirect jump. */
static NOIPA unsigned int library(unsigned int x)
{
	return rand_r(&x) + 1;
}

static NOIPA unsigned int indirect(unsigned int (*function)(unsigned int), unsigned int x)
{
	return function(x) + 1;
}

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? atol(argv[1]) : 0;
	long yield_every = argc > 2 ? atol(argv[2]) : 0;
	unsigned int x = 1;

	for (long round = 0; round < rounds; round++) {
		x = recurse(x, round % 5);
		x = indirect(round % 2 ? tail_call : library, x);
		if (yield_every && round % yield_every == 0)
			sched_yield();
	}
	return 0;
}
