// SPDX-License-Identifier: GPL-2.0
/*
 * A libFuzzer target for the ELF and CFI parser. The input is a file. Besides
 * what the sanitizers catch, it checks that each row is one that the walk can
 * use without checks of its own.
 */
#include <linux/elf.h>

#include "elf_image.h"

/* A stretch of the FDE's instructions, and half as many of the CIE's. */
#define MAX_WORK	384

/* At most about so many FDEs of a section are looked at. */
#define FDES	32

static void check_saved(u16 saved)
{
	u16 place = saved & ~LBRCS_SAVED_MASK, number = saved & LBRCS_SAVED_MASK;

	if (place == LBRCS_SAVED_IN_REG)
		assert(number < LBRCS_REGS);
	else if (place != LBRCS_SAVED_BELOW_CFA && place != LBRCS_SAVED_BELOW_BP &&
		 place != LBRCS_SAVED_ABOVE_SP)
		assert(saved == LBRCS_SAVED_UNCHANGED || saved == LBRCS_SAVED_UNKNOWN);
}

static void look_up(const struct lbrcs_cfi *cfi, u64 address)
{
	struct lbrcs_rule row;
	u64 function;
	unsigned int work = lbrcs_cfi_find(cfi, address, &row, &function);

	assert(work <= MAX_WORK && function <= address && row.kind <= LBRCS_RULE_ROOT);
	if (row.kind != LBRCS_RULE_REG && row.kind != LBRCS_RULE_DEREF)
		return;
	assert(row.base < LBRCS_REGS && row.index <= LBRCS_NO_REG && row.ret <= LBRCS_NO_REG);
	for (int i = 0; i < LBRCS_SAVED_REGS; i++)
		check_saved(row.saved[i]);
}

static void look_around(const struct lbrcs_cfi *cfi, const struct lbrcs_cfi_section *section)
{
	static const int distances[] = { -1, 0, 1, 2, 3, 5, 8, 12, 27, 300, 1500, 70000 };

	for (u32 i = 0; i < section->nr; i += 1 + section->nr / FDES) {
		assert(!i || section->index[i - 1] < section->index[i]);
		for (size_t j = 0; j < sizeof(distances) / sizeof(*distances); j++)
			look_up(cfi, section->code_base + (section->index[i] >> LBRCS_FDE_BITS) +
				     distances[j]);
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct elf_image image = image_of(data, size);
	struct lbrcs_elf elf;
	int err;

	/* A byte that ELF leaves unused chooses a read or an allocation to fail. */
	image.fail_at = size > EI_PAD ? data[EI_PAD] : 0;
	err = lbrcs_elf_read(&image.source, &elf);
	assert(!err || err == -ENODATA || err == -ENOEXEC ||
	       (image.fail_at && (err == -EIO || err == -ENOMEM)));
	assert(image.reads <= LBRCS_MAX_PROGRAM_HEADERS + 2 * LBRCS_MAX_SECTIONS + 8);

	if (!err) {
		assert(elf.cfi.eh_frame.nr || elf.cfi.debug_frame.nr);
		look_around(&elf.cfi, &elf.cfi.eh_frame);
		look_around(&elf.cfi, &elf.cfi.debug_frame);
		look_up(&elf.cfi, 0);
		look_up(&elf.cfi, ~0ULL);
	}
	image_free(&image);
	return 0;
}
