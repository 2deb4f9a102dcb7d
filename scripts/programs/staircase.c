// SPDX-License-Identifier: GPL-2.0
/* Goes down 36 different functions, slowly enough to be sampled on the way. */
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

STEP(0, bottom)
STEP(1, step0)
STEP(2, step1)
STEP(3, step2)
STEP(4, step3)
STEP(5, step4)
STEP(6, step5)
STEP(7, step6)
STEP(8, step7)
STEP(9, step8)
STEP(10, step9)
STEP(11, step10)
STEP(12, step11)
STEP(13, step12)
STEP(14, step13)
STEP(15, step14)
STEP(16, step15)
STEP(17, step16)
STEP(18, step17)
STEP(19, step18)
STEP(20, step19)
STEP(21, step20)
STEP(22, step21)
STEP(23, step22)
STEP(24, step23)
STEP(25, step24)
STEP(26, step25)
STEP(27, step26)
STEP(28, step27)
STEP(29, step28)
STEP(30, step29)
STEP(31, step30)
STEP(32, step31)
STEP(33, step32)
STEP(34, step33)
STEP(35, step34)

int main(void)
{
	step35();
	return 0;
}
