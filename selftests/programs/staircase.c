// SPDX-License-Identifier: GPL-2.0
/* Goes down 40 different functions, slowly enough to be sampled on the way. */
#include "work.h"

static FRAME void bottom(void)
{
	burn(2000000);
}

#define STEP(n, below)			\
	static FRAME void step##n(void)	\
	{				\
		burn(10000);		\
		below();		\
		burn(1);		\
	}

#define TEN_STEPS(tens, below)				\
	STEP(tens##0, below)				\
	STEP(tens##1, step##tens##0)			\
	STEP(tens##2, step##tens##1)			\
	STEP(tens##3, step##tens##2)			\
	STEP(tens##4, step##tens##3)			\
	STEP(tens##5, step##tens##4)			\
	STEP(tens##6, step##tens##5)			\
	STEP(tens##7, step##tens##6)			\
	STEP(tens##8, step##tens##7)			\
	STEP(tens##9, step##tens##8)

TEN_STEPS(1, bottom)
TEN_STEPS(2, step19)
TEN_STEPS(3, step29)
TEN_STEPS(4, step39)

int main(void)
{
	step49();
	return 0;
}
