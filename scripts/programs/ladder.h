/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Deep stacks of different functions. LADDER_40(R, up, foot) defines up_39, which calls up_38,
 * and so on down to up_00, which calls foot. R(name, next) defines each, with one long argument.
 */
#ifndef SELFTESTS_LADDER_H
#define SELFTESTS_LADDER_H

#define LADDER_10(R, p, next)						\
	static void p##9(long);						\
	R(p##0, next) R(p##1, p##0) R(p##2, p##1) R(p##3, p##2)		\
	R(p##4, p##3) R(p##5, p##4) R(p##6, p##5) R(p##7, p##6)		\
	R(p##8, p##7) R(p##9, p##8)
#define LADDER_40(R, p, foot)						\
	static void p##_39(long);					\
	LADDER_10(R, p##_0, foot) LADDER_10(R, p##_1, p##_09)		\
	LADDER_10(R, p##_2, p##_19) LADDER_10(R, p##_3, p##_29)
#define LADDER_100(R, p, foot)						\
	static void p##_99(long);					\
	LADDER_40(R, p, foot)						\
	LADDER_10(R, p##_4, p##_39) LADDER_10(R, p##_5, p##_49)		\
	LADDER_10(R, p##_6, p##_59) LADDER_10(R, p##_7, p##_69)		\
	LADDER_10(R, p##_8, p##_79) LADDER_10(R, p##_9, p##_89)

#endif
