// SPDX-License-Identifier: GPL-2.0
/*
 * Leaves a signal handler for the code that it interrupted. The frame that the
 * kernel builds starts with the handler's return address, which leads to a
 * sigreturn system call, and holds the interrupted registers.
 */

#include "walk.h"

/* Offsets into the frame, fixed by the ABI. @stack is that of the stack_t, if there is one. */
static const struct signal_layout {
	u16 bp, sp, ip, stack;
} signal_layouts[] = {
	[LBRCS_SIGNAL_RT64]	= { .bp = 128, .sp = 168, .ip = 176, .stack = 24 },
	[LBRCS_SIGNAL_RT32]	= { .bp = 188, .sp = 192, .ip = 220, .stack = 152 },
	[LBRCS_SIGNAL_OLD32]	= { .bp = 32, .sp = 36, .ip = 64 },
};

#define RESTORER_LENGTH	10
#define COST_SAVED_BP	50

/* A register of the code that was last interrupted, by the sample or by a signal; or 0. */
u64 lbrcs_interrupted_reg(struct lbrcs_walk *w, enum lbrcs_reg reg)
{
	/* Where each is in a sigcontext, in words from %rbp. */
	static const s8 places[2][LBRCS_REGS] = {
		{ 3, 2, 4, 1, -1, -2, 0, 5, -10, -9, -8, -7, -6, -5, -4, -3 },
		{ 5, 3, 4, 2, -1, -2, 0, 1 },
	};

	if (!w->at.signal_bp)
		return w->sample->reg(w->sample, reg);
	return lbrcs_walk_word(w, w->at.signal_bp + places[w->word == 4][reg] * (int)w->word);
}

static bool resume_interrupted(struct lbrcs_walk *w, u64 frame, enum lbrcs_marker kind)
{
	const struct signal_layout *layout = &signal_layouts[kind];
	u64 ip = lbrcs_walk_word(w, frame + layout->ip);
	struct position *at = &w->at;

	if (!is_user(ip))
		return false;
	at->signal_bp = frame + layout->bp;
	at->bp = lbrcs_walk_word(w, at->signal_bp);
	lbrcs_walk_move(w, lbrcs_walk_word(w, frame + layout->sp));
	append(w, ip, ip, LBRCS_FROM_SIGNAL);
	at->interrupted = true;
	return true;
}

/*
 * Adds the frame at @frame, after its return address unless that is the last
 * one in the chain already.
 */
bool lbrcs_signal_leave(struct lbrcs_walk *w, u64 frame, enum lbrcs_marker kind)
{
	u64 restorer = lbrcs_walk_word(w, frame);
	struct position *at = &w->at;
	unsigned int n;

	if (!is_user(restorer) || !is_user(lbrcs_walk_word(w, frame + signal_layouts[kind].ip)))
		return false;
	lbrcs_records_ready(w);
	for (n = at->next; n < w->nr_calls; n++) {
		if (!w->calls[n].span && w->calls[n].ret == frame) {
			lbrcs_records_pass(w, n);
			at->next++;
			break;
		}
	}
	if (frame >= at->sp)
		append(w, restorer, restorer, LBRCS_FROM_SIGNAL);
	return resume_interrupted(w, frame, kind);
}

/* Whether a signal frame at @frame would have @bp as the interrupted frame pointer. */
bool lbrcs_signal_saved_bp(struct lbrcs_walk *w, u64 frame, u64 bp)
{
	charge(w, COST_SAVED_BP);
	if (w->word == 8)
		return lbrcs_walk_word(w, frame + signal_layouts[LBRCS_SIGNAL_RT64].bp) == bp;
	return lbrcs_walk_word(w, frame + signal_layouts[LBRCS_SIGNAL_RT32].bp) == bp ||
	       lbrcs_walk_word(w, frame + signal_layouts[LBRCS_SIGNAL_OLD32].bp) == bp;
}

/* Just before and just after a handler runs, there is a signal frame but no marker. */
bool lbrcs_signal_at_edge(struct lbrcs_walk *w)
{
	const struct position *at = &w->at;
	u64 frame = at->sp - w->word;
	struct call call;

	/* The third argument of a 64-bit handler is the context. */
	if (unlikely(at->nr == 1 && w->sample->dx == at->sp + 8) &&
	    lbrcs_code_call_before(w, lbrcs_walk_word(w, at->sp), &call) == SITE_SIGNAL)
		return lbrcs_signal_leave(w, at->sp, call.marker);

	/* The old 32-bit restorer pops one more word. */
	if (w->word == 4 && at->pc - lbrcs_walk_word(w, frame) >= RESTORER_LENGTH)
		frame -= w->word;
	call.ret = lbrcs_walk_word(w, frame);
	return unlikely(at->pc - call.ret < RESTORER_LENGTH) &&
	       lbrcs_code_call_before(w, call.ret, &call) == SITE_SIGNAL &&
	       resume_interrupted(w, frame, call.marker);
}

/* A marker outlives its frame if the handler is left by a jump. */
bool lbrcs_step_by_marker(struct lbrcs_walk *w, unsigned int index)
{
	const struct call *marker = &w->calls[index];
	const u64 frame = marker->ret, sp = w->at.sp;
	const struct signal_layout *layout;
	u64 stack, size;
	struct call call;
	enum site site;

	if (marker->marker == LBRCS_PADDING || frame < sp || frame >= reach(w, 8 * LBRCS_MAX_FRAME))
		return false;
	site = lbrcs_code_call_before(w, lbrcs_walk_word(w, frame), &call);
	if (site != SITE_SIGNAL && site != SITE_UNREADABLE)
		return false;

	layout = &signal_layouts[marker->marker];
	if (layout->stack) {
		stack = lbrcs_walk_word(w, frame + layout->stack);
		size = lbrcs_walk_word(w, frame + layout->stack + 2 * w->word);
		if (frame - stack < size && sp < stack)
			return false;
	}
	return lbrcs_signal_leave(w, frame, marker->marker);
}
