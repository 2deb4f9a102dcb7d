// SPDX-License-Identifier: GPL-2.0
/*
 * Weighs a record whose return address is on the stack. That proves little:
 * the copy may be a dead one, or another fiber's, or lie beyond a frame that
 * has no record. A record is the current frame's if its call leads to the
 * function that the frame is in. Functions do not overlap, so of all known
 * entry points, only the closest one below an address can be that function's.
 */

#include "walk.h"

/* How much of the stack is searched for entry points. */
#define SURVEY		(32 * 1024)
/* An entry point this close below an address is very likely that of its function. */
#define TINY_FUNCTION	512
#define STUB		16
/* The cost of comparing one known entry point, of weighing it, and of weighing a record. */
#define COST_COMPARE	5
#define COST_ENTRY	10
#define COST_VOUCH	120

/* Where the code of the binary at @pc may start. Sets *@span to how far it may go. */
static u64 binary_at(const struct lbrcs_walk *w, u64 pc, u64 *span)
{
	const u64 *code = w->sample->code;
	const u64 low = pc > SAME_BINARY + LBRCS_PAGE_SIZE ? pc - SAME_BINARY : LBRCS_PAGE_SIZE;
	/* The program's own bounds are known, which spares a look at each pointer to its data. */
	const bool own = pc >= code[0] && pc < code[1];

	*span = own ? code[1] - code[0] + 1 : pc + SAME_BINARY - low;
	return own ? code[0] : low;
}

/* Finds the next return address that a direct call from the binary at @pc could have left. */
static bool next_local_return(struct lbrcs_walk *w, u64 *slot, u64 end, u64 pc, struct call *call)
{
	u64 span, low = binary_at(w, pc, &span);

	return lbrcs_next_return(w, slot, end, low, span, call);
}

/* The closest entry point below the current frame's address that a call below @end names. */
static u64 closest_in_gap(struct lbrcs_walk *w, u64 end, const struct call *except)
{
	u64 slot = w->at.sp, pc = inside(w), closest = 0;
	struct call call;

	while (next_local_return(w, &slot, end, pc, &call)) {
		if (may_hold(call.entry, pc) && !returns_to(except, call.ret))
			closest = max(closest, call.entry);
	}
	return closest;
}

/* Whether a fiber's start, or a call that may lead here, from @origin's binary is below @end. */
static bool gap_has_caller(struct lbrcs_walk *w, u64 end, u64 origin, u64 floor)
{
	u64 span, low = binary_at(w, origin, &span), slot = w->at.sp, entry;
	struct call call;
	enum site site;

	for (; (slot = lbrcs_walk_find(w, slot, end, low, span)); slot += w->word) {
		site = lbrcs_code_call_before(w, lbrcs_walk_word(w, slot), &call);
		if (site == SITE_EXIT)
			return true;
		if (site != SITE_CALL)
			continue;
		entry = callee_of(w, &call);
		if (!entry || lbrcs_entry_leads_here(w, entry, floor))
			return true;
	}
	return false;
}

/*
 * Whether the start of a fiber's stack lies between the current frame and @end.
 * No fiber may have ended yet, and the code that it returns to not be mapped:
 * *@unsure is raised to the last slot that could be such a start. What lies below
 * it already is left to gap_has_caller().
 */
static bool passes_exit(struct lbrcs_walk *w, u64 end, u64 low, u64 span, u64 *unsure)
{
	struct call call = {};
	enum site site = SITE_NONE;
	u64 slot = max(w->at.sp, *unsure);

	/* A stack starts as the ABI aligns a call. A dead recursion leaves one word many times. */
	for (; (slot = lbrcs_walk_search(w, slot, 0, end, low, span)); slot += w->word) {
		const u64 word = lbrcs_walk_word(w, slot);

		if (word != call.ret)
			site = lbrcs_code_call_before(w, word, &call);
		if (site == SITE_EXIT)
			return true;
		if (site == SITE_UNREADABLE && !((slot + w->word) % 16)) {
			if (!w->at.stack_end)
				return true;
			*unsure = slot;
		}
	}
	return false;
}

/* Whether @slot may be another fiber's. The current frame's function starts at @floor or later. */
static bool on_other_stack(struct lbrcs_walk *w, u64 slot, u64 floor)
{
	const struct lbrcs_sample *sample = w->sample;
	u64 unsure = 0;

	if (passes_exit(w, slot, sample->libraries - LIBRARIES, LIBRARIES, &unsure) ||
	    passes_exit(w, slot, sample->code[0], sample->code[1] - sample->code[0], &unsure))
		return true;
	/*
	 * A thread's own stack seldom holds fibers, and often pointers to pages that
	 * are not mapped. In a fiber, the frame's true caller would lie below the start.
	 */
	return gap_has_caller(w, unsure, inside(w), floor) ||
	       (!is_near(inside(w), sample->code[0], SAME_BINARY) &&
		gap_has_caller(w, unsure, sample->code[0], floor)) || !may_search(w);
}

/* Where the call of record @index went. If its code does not tell, the LBR has a hint. */
static u64 target_of(struct lbrcs_walk *w, unsigned int index)
{
	return w->calls[index].entry ?: w->sample->target(w->sample, index);
}

/* The same, past a PLT stub. */
u64 lbrcs_record_entry(struct lbrcs_walk *w, unsigned int index)
{
	u64 entry = target_of(w, index);

	return is_user(entry) ? lbrcs_code_through_stub(w, entry) : 0;
}

static bool is_new_entry(struct lbrcs_walk *w, u64 entry)
{
	int n = 0;

	while (n < w->nr_entries && w->entries[n] != entry)
		n++;
	charge(w, n * COST_COMPARE);
	return entry && n == w->nr_entries;
}

/* Adds where a call of @target ends up. Only a new one is worth reading as a stub. */
static void add_entry(struct lbrcs_walk *w, u64 target)
{
	u64 entry;

	if (!is_user(target) || w->nr_entries == MAX_ENTRIES || !is_new_entry(w, target))
		return;
	entry = lbrcs_code_through_stub(w, target);
	if (entry == target || is_new_entry(w, entry))
		w->entries[w->nr_entries++] = entry;
}

/* Stale records and dead return addresses name entry points as truly as live ones do. */
static void survey(struct lbrcs_walk *w)
{
	u64 slot = w->at.sp, end = reach(w, SURVEY);
	const bool holes = w->holes;
	const int withheld = withhold(w, (w->sample->budget - w->reserve) / 6);
	struct call call;
	unsigned int n;

	w->nr_entries = 0;
	for (n = w->first_decoded; n < w->nr_calls; n++) {
		if (w->calls[n].span &&
		    (n == w->first_decoded || w->calls[n].ret != w->calls[n - 1].ret))
			add_entry(w, target_of(w, n));
	}
	/* The program's own code comes second if the sample is in a library. */
	while (w->nr_entries < MAX_ENTRIES && next_local_return(w, &slot, end, inside(w), &call))
		add_entry(w, call.entry);
	slot = w->at.sp;
	while (!is_near(inside(w), w->sample->code[0], SAME_BINARY) &&
	       w->nr_entries < MAX_ENTRIES &&
	       next_local_return(w, &slot, end, w->sample->code[0], &call))
		add_entry(w, call.entry);
	w->sample->budget += withheld;
	w->holes = holes;
}

/* The closest known entry point below the current frame's address, or 0. */
u64 lbrcs_closest_entry(struct lbrcs_walk *w)
{
	u64 pc = inside(w), closest = 0;
	int n;

	if (w->nr_entries < 0)
		survey(w);
	charge(w, w->nr_entries * COST_ENTRY);
	for (n = 0; n < w->nr_entries; n++) {
		if (may_hold(w->entries[n], pc))
			closest = max(closest, w->entries[n]);
	}
	return closest;
}

/* The function at @entry ends no later than this. */
static u64 next_entry(struct lbrcs_walk *w, u64 entry)
{
	u64 next = entry + LARGE_FUNCTION;
	int n;

	for (n = 0; n < w->nr_entries; n++) {
		charge(w, COST_ENTRY);
		if (w->entries[n] > entry)
			next = min(next, w->entries[n]);
	}
	return next;
}

/*
 * If a call of @entry leads to the current frame's function, which starts at
 * @floor or later: where that is entered. Else 0.
 */
u64 lbrcs_entry_leads_here(struct lbrcs_walk *w, u64 entry, u64 floor)
{
	u64 pc = inside(w);

	if (may_hold(entry, pc) && entry >= floor)
		return entry;
	floor = max(floor, pc - min_t(u64, pc, LARGE_FUNCTION / 4));
	return entry ? lbrcs_code_jumps_to(w, entry, next_entry(w, entry), floor, pc) : 0;
}

/* The same for the call of record @index. */
u64 lbrcs_record_vouched(struct lbrcs_walk *w, unsigned int index, u64 floor)
{
	u64 pc = inside(w), entry = w->calls[index].entry;

	charge(w, COST_VOUCH);
	if (pc - entry < STUB && entry >= floor)
		return entry;
	entry = lbrcs_record_entry(w, index);
	/* Searching the code is dear, so it is done for the likeliest record alone. */
	if (index == w->at.next)
		return lbrcs_entry_leads_here(w, entry, floor);
	return may_hold(entry, pc) && entry >= floor ? entry : 0;
}

/* Whether the call that returns to @ret is known to lead elsewhere than to @function. */
bool lbrcs_calls_elsewhere(struct lbrcs_walk *w, u64 ret, u64 function)
{
	struct call call;
	u64 callee;

	lbrcs_code_call_before(w, ret, &call);
	callee = callee_of(w, &call);
	return callee && !lbrcs_entry_leads_here(w, callee, function);
}

/**
 * lbrcs_record_trusted() - whether a record is the current frame's
 * @w: the walk
 * @index: a record
 * @slot: where its return address is
 *
 * Return: true if the record is the current frame's.
 */
bool lbrcs_record_trusted(struct lbrcs_walk *w, unsigned int index, u64 slot)
{
	const struct call *call = &w->calls[index];
	u64 pc = inside(w), floor = lbrcs_closest_entry(w);
	bool near = slot - w->at.sp <= NEAR_FRAME;

	/* Another fiber may be in the same function. */
	if (lbrcs_record_vouched(w, index, floor))
		return near || !on_other_stack(w, slot, floor);
	/* Call target unknown: accept the slot if no closer call fits. */
	if (!near || callee_of(w, call) || pc - closest_in_gap(w, slot, call) < SMALL_FUNCTION)
		return false;
	return (pc - floor >= TINY_FUNCTION ||
		(index == w->at.next && lbrcs_first_missing(w) == w->nr_calls)) && may_search(w);
}
