// SPDX-License-Identifier: GPL-2.0
/*
 * Remembers the size of a frame that a record has led across, for when the
 * record has been pushed out of the LBR.
 *
 * This is the weakest evidence: a frame may vary, and generated code may be
 * replaced without a system call. So a size is used only while the code is the
 * same, neither that nor a record shows the size to vary, and its slot holds a
 * call that could have made the frame.
 */

#include "walk.h"

/* Of the function's prologue, which sets the size, and of the call that the frame is at. */
u32 lbrcs_code_fingerprint(struct lbrcs_walk *w, u64 entry, u64 address)
{
	u64 code[6] = {}, sum = 0;
	unsigned int n;

	lbrcs_walk_read_code(w, code, address - 7, 16);
	if (entry)
		lbrcs_walk_read_code(w, code + 2, entry, 32);
	for (n = 0; n < ARRAY_SIZE(code); n++)
		sum = (sum ^ code[n] ^ sum >> 32) * 0x9e3779b97f4a7c15ULL;
	return sum >> 32;
}

/* Stops the current frame's rule from being used in this address space. */
void lbrcs_size_contradict(struct lbrcs_walk *w)
{
	struct lbrcs_frame_size *size = w->sample->settled ? size_at(w, inside(w), true) : NULL;

	if (!size)
		return;
	size->contradicted = true;
	lbrcs_rule_dispute(rule_at(w, inside(w)));
	w->chain->contradicted++;
}

bool lbrcs_size_is_contradicted(struct lbrcs_walk *w)
{
	const struct lbrcs_frame_size *size = size_at(w, inside(w), false);

	return size && size->contradicted;
}

static bool allocates(struct lbrcs_walk *w, u64 entry, u64 address)
{
	return w->word == 8 &&
	       lbrcs_code_rsp_changes(w, entry, min(address, entry + SMALL_FUNCTION)) & RSP_VARIES;
}

static void learn(struct lbrcs_walk *w, unsigned int index)
{
	const struct crossing *crossed = &w->crossed[index];
	struct lbrcs_frame_size *size = size_at(w, crossed->address, true);
	const u64 bytes = crossed->cfa - crossed->sp;
	u64 entry;

	if (!size)
		return;
	if (size->bytes &&
	    size->fingerprint == lbrcs_code_fingerprint(w, size->entry, crossed->address)) {
		if (bytes == size->bytes) {
			size->repeated = true;
			size->ret = crossed->ret;
		} else if (crossed->exact) {
			size->varies = true;
		}
		return;
	}
	entry = lbrcs_record_entry(w, index);
	if (!may_hold(entry, crossed->address))
		entry = 0;
	*size = (struct lbrcs_frame_size){
		.ret = crossed->ret,
		.entry = entry,
		.bytes = bytes,
		.fingerprint = lbrcs_code_fingerprint(w, entry, crossed->address),
		.varies = entry && allocates(w, entry, crossed->address),
		.contradicted = size->contradicted,
	};
}

/* At the end of a walk, so that no record counts which a later one has shown to be stale. */
void lbrcs_sizes_learn(struct lbrcs_walk *w)
{
	unsigned int n;

	if (!w->at.crossed || !w->sample->size || !w->sample->settled || w->chain->irregular)
		return;
	for (n = 0; n < w->nr_calls && may_search(w); n++) {
		if (w->at.crossed & 1U << n)
			learn(w, n);
	}
}

static bool may_have_called(struct lbrcs_walk *w, const struct lbrcs_frame_size *size, u64 ret)
{
	struct call call;
	u64 callee;

	if (ret == size->ret)
		return true;
	if (lbrcs_code_call_before(w, ret, &call) != SITE_CALL)
		return false;
	callee = callee_of(w, &call);
	return callee ? callee == size->entry : size->repeated;
}

bool lbrcs_step_by_size(struct lbrcs_walk *w)
{
	const struct lbrcs_frame_size *size = size_at(w, inside(w), false);
	u64 slot, ret;

	if (!size || !size->bytes || size->varies)
		return false;
	slot = w->at.sp + size->bytes - w->word;
	ret = lbrcs_walk_word(w, slot);
	if (size->fingerprint != lbrcs_code_fingerprint(w, size->entry, inside(w)) ||
	    !may_have_called(w, size, ret))
		return false;
	lbrcs_walk_past(w, slot);
	lbrcs_walk_return(w, ret, LBRCS_FROM_RULES);
	return true;
}
