// SPDX-License-Identifier: GPL-2.0
/* Hides what uprobes do to a task's stack and calls. Context: that of a sample. */

#include <linux/mm.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>

#include "unwind/marker.h"
#include "uprobes.h"
#include "user_memory.h"

/* The kernel allows no more pending uretprobes in a task. */
#define MAX_URETPROBES	64
#define TRAMPOLINE_SIZE	32

/* Shows the return addresses that uretprobes have replaced with their trampoline's. */
static unsigned int read_unprobed(struct lbrcs_sample *sample, void *to, u64 from,
				  unsigned int size)
{
	struct return_instance *next = READ_ONCE(current->utask->return_instances), probe;
	const unsigned int word = lbrcs_word_size(&sample->text);
	unsigned int n;

	size = lbrcs_read_stack(sample, to, from, size);
	/* The task may have been interrupted as it frees one. */
	for (n = 0; n < MAX_URETPROBES && next; n++, next = probe.next) {
		u64 value = 0;

		sample->text.steps--;
		if (copy_from_kernel_nofault(&probe, next, sizeof(probe)))
			break;
		if (size < word || probe.stack - from > size - word)
			continue;
		memcpy(&value, to + (probe.stack - from), word);
		if (value && PAGE_ALIGNED(value) && !(probe.orig_ret_vaddr >> 56))
			memcpy(to + (probe.stack - from), &probe.orig_ret_vaddr, word);
	}
	return size;
}

/* An optimized uprobe is a call to a trampoline. Its handlers get registers that hide the call. */
void lbrcs_hide_probe_call(struct lbrcs_sample *sample, struct lbrcs_records *records)
{
	u64 *from = &records->from[0], ret = 0;
	s32 offset = 1;

	if (!COMPAT_UPROBE_CALLS || !records->nr || *from - sample->ip >= 16)
		return;
	lbrcs_read_stack(sample, &ret, sample->sp - LBRCS_RED_ZONE - sizeof(ret), sizeof(ret));
	lbrcs_read_code(&sample->text, &offset, *from + 1, sizeof(offset));
	if (ret == *from + 5 && PAGE_ALIGNED(ret + offset))
		*from = LBRCS_PADDING;
}

/* Returns false in the uretprobe trampoline, whose return address is not on the stack. */
bool lbrcs_allow_for_uprobes(struct lbrcs_sample *sample)
{
	const u8 *insn = compat_probed_instruction();

	if (READ_ONCE(current->utask->return_instances))
		sample->read_stack = read_unprobed;
	/* What the kernel's own walk takes for a first instruction: push %rbp, or endbr. */
	sample->at_entry = insn && (insn[0] == 0x55 || !memcmp(insn, "\xf3\x0f\x1e", 3));
	/* It starts the page that the kernel maps at the very top. */
	return sample->ip < sample->main_stack || offset_in_page(sample->ip) >= TRAMPOLINE_SIZE;
}
