// SPDX-License-Identifier: GPL-2.0
/*
 * Walks from the sampled frame outwards. Only this file moves the position, and it
 * never goes back.
 *
 * The inner loop takes a frame whose rule is cached and believed, if the cache knows
 * its caller too. That is one look-up and one or two reads. For any other frame it
 * stops, the sources find the caller, and it goes on from there.
 */

#include <linux/kernel.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include "frame_pointer.h"
#include "walker.h"

#define READY		(LBRCS_CACHED_RETURN | LBRCS_CACHED_QUICK | LBRCS_CACHED_BELIEVED)
/* The steps that the inner loop may overdraw, to go on in other regions. */
#define LAST_STEPS	16

/* A region. The inner loop looks a return address there up under @key, with @bias added. */
struct place {
	struct lbrcs_region region;
	u64 key, bias;
};

/**
 * struct walk - one sample's walk
 * @frame: the last frame in the chain
 * @sample: the task
 * @last: the last place in the room for the chain
 * @stack_end: the inner loop reads no stack from here on
 * @links: as in &struct lbrcs_chain
 * @direct: as for get_word(). It is 0 after a fault: the sample may be able to read a page
 *	that user access cannot.
 * @here: the one of @places that was used last
 * @other: the other one, as calls often lead back to the code before the last
 * @places: room for them
 */
struct walk {
	struct lbrcs_frame frame;
	struct lbrcs_sample *sample;
	const u64 *last;
	u64 stack_end;
	unsigned int links, direct;
	struct place *here, *other, places[2];
};

/*
 * The inner loop is compiled for each size of word that it reads itself, while user access is
 * open. With a @direct of 0 it reads through the sample. Returns false after a fault.
 */
static __always_inline bool get_word(struct walk *w, u64 *value, u64 address, unsigned int direct)
{
	if (direct == 8)
		unsafe_get_user(*value, (u64 __user *)address, fault);
	else if (direct == 4)
		unsafe_get_user(*value, (u32 __user *)address, fault);
	else
		*value = lbrcs_stack_word(w->sample, address);
	return true;
fault:
	return false;
}

static __always_inline bool holds(const struct place *place, u64 address)
{
	return address - place->region.start < place->region.size;
}

static __always_inline struct place *place_of(struct walk *w, u64 address)
{
	if (!holds(w->here, address)) {
		swap(w->here, w->other);
		if (!holds(w->here, address)) {
			w->sample->region_at(w->sample, address, &w->here->region);
			w->here->key = w->sample->own_key;
			w->here->bias = -1;
		}
	}
	return w->here;
}

/*
 * Sets @w->stack_end, and returns false if there is no stack. Any other stack than the
 * thread's own may end at the next page, and a device's registers begin there.
 */
static __always_inline bool bound_stack(struct walk *w, unsigned int direct)
{
	struct lbrcs_sample *sample = w->sample;
	const u64 sp = w->frame.sp, low = sp - LBRCS_RED_ZONE;

	w->stack_end = lbrcs_stack_top(sample, sp);
	if (unlikely(!w->stack_end)) {
		if (!lbrcs_stack_is_readable(sample, sp) ||
		    (sp % LBRCS_PAGE_SIZE < LBRCS_RED_ZONE &&
		     !lbrcs_stack_is_readable(sample, low)))
			return false;
		w->stack_end = (sp | (LBRCS_PAGE_SIZE - 1)) + 1;
	}
	return likely(!(sp % (direct ?: 4)));
}

/* Moves @w->stack_end on such a stack by one page, if that brings it to @cfa. */
static noinline bool extend_stack(struct walk *w, u64 cfa)
{
	struct lbrcs_sample *sample = w->sample;

	if (cfa - w->stack_end > LBRCS_PAGE_SIZE || lbrcs_stack_top(sample, w->frame.sp) ||
	    sample->text.steps <= -LAST_STEPS || !lbrcs_stack_is_readable(sample, w->stack_end))
		return false;
	w->stack_end += LBRCS_PAGE_SIZE;
	return true;
}

/* Opens user access for all that a quick rule can read. No call may be made until it ends. */
static __always_inline bool stack_access_begin(const struct walk *w, unsigned int direct)
{
	const u64 low = w->frame.sp - LBRCS_RED_ZONE;

	return !direct || user_access_begin(u64_to_user_ptr(low), w->stack_end - low);
}

static __always_inline void stack_access_end(unsigned int direct)
{
	if (direct)
		user_access_end();
}

/* The CFA of a frame whose rule counts from @bp, or one beyond any stack. */
static __always_inline u64 cfa_from_bp(u64 sp, u64 bp, s32 offset, unsigned int word)
{
	if (unlikely(bp - sp >= LBRCS_THREAD_STACK || bp & (word - 1)))
		return ~0ULL;
	/* Not even speculatively may the user's %rbp lead into the kernel. */
	return sp + array_index_nospec(bp - sp, (unsigned long)LBRCS_THREAD_STACK) + offset;
}

/* Whether the code of @entry is as it was. With @direct, while user access is open. */
static __always_inline bool is_current(struct walk *w, const struct lbrcs_cached *entry,
				       unsigned int direct)
{
	u64 at_address, at_witness;

	if (likely(!(entry->flags & LBRCS_CACHED_VOLATILE)))
		return true;
	if (!direct)
		return lbrcs_checksum(w->sample, entry) == entry->checksum;
	unsafe_get_user(at_address, (u64 __user *)entry->address, fault);
	unsafe_get_user(at_witness, (u64 __user *)(entry->address + entry->witness), fault);
	return lbrcs_code_sum(at_address, at_witness) == entry->checksum;
fault:
	w->direct = 0;
	w->sample->text.steps -= LBRCS_STEPS_TO_FAULT;
	return false;
}

/* The entry for @address, if it has all the @flags. The inner loop then uses its key too. */
static __always_inline const struct lbrcs_cached *find_quick(struct walk *w, u64 address,
							     unsigned int flags)
{
	struct place *place = place_of(w, address);
	const struct lbrcs_region *region = &place->region;
	struct lbrcs_sample *sample = w->sample;
	const struct lbrcs_cached *entry;

	if (likely(region->key)) {
		place->key = region->key;
		place->bias = region->offset - region->start - 1;
		entry = lbrcs_cache_find(sample->cache, region->key, address + 1 + place->bias);
		if (likely(entry && !(flags & ~entry->flags)))
			return entry;
	}
	place->key = sample->own_key;
	place->bias = -1;
	sample->text.steps--;
	entry = lbrcs_cache_find(sample->cache, place->key, address);
	return entry && !(flags & ~entry->flags) ? entry : NULL;
}

/*
 * Any entry for a return address in one of the last two regions, if it is under their key.
 * @here is the inner loop's copy of @w->here.
 */
static __always_inline const struct lbrcs_cached *
find_again(struct walk *w, struct lbrcs_rule_cache *cache, const struct place **here, u64 ret)
{
	if (unlikely(!holds(*here, ret - 1))) {
		if (!holds(w->other, ret - 1))
			return NULL;
		swap(w->here, w->other);
		*here = w->here;
	}
	return lbrcs_cache_find(cache, (*here)->key, ret + (*here)->bias);
}

/*
 * The inner loop: takes frames for as long as their rules and their callers' are cached and
 * believed. Returns true at the root.
 */
static __always_inline bool take_quick_frames(struct walk *w, unsigned int direct)
{
	const unsigned int word = direct ?: lbrcs_word_size(&w->sample->text);
	struct lbrcs_rule_cache *const cache = w->sample->cache;
	struct lbrcs_frame *const frame = &w->frame;
	const struct lbrcs_cached *entry = NULL, *next;
	/* Where %rbp is saved, or 0 if @frame has it. It is read only when it is needed. */
	u64 saved_bp = 0, sp = frame->sp, *ip = frame->ip, cfa, ret;
	/* The last stack pointer that has come from %rbp. */
	u64 linked_sp = 0;
	const struct place *here;
	bool goes_on;

	if (bound_stack(w, direct))
		entry = find_quick(w, lbrcs_lookup_pc(frame), LBRCS_CACHED_QUICK);
	if (unlikely(!entry || !stack_access_begin(w, direct)))
		return false;
	if (unlikely(!is_current(w, entry, direct))) {
		stack_access_end(direct);
		return false;
	}
	for (here = w->here; ; entry = next) {
		cfa = sp + entry->size;
		if (unlikely(cfa > w->stack_end)) {
			if (entry->rule.base == LBRCS_BP) {
				if (saved_bp && !get_word(w, &frame->bp, saved_bp, direct))
					goto fault;
				cfa = cfa_from_bp(sp, frame->bp, entry->rule.offset, word);
				linked_sp = cfa;
				w->links += !!(entry->flags & LBRCS_CACHED_LINK);
			} else if (entry->rule.kind == LBRCS_RULE_ROOT) {
				break;
			}
			if (unlikely(cfa > w->stack_end)) {
				stack_access_end(direct);
				goes_on = extend_stack(w, cfa);
				if (!stack_access_begin(w, direct))
					goto closed;
				if (!goes_on)
					break;
			}
		}
		if (unlikely(ip == w->last))
			break;
		if (!get_word(w, &ret, cfa - word, direct))
			goto fault;

		next = find_again(w, cache, &here, ret);
		if (unlikely(!next || (u8)next->flags != READY)) {
			if (next && READY & ~next->flags)
				next = NULL;
			if (!next && w->sample->text.steps > -LAST_STEPS) {
				stack_access_end(direct);
				next = find_quick(w, ret - 1, READY);
				if (!stack_access_begin(w, direct))
					goto closed;
			}
			if (!next || !is_current(w, next, direct))
				break;
			here = w->here;
		}
		if (entry->bp)
			saved_bp = cfa + entry->bp;
		sp = cfa;
		*++ip = ret;
	}
	if (unlikely(entry->rule.kind != LBRCS_RULE_ROOT) && saved_bp &&
	    !get_word(w, &frame->bp, saved_bp, direct))
		goto fault;
	stack_access_end(direct);
	goto closed;
fault:
	stack_access_end(direct);
	w->direct = 0;
	w->sample->text.steps -= LBRCS_STEPS_TO_FAULT;
	if (saved_bp)
		frame->bp = lbrcs_stack_word(w->sample, saved_bp);
closed:
	/* The last link that was counted may not have been taken. */
	if (unlikely(linked_sp > sp))
		w->links -= !!(entry->flags & LBRCS_CACHED_LINK);
	if (likely(ip != frame->ip)) {
		const u64 first_sp = frame->sp;

		frame->callees += ip - frame->ip;
		frame->ip = ip;
		frame->pc = *ip;
		frame->sp = sp;
		frame->site = LBRCS_SITE_CALL;
		frame->linked = linked_sp >= sp;
		if (unlikely(entry->rule.kind != LBRCS_RULE_ROOT))
			lbrcs_pass_links(w->sample, frame, first_sp);
	}
	return entry->rule.kind == LBRCS_RULE_ROOT;
}

static noinline bool take_other_quick_frames(struct walk *w)
{
	if (w->direct)
		return take_quick_frames(w, 4);
	return w->sample->text.steps > 0 && take_quick_frames(w, 0);
}

/* Reads the link at the frame's %rbp, which is below @w->stack_end. */
static bool read_link(struct walk *w, u64 *next, u64 *ret)
{
	const u64 __user *link = u64_to_user_ptr(w->frame.bp);

	if (w->direct == 8 && user_access_begin(link, 2 * sizeof(*link))) {
		unsafe_get_user(*next, &link[0], fault);
		unsafe_get_user(*ret, &link[1], fault);
		user_access_end();
		return true;
fault:
		user_access_end();
		w->direct = 0;
	}
	return lbrcs_link_words(w->sample, w->frame.bp, next, ret);
}

/*
 * Once the steps have run out: follows rising links as the kernel's own walk does, so that the
 * chain is no shorter than that. The last link leads to no other, and may be junk or an outer
 * frame's.
 */
static noinline void take_bare_links(struct walk *w, struct lbrcs_findings *found)
{
	struct lbrcs_sample *sample = w->sample;
	const unsigned int word = lbrcs_word_size(&sample->text);
	struct lbrcs_frame *frame = &w->frame;
	bool rises = bound_stack(w, 0);
	struct lbrcs_frame next = {};

	for (; rises && frame->ip < w->last; found->frames[LBRCS_FROM_FP]++) {
		next.sp = cfa_from_bp(frame->sp, frame->bp, 2 * word, word);
		if ((next.sp > w->stack_end && !extend_stack(w, next.sp)) ||
		    !read_link(w, &next.bp, &next.pc) || !lbrcs_is_user(next.pc))
			break;
		rises = lbrcs_on_same_stack(sample, next.sp, next.bp);
		if (!rises && (lbrcs_site_of(sample, next.pc, &next.callee) == LBRCS_SITE_NONE ||
			       (next.callee && lbrcs_link_seems_outer(sample, frame, &next))))
			break;
		frame->pc = next.pc;
		frame->sp = next.sp;
		frame->bp = next.bp;
		frame->callees++;
		*++frame->ip = next.pc;
	}
}

static enum lbrcs_end reason_for_end(struct walk *w, struct lbrcs_sources *sources,
				     unsigned int source)
{
	struct lbrcs_sample *sample = w->sample;

	if (!lbrcs_stack_is_readable(sample, w->frame.sp))
		return LBRCS_END_UNREADABLE;
	if (source == LBRCS_NO_STEPS)
		return LBRCS_END_BUDGET;
	return lbrcs_lbr_catch_up(&sources->matcher, &w->frame) ? LBRCS_END_STALE :
								  LBRCS_END_EXHAUSTED;
}

/* Moves on by one frame that the sources find. Returns %LBRCS_ENDS, or why it cannot. */
static noinline enum lbrcs_end take_one_frame(struct walk *w, struct lbrcs_sources *sources,
					      struct lbrcs_chain *chain)
{
	struct lbrcs_sample *sample = w->sample;
	struct lbrcs_frame caller;
	unsigned int source;

	if (!chain->found) {
		lbrcs_sources_begin(sources, sample, chain);
		chain->found = &sources->found;
	}
	source = sample->text.steps <= 0 ? LBRCS_NO_STEPS :
		 lbrcs_find_caller(sources, &w->frame,
				   &place_of(w, lbrcs_lookup_pc(&w->frame))->region, &caller);
	if (source == LBRCS_NO_STEPS && w->frame.linked) {
		take_bare_links(w, &sources->found);
		if (!lbrcs_stack_top(sample, w->frame.sp) &&
		    lbrcs_link_ends_fiber(sample, &w->frame))
			return LBRCS_END_ROOT;
		w->frame.linked = false;
		/* The cache may know the rest, or that this is the root. */
		return LBRCS_ENDS;
	}
	if (source == LBRCS_AT_ROOT)
		return LBRCS_END_ROOT;
	if (source >= LBRCS_NO_CALLER)
		return reason_for_end(w, sources, source);
	if (w->frame.ip == w->last)
		return LBRCS_END_DEPTH;

	/* Tools take an address of 0 for the end of the chain, so such a frame is left out. */
	if (unlikely(!lbrcs_is_user(caller.pc))) {
		caller.ip--;
	} else {
		*caller.ip = caller.pc;
		sources->found.frames[caller.site < LBRCS_SITE_SIGRETURN ? source :
									   LBRCS_FROM_SIGNAL]++;
	}
	w->frame = caller;
	return LBRCS_ENDS;
}

/* Whether the frame is in a function like any other, and has its place in the chain. */
static __always_inline bool is_ordinary(const struct lbrcs_frame *frame)
{
	if (!frame->callees)
		return frame->pc == *frame->ip;
	return frame->site == LBRCS_SITE_CALL || frame->site == LBRCS_SITE_UNREADABLE;
}

/**
 * lbrcs_walk() - find the callers of a sample
 * @sample: the task
 * @sources: scratch space, in any state
 * @chain: its @ips, @sites and @max say where the result goes; the rest is set
 *
 * Whatever the input, the work is bounded by the sample's steps and by @chain->max.
 *
 * Context: Any in which @sample's functions may be called, with page faults off.
 */
void lbrcs_walk(struct lbrcs_sample *sample, struct lbrcs_sources *sources,
		struct lbrcs_chain *chain)
{
	const bool quick = sample->cache && !sample->outdated;
	enum lbrcs_end end;
	struct walk w = {};

	w.frame.pc = sample->ip;
	w.frame.sp = sample->sp;
	w.frame.bp = sample->bp;
	w.frame.ip = chain->ips;
	w.sample = sample;
	w.last = chain->ips + chain->max - 1;
	w.direct = sample->may_read ? lbrcs_word_size(&sample->text) : 0;
	w.here = &w.places[0];
	w.other = &w.places[1];
	chain->ips[0] = sample->ip;
	chain->found = NULL;
	do {
		if (likely(quick && is_ordinary(&w.frame) && !w.frame.inexact &&
			   (likely(w.direct == 8) ? take_quick_frames(&w, 8) :
						    take_other_quick_frames(&w))))
			end = LBRCS_END_ROOT;
		else
			end = take_one_frame(&w, sources, chain);
	} while (unlikely(end == LBRCS_ENDS));

	chain->nr = w.frame.ip + 1 - chain->ips;
	chain->links = w.links;
	chain->end = end;
	if (unlikely(chain->sites) && !chain->found) {
		lbrcs_sources_begin(sources, sample, chain);
		chain->found = &sources->found;
	}
	if (chain->found)
		lbrcs_lbr_finish(&sources->matcher, &w.frame, end == LBRCS_END_ROOT);
}
