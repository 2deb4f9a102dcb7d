// SPDX-License-Identifier: GPL-2.0
/* Finds the FDE that covers an address, and has its row computed. */

#include "cfi.h"
#include "cfi_program.h"

/* Sets @fde, and returns true if one covers @address. */
static __always_inline bool find_fde(const struct lbrcs_cfi_section *section, u64 address,
				     struct lbrcs_fde *fde)
{
	const u64 offset = address - section->code_base;
	const u64 key = offset << LBRCS_FDE_BITS | (LBRCS_MAX_CFI_BYTES - 1);
	u32 first = 0, nr = section->nr;

	if (!nr || offset >= LBRCS_MAX_CODE_SPAN)
		return false;
	/*@ loop invariant 0 < nr && first + nr <= section->nr; LOOP(nr, first, nr) */
	while (nr > 1) {
		if (section->index[first + nr / 2] <= key)
			first += nr / 2;
		nr -= nr / 2;
	}
	return lbrcs_cfi_fde(section, section->index[first] % LBRCS_MAX_CFI_BYTES, fde) &&
	       address - fde->start < fde->size;
}

/*
 * How many checkpoints lie before the FDE whose instructions are from @at to @end, or before
 * @wanted in it.
 */
static u32 count_checkpoints(const struct lbrcs_cfi_section *section, u32 at, u32 end, u64 wanted)
{
	u32 low = 0, high = section->nr_checkpoints;

	/*@ loop invariant low <= high <= section->nr_checkpoints; LOOP(high - low, low, high) */
	while (low < high) {
		const u32 middle = low + (high - low) / 2;
		const struct lbrcs_cfi_state *state = &section->checkpoints[middle];

		if (state->at <= at || (state->at <= end && state->location <= wanted))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Moves @m on to its FDE's last checkpoint that is not beyond @wanted, if there is one. */
static void skip_to_checkpoint(const struct lbrcs_cfi_section *section,
			       struct lbrcs_cfi_machine *m, u64 wanted)
{
	struct cfi_cursor *program = &m->fde.program;
	const u32 nr = count_checkpoints(section, program->at, program->end, wanted);

	if (nr && section->checkpoints[nr - 1].at > program->at) {
		m->state = section->checkpoints[nr - 1];
		cfi_skip(program, m->state.at - program->at);
	}
}

static __always_inline unsigned int find_in(const struct lbrcs_cfi_section *section, u64 address,
					    struct lbrcs_rule *rule, u64 *function)
{
	struct lbrcs_cfi_machine m;

	if (!find_fde(section, address, &m.fde))
		return 0;
	*function = m.fde.start;
	if (lbrcs_cfi_begin(&m)) {
		if (unlikely(cfi_left(&m.fde.program) > LBRCS_CFI_STRETCH))
			skip_to_checkpoint(section, &m, address - m.fde.start);
		if (!lbrcs_cfi_run(&m, address - m.fde.start))
			lbrcs_cfi_make_rule(&m, address, rule);
	}
	return m.work;
}

unsigned int lbrcs_cfi_find(const struct lbrcs_cfi *cfi, u64 address, struct lbrcs_rule *rule,
			    u64 *function)
{
	unsigned int work;

	*rule = LBRCS_EMPTY_RULE;
	*function = 0;
	work = find_in(&cfi->eh_frame, address, rule, function);
	return *function ? work : find_in(&cfi->debug_frame, address, rule, function);
}
