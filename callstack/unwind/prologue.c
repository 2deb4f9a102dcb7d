// SPDX-License-Identifier: GPL-2.0
/*
 * Takes the size of a frame in generated code from its prologue.
 *
 * An interpreter enters compiled code by a jump, so that frame has no record.
 * Its compiler saves %rbp right below the return address, moves the stack
 * pointer once, and uses %rbp for data. The closest prologue below an address
 * is that of its function.
 */

#include "walk.h"

/* How far below the address a prologue is looked for. */
#define PROLOGUE_SEARCH		(16 * 1024)
/* The longest that is recognised: sub $imm32, %rsp; mov %rbp, disp32(%rsp). */
#define LONGEST_PROLOGUE	15
/* A function may check its receiver and probe the stack first. */
#define BEFORE_PROLOGUE		64
#define COST_SEARCHED_BYTE	3
#define COST_CANDIDATE		100

/*
 * Whether a prologue starts at @text. Sets *@bytes to the size of its frame
 * with the return address, or to 0 if it makes a link.
 */
static bool is_prologue(const struct lbrcs_walk *w, const u8 *text, u32 *bytes)
{
	const bool pushes = *text == OP_PUSH_BP;
	u32 slot = 0;

	text += pushes;
	*bytes = lbrcs_code_subtracted(&text);
	if (pushes) {
		*bytes += *bytes ? 16 : 0;
		return *bytes || lbrcs_code_sets_link(w, text);
	}
	/* mov %rbp, slot(%rsp) */
	if (!*bytes || text[0] != REX_W || text[1] != 0x89 || text[3] != 0x24 ||
	    (text[2] != 0x6c && text[2] != 0xac))
		return false;
	memcpy(&slot, text + 4, text[2] == 0xac ? 4 : 1);
	*bytes += 8;
	return slot + 16 == *bytes;
}

/* The last offset below @n at which %rbp may be pushed or %rsp lowered, or -1. */
static int last_candidate(const u8 *text, int n)
{
	while (n >= 8 && !matching_bytes(text + n - 8, 0xff, OP_PUSH_BP) &&
	       !matching_bytes(text + n - 6, 0xff, SUB_RSP))
		n -= 8;
	while (--n >= 0 && text[n] != OP_PUSH_BP && text[n + 2] != SUB_RSP)
		;
	return n;
}

/* The closest prologue below the current frame's address, or 0. Sets *@bytes as above. */
static u64 find_prologue(struct lbrcs_walk *w, u32 *bytes)
{
	const unsigned int step = CODE_WINDOW / 2;
	const u64 address = inside(w);
	u64 base = address & ~(step - 1ULL);
	int n = address - base;

	for (; address - base < PROLOGUE_SEARCH && may_search(w); base -= step, n = step) {
		if (lbrcs_walk_read_code(w, w->text, base, step + LONGEST_PROLOGUE + 1) < step)
			break;
		charge(w, n * COST_SEARCHED_BYTE);
		while ((n = last_candidate(w->text, n)) >= 0) {
			charge(w, COST_CANDIDATE);
			if (is_prologue(w, w->text + n, bytes))
				return base + n;
		}
	}
	*bytes = 0;
	return 0;
}

/* As find_prologue(). The search is dear, so its result is kept for return addresses. */
static u64 recall_prologue(struct lbrcs_walk *w, u32 *bytes)
{
	struct lbrcs_frame_size *size = size_at(w, inside(w), !w->at.interrupted);
	const bool known = size &&
			   size->fingerprint == lbrcs_code_fingerprint(w, size->entry, inside(w));
	u64 entry;

	if (known && size->searched) {
		*bytes = size->by_prologue;
		return size->entry;
	}
	entry = find_prologue(w, bytes);
	if (!size || !may_search(w))
		return entry;
	if (!known)
		*size = (struct lbrcs_frame_size){};
	size->entry = entry ?: size->entry;
	size->by_prologue = *bytes;
	size->fingerprint = lbrcs_code_fingerprint(w, size->entry, inside(w));
	size->searched = true;
	return entry;
}

/* The code may have pushed more than its prologue says, or be in its epilogue. */
static bool record_disagrees(struct lbrcs_walk *w, u64 entry, u64 ret)
{
	const struct position *at = &w->at;

	if (lbrcs_next_record_names(w, ret) || at->next == w->nr_calls || !w->calls[at->next].span)
		return false;
	return find_record(w, at->next, at->sp, reach(w, NEAR_FRAME)) &&
	       lbrcs_record_vouched(w, at->next, entry - BEFORE_PROLOGUE);
}

/*
 * An adapter puts the arguments of an interpreted callee between the two frames.
 * HotSpot's interpreter keeps the caller's own stack pointer below its link.
 */
static u64 frame_start(struct lbrcs_walk *w)
{
	const struct position *at = &w->at;
	u64 sp;

	if (!at->fp_run || at->interrupted || !is_generated(w, w->chain->ips[at->nr - 2]))
		return at->sp;
	sp = lbrcs_walk_word(w, at->sp - 24);
	return sp - at->sp < NEAR_FRAME && !(sp % 16) ? sp : at->sp;
}

bool lbrcs_step_by_prologue(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	u64 entry, slot, ret;
	u32 bytes;

	if (w->word != 8 || !is_generated(w, inside(w)))
		return false;
	if (lbrcs_step_without_frame(w))
		return true;
	/* The search is too dear to repeat in each sample. */
	if (!w->sample->size)
		return false;
	entry = recall_prologue(w, &bytes);
	if (!bytes || bytes % 8)
		return false;
	slot = frame_start(w) + bytes - 8;
	ret = lbrcs_walk_word(w, slot);
	if (!is_executable(w, ret - 1) || record_disagrees(w, entry, ret))
		return false;
	at->sp = slot + 8;
	at->bp = lbrcs_walk_word(w, slot - 8);
	at->exact = true;
	at->fp_run = 0;
	lbrcs_walk_return(w, ret, LBRCS_FROM_RULES);
	return true;
}
