// SPDX-License-Identifier: GPL-2.0
/*
 * Finds a frame's caller from the frame pointer.
 *
 * In a program built with frame pointers every link must be kept. In one built
 * without, the register holds junk or the link of some outer frame, which
 * would leave a gap. So a link counts if it is part of a run of links, or if
 * the code shows that it is this very frame's.
 */

#include "walk.h"

/* Links in a row that make a program one with frame pointers. */
#define RUN		2
/* How many links are read to find them. */
#define LOOKAHEAD	6
/* How much of a frame is searched for calls that the link would skip. */
#define GAP_SEARCH	(16 * 1024)
/* A signal frame is no smaller than the FPU registers in it. */
#define SIGNAL_FRAME_MIN	512
/* The cost of reading and weighing a link, and of following one without weighing it. */
#define COST_LINK	250
#define COST_BARE_LINK	100
/* The same, with reading a window in another page first. */
#define COST_FAR_LINK	420
/* Up to this much of a stack, %RESERVE allows for that. */
#define SMALL_STACK_USE	(16 * WINDOW)
/* How many links are followed to find where a fiber's stack ends, and the cost of each. */
#define FIBER_LINKS	128
#define COST_FIBER_LINK	30
/* What far links leave to searches, for the innermost frames. */
#define MIN_SEARCH	12000

static bool read_link(struct lbrcs_walk *w, u64 bp, struct fp_frame *link)
{
	charge(w, COST_LINK);
	link->decoded = false;
	link->call.ret = bp & (w->word - 1) ? 0 : lbrcs_walk_word(w, bp + w->word);
	link->next = link->call.ret ? lbrcs_walk_word(w, bp) : 0;
	link->bp = bp;
	return is_user(link->call.ret);
}

/* The link that the frame pointer leads to, if it is above the frame and holds an address. */
struct fp_frame *lbrcs_link_load(struct lbrcs_walk *w)
{
	if (!bp_is_above(w, w->at.bp))
		return NULL;
	if (w->link.bp != w->at.bp) {
		/* The next links are likely to be in the window too. */
		if (w->at.fp_run && w->at.bp - w->at.sp < WINDOW / 4)
			lbrcs_walk_focus(w, w->at.bp);
		read_link(w, w->at.bp, &w->link);
	}
	return is_user(w->link.call.ret) ? &w->link : NULL;
}

void lbrcs_link_decode(struct lbrcs_walk *w, struct fp_frame *link)
{
	if (!link->decoded)
		link->site = lbrcs_code_call_before(w, link->call.ret, &link->call);
	link->decoded = true;
}

bool lbrcs_link_plausible(struct lbrcs_walk *w, struct fp_frame *link)
{
	lbrcs_link_decode(w, link);
	return may_be_return(w, link->site, link->call.ret);
}

/* The function that the link's call went to, if that keeps a frame pointer; else 0. */
static u64 owner_of(struct lbrcs_walk *w, const struct fp_frame *link)
{
	u64 entry = callee_of(w, &link->call);

	return entry && lbrcs_code_link_prologue(w, entry) ? entry : 0;
}

/* Whether enough links further out are each those of the function that the last returns to. */
static bool in_run(struct lbrcs_walk *w, const struct fp_frame *link)
{
	unsigned int n, run = min_t(unsigned int, w->at.fp_run, RUN - 1);
	struct fp_frame inner = *link, outer;

	for (n = 0; n < LOOKAHEAD && inner.next != inner.bp; n++, inner = outer) {
		if (!read_link(w, inner.next, &outer) || !lbrcs_link_plausible(w, &outer))
			return false;
		if (outer.site == SITE_EXIT)
			return run || !outer.next;
		/* Where the code is not mapped there is only the order to go by. */
		if (outer.site == SITE_UNREADABLE ? outer.bp > inner.bp :
						    may_hold(owner_of(w, &outer), inner.call.ret))
			run++;
		if (run == RUN)
			return true;
	}
	return false;
}

static u64 gap_end(const struct lbrcs_walk *w, const struct fp_frame *link)
{
	return min(link->bp, w->at.sp + GAP_SEARCH);
}

/* The frame is in the function that made the link, and not in one that this has called. */
static bool is_own(struct lbrcs_walk *w, const struct fp_frame *link)
{
	u64 pc = inside(w), entry = owner_of(w, link);

	return may_hold(entry, pc) &&
	       !lbrcs_gap_has_return(w, gap_end(w, link), entry, pc - entry) && may_search(w);
}

static bool skips_nothing(struct lbrcs_walk *w, const struct fp_frame *link)
{
	return link->bp - w->at.sp <= GAP_SEARCH &&
	       !lbrcs_gap_has_return(w, link->bp, LBRCS_PAGE_SIZE, 1ULL << 56) && may_search(w);
}

/* The last frame may have been found by a dead copy, and this link be its own or its callee's. */
static bool may_repeat(struct lbrcs_walk *w, const struct fp_frame *link)
{
	const struct position *at = &w->at;
	u64 bp = link->bp;
	unsigned int n;

	if (at->exact)
		return false;
	for (n = 0; n < LOOKAHEAD && bp_is_above(w, bp); n++) {
		if (lbrcs_walk_word(w, bp + w->word) == at->pc)
			return true;
		bp = lbrcs_walk_word(w, bp);
	}
	return false;
}

/* Whether the link, which lies above the frame, is the next that the program has made. */
bool lbrcs_link_sound(struct lbrcs_walk *w, struct fp_frame *link)
{
	if (may_repeat(w, link) || !lbrcs_link_plausible(w, link))
		return false;
	if (link->site == SITE_EXIT)
		return w->at.fp_run || !link->next || skips_nothing(w, link);
	return w->at.fp_run >= RUN || is_own(w, link) || in_run(w, link);
}

bool lbrcs_link_follow(struct lbrcs_walk *w, const struct fp_frame *link)
{
	struct position *at = &w->at;
	u64 sp = link->bp + 2 * w->word;

	if (link->site == SITE_SIGNAL)
		return lbrcs_signal_leave(w, link->bp + w->word, link->call.marker);
	if (!bp_is_above(w, link->bp))
		lbrcs_walk_move(w, sp);
	at->sp = sp;
	at->bp = link->next;
	at->exact = true;
	at->fp_run++;
	at->root = link->site == SITE_EXIT;
	lbrcs_walk_return(w, link->call.ret, LBRCS_FROM_FP);
	return true;
}

/*
 * At the start of a function, at its end, and all through a leaf that needs no
 * frame, the frame pointer is the caller's, and its link would skip that caller.
 */
bool lbrcs_step_without_frame(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	struct call call;
	enum site site;
	int offset;
	u64 slot;

	if (!at->interrupted)
		return false;
	offset = lbrcs_code_return_offset(w, at->pc);
	slot = at->sp + max(offset, 0);
	site = lbrcs_code_call_before(w, lbrcs_walk_word(w, slot), &call);
	if (offset < 0 && (!call.entry || !lbrcs_code_is_frameless(w, callee_of(w, &call), at->pc)))
		return false;
	if (site == SITE_SIGNAL)
		return lbrcs_signal_leave(w, slot, call.marker);
	/* An interpreter pushes a return address by hand. Between files, such a RET is a jump. */
	if (site != SITE_CALL && !is_generated(w, call.ret - 1) &&
	    !(is_generated(w, at->pc) && is_executable(w, call.ret - 1)))
		return false;
	at->sp = slot + w->word;
	lbrcs_walk_return(w, call.ret, LBRCS_FROM_FP);
	return true;
}

bool lbrcs_step_by_link(struct lbrcs_walk *w)
{
	struct fp_frame *link = lbrcs_link_load(w), far;
	struct position *at = &w->at;

	if (lbrcs_step_without_frame(w))
		return true;
	if (link && lbrcs_link_sound(w, link))
		return lbrcs_link_follow(w, link);

	/* A runtime that changes stacks may link one to the other. */
	if (!bp_is_above(w, at->bp) && (at->fp_run || at->interrupted) &&
	    at->bp + 2 * w->word != at->sp && read_link(w, at->bp, &far) &&
	    lbrcs_link_plausible(w, &far) && (far.site == SITE_EXIT || in_run(w, &far)))
		return lbrcs_link_follow(w, &far);
	return false;
}

/* Goes by the mappings alone, or by the address where they are not known. */
static bool returns_into_code(struct lbrcs_walk *w, u64 ret)
{
	return is_user(ret) && may_be_return(w, SITE_UNREADABLE, ret);
}

/* Reads the link at @bp, if that is no lower than @floor and returns into code. */
static bool read_rising(struct lbrcs_walk *w, u64 bp, u64 floor, struct fp_frame *link)
{
	return bp >= floor && read_link(w, bp, link) && returns_into_code(w, link->call.ret);
}

/* Whether a function in a file has made the link, and has a call pending below it. */
static bool has_called_out(struct lbrcs_walk *w, struct fp_frame *link)
{
	u64 entry;

	lbrcs_link_decode(w, link);
	entry = owner_of(w, link);
	return entry && !is_generated(w, entry) &&
	       lbrcs_gap_has_return(w, gap_end(w, link), entry, SMALL_FUNCTION);
}

/*
 * Between two frames in files' code, a lone link that the code does not vouch for
 * is an outer function's or a dead one: the program keeps no frame pointers. So is
 * the first of a pair, if a return address lies below it.
 */
static bool is_outer_link(struct lbrcs_walk *w, struct fp_frame *link)
{
	struct fp_frame outer = *link;
	unsigned int n = 0;

	if (w->at.fp_run || is_generated(w, link->call.ret - 1) ||
	    (is_generated(w, inside(w)) && !has_called_out(w, link)))
		return false;
	while (n < RUN && read_rising(w, outer.next, outer.bp + 2 * w->word, &outer))
		n++;
	return !n || (n < RUN && !skips_nothing(w, link));
}

/*
 * The last resort, which makes a chain no shorter than the kernel's own walk
 * would. No call need precede the return address, as interpreters push theirs
 * by hand.
 */
bool lbrcs_step_by_any_link(struct lbrcs_walk *w)
{
	struct fp_frame link;

	if (!bp_is_above(w, w->at.bp) || !read_rising(w, w->at.bp, w->at.sp, &link) ||
	    may_repeat(w, &link) || is_outer_link(w, &link))
		return false;
	lbrcs_link_decode(w, &link);
	return lbrcs_link_follow(w, &link);
}

/*
 * The top of a fiber's stack, if the links lead to its first frame; else ~0. Above it
 * lie other fibers, which may be waiting at the very calls that stale records name.
 */
u64 lbrcs_links_fiber_end(struct lbrcs_walk *w)
{
	u64 bp = w->at.bp, next;
	struct call call;
	unsigned int n;

	for (n = 0; n < FIBER_LINKS && lbrcs_walk_focus(w, bp); n++, bp = next) {
		charge(w, COST_FIBER_LINK);
		next = window_word(w, bp);
		if (next <= bp || next - w->at.sp > SMALL_STACK_USE || next & (w->word - 1))
			break;
	}
	if (lbrcs_code_call_before(w, lbrcs_walk_word(w, bp + w->word), &call) != SITE_EXIT)
		return ~0ULL;
	return bp + 2 * w->word;
}

/* How much more than %RESERVE it may take to follow the links of a large stack, if it has any. */
int lbrcs_far_links_cost(struct lbrcs_walk *w)
{
	const struct position *at = &w->at;
	u64 bp = at->bp, next, far_links;
	unsigned int n;

	if (likely(!at->stack_end || at->stack_end - at->sp <= SMALL_STACK_USE))
		return 0;
	for (n = 0; n < LOOKAHEAD; n++, bp = next) {
		next = bp_is_above(w, bp) ? lbrcs_walk_word(w, bp) : 0;
		if (next <= bp)
			return 0;
	}
	far_links = min_t(u64, (at->stack_end - at->bp) / WINDOW, w->chain->max);
	return min_t(int, far_links * COST_FAR_LINK,
		     max(w->sample->budget - RESERVE - MIN_SEARCH, 0));
}

static __always_inline bool take_bare_link(struct lbrcs_walk *w)
{
	struct position *at = &w->at;
	const u64 bp = at->bp, slot = bp + w->word;
	const int rest = (w->chain->max - at->nr) * COST_BARE_LINK + w->far_links;
	u64 next, ret;
	bool trusted;

	if (!bp_is_above(w, bp) || !(in_window(w, bp) || lbrcs_walk_focus(w, bp)))
		return false;
	charge(w, COST_BARE_LINK);
	next = window_word(w, bp);
	ret = likely(in_window(w, slot)) ? window_word(w, slot) : lbrcs_walk_word(w, slot);
	/* A handler's link would skip the interrupted function. */
	if (next - slot >= SIGNAL_FRAME_MIN && lbrcs_signal_saved_bp(w, slot, next))
		return false;
	/* If look-ups would cut the chain short, a link that leads to another goes without. */
	trusted = w->sample->budget <= rest + RESERVE / 4 && next > slot && bp_is_above(w, next);
	if (trusted ? !is_user(ret) : !returns_into_code(w, ret))
		return false;
	at->sp = slot + w->word;
	at->bp = next;
	append(w, ret, ret - 1, LBRCS_FROM_FP);
	return true;
}

/* Once searches are too dear: follows links as lbrcs_step_by_any_link() does, at less cost. */
bool lbrcs_take_bare_links(struct lbrcs_walk *w)
{
	struct position *at = &w->at;

	if (lbrcs_step_without_frame(w))
		return true;
	/* Without a run of links, one that passes over a record is likely to pass over a frame. */
	if (!at->fp_run && !w->far_links && !w->careful && at->next < w->nr_calls &&
	    bp_is_above(w, at->bp) &&
	    !next_record_is_short_call(w, lbrcs_walk_word(w, at->bp + w->word)))
		return false;
	if (!lbrcs_step_by_any_link(w))
		return false;
	if (at->root || at->interrupted)
		return true;
	while (at->nr < w->chain->max && w->sample->budget > 0 && take_bare_link(w))
		;
	return true;
}
