// SPDX-License-Identifier: GPL-2.0
/* C++ exceptions. A throw takes about ten rounds, most of them in the unwinder. */
#include "flow_exits.h"

static FRAME void leave(void)
{
	burn(1000);
	throw 1;
}

static FRAME void throw_loop(long rounds)
{
	for (; rounds > 0; rounds -= 35) {
		try {
			doomed_outer(1);
		} catch (int) {
			burn(1000);
		}
		after_outer(20);
	}
}

struct Guard {
	FRAME ~Guard()
	{
		burn(2000);
	}
};

/* The unwinder lands here twice on its way: for the destructor, and to be sent on. */
static FRAME void guarded(void)
{
	try {
		Guard guard;

		doomed_outer(1);
	} catch (...) {
		burn(1000);
		throw;
	}
}

static FRAME void catcher(void)
{
	try {
		guarded();
	} catch (int) {
		after_hollow(25);
	}
}

static FRAME void throw_dead_frames(long rounds)
{
	for (; rounds > 0; rounds -= 70)
		catcher();
}

DEFINE_MAIN(SCENARIO(throw_loop), SCENARIO(throw_dead_frames))
