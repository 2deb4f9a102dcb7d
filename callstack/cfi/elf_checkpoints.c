// SPDX-License-Identifier: GPL-2.0
/*
 * A checkpoint is the whole state of a run, after each stretch of an FDE's instructions.
 * So whatever those are, a look-up runs one stretch.
 */

#include "cfi_program.h"
#include "elf_checkpoints.h"

/* The steps of one stretch, for lbrcs_elf_work(). */
#define STEPS_EACH	32

/* Appends those of the FDE at @offset, up to @max in all. Returns 0 or the error of a yield. */
static int add_fde(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section, u32 offset,
		   struct lbrcs_cfi_state *all, u32 max)
{
	struct lbrcs_cfi_machine m = {};
	u32 nr = section->nr_checkpoints;
	int err = 0;

	if (!lbrcs_cfi_fde(section, offset, &m.fde) || !m.fde.size || !lbrcs_cfi_begin(&m))
		return lbrcs_elf_work(file, STEPS_EACH);
	/*@ loop invariant nr <= max && CURSOR(m.fde.program);
	 *  LOOP(max - nr, nr, err, m, file->steps, all[0 .. max - 1])
	 */
	while (nr < max && !err && cfi_left(&m.fde.program) > LBRCS_CFI_STRETCH &&
	       lbrcs_cfi_run(&m, m.fde.size - 1)) {
		m.state.at = m.fde.program.at;
		all[nr++] = m.state;
		err = lbrcs_elf_work(file, STEPS_EACH);
	}
	section->nr_checkpoints = nr;
	return err;
}

/**
 * lbrcs_elf_checkpoints() - make the checkpoints of a section
 * @file: the file
 * @section: one of its two sections, with its data and no checkpoints
 * @max: how many it can need
 *
 * Return: 0, -ENOMEM or the error of a yield.
 */
int lbrcs_elf_checkpoints(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section, u32 max)
{
	struct lbrcs_cfi_state *all = lbrcs_source_alloc(file, section, checkpoints, max);
	struct cfi_cursor body;
	u32 offset = 0;
	int err = 0;
	u64 cie;

	section->checkpoints = all;
	if (!all)
		return -ENOMEM;
	/*@ loop invariant section->nr_checkpoints <= max;
	 *  LOOP(section->size - offset, offset, err, body, cie, file->steps,
	 *       section->nr_checkpoints, all[0 .. max - 1])
	 */
	while (!err && lbrcs_cfi_entry(section, offset, &body, &cie) != LBRCS_ENTRY_DAMAGED) {
		const u32 next = body.end;

		err = next - offset > LBRCS_CFI_STRETCH ? add_fde(file, section, offset, all, max) :
							  lbrcs_elf_work(file, 1);
		offset = next;
	}
	return err;
}
