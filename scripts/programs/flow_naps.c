// SPDX-License-Identifier: GPL-2.0
/* Sleeps often in code with tables, and then far below a frame that only its record can cross. */
#include <unistd.h>

#include "flow.h"

DEFINE_PATH(work)

static FRAME void napper(long rounds)
{
	for (; rounds > 0; rounds -= 100) {
		usleep(1000);
		work_outer(100);
	}
}

static FRAME __attribute__((used)) void inward(void)
{
	descend(8, napper, 1000);
	burn(1);
}

void bare_varying(long size);
asm(".pushsection .text; .type bare_varying, @function\n"
	"bare_varying: push %r12; mov %rsp, %r12; sub %rdi, %rsp; call inward\n"
	"mov %r12, %rsp; pop %r12; ret\n"
	".size bare_varying, . - bare_varying; .popsection");

static FRAME void naps(long rounds)
{
	for (int n = 0; n < 100; n++)
		usleep(1000);
	for (; rounds > 0; rounds -= 1000)
		bare_varying(16 + 16 * below(12));
}

DEFINE_MAIN(SCENARIO(naps))
