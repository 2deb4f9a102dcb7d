// SPDX-License-Identifier: GPL-2.0
/* Goes down 40 different functions, slowly enough to be sampled on the way. */
#include "ladder.h"
#include "work.h"

static FRAME void bottom(long turns)
{
	burn(turns);
}

#define STEP(name, below)			\
	static FRAME void name(long turns)	\
	{					\
		burn(10000);			\
		below(turns);			\
		burn(1);			\
	}

LADDER_40(STEP, step, bottom)

int main(void)
{
	step_39(2000000);
	return 0;
}
