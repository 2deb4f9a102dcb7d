// SPDX-License-Identifier: GPL-2.0
/*
 * A library for tables_steps.c, which may also map it without the dynamic linker.
 *
 * Builds with different values of WORDS have their code at the same offsets, but
 * frames of different sizes. ROWS adds that many rows to the unwind table, and
 * FUNCTIONS that many entries.
 */
#include "tables_library.h"
#include "work.h"

#define STRING(text)	#text
#define EXPANDED(macro)	STRING(macro)

/* Calls @next from a frame full of @decoy, which is what a rule for a smaller frame finds. */
FRAME void relay(void (*next)(void), void *decoy)
{
	void *volatile frame[WORDS];

	for (int i = 0; i < WORDS; i++)
		frame[i] = decoy;
	/* No frame pointer leads past this frame. */
	asm volatile("xor %%ebp, %%ebp" : : "r"(frame) : "rbp", "memory");
	next();
	burn(1);
}

static __attribute__((constructor)) void on_load(void)
{
	dive();
	burn(1);
}

#ifdef ROWS
#define TWO_ROWS "push %rax; .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8"
asm(".text; .cfi_startproc; .rept " EXPANDED(ROWS) " / 2;" TWO_ROWS "; .endr; ret; .cfi_endproc");
#endif

#ifdef FUNCTIONS
asm(".text; .rept " EXPANDED(FUNCTIONS) "; .cfi_startproc; ret; .cfi_endproc; .endr");
#endif
