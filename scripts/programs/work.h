/* SPDX-License-Identifier: GPL-2.0 */
/* Busy work with a call graph known in advance; judge.path() is its twin. */
#ifndef SELFTESTS_WORK_H
#define SELFTESTS_WORK_H

/* Never inlined, cloned or merged with a function that has the same code. */
#define FRAME __attribute__((noipa))

/* Two instructions a turn. After a call, it also rules out a tail call. */
static inline __attribute__((always_inline)) void burn(unsigned long turns)
{
	asm volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc", "memory");
}

/*
 * Defines name_outer(rounds) > name_middle > name_inner > name_leaf.
 * A round takes about 1,000 instructions, some at every level, and evaluates
 * @each_round in the leaf.
 */
#define DEFINE_PATH_WITH(name, each_round)			\
	static FRAME void name##_leaf(void)			\
	{							\
		(each_round);					\
		burn(250);					\
	}							\
	static FRAME void name##_inner(void)			\
	{							\
		name##_leaf();					\
		burn(100);					\
	}							\
	static FRAME void name##_middle(void)			\
	{							\
		name##_inner();					\
		burn(100);					\
	}							\
	static FRAME void name##_outer(long rounds)		\
	{							\
		while (rounds--) {				\
			name##_middle();			\
			burn(40);				\
		}						\
	}

#define DEFINE_PATH(name) DEFINE_PATH_WITH(name, (void)0)

/* About 300 samples at the tests' usual period. */
#define ROUNDS 30000

#endif
