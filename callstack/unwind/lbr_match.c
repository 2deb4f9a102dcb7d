// SPDX-License-Identifier: GPL-2.0
/*
 * The records are the pending calls, newest first. A longjmp(), an exception or a switch
 * of fibers leaves stale ones among them, of calls that will never return. A frame that
 * was entered by a jump has none, and neither has one that was pushed out by depth.
 */

#include <linux/kernel.h>

#include "code/insn.h"
#include "lbr_match.h"
#include "marker.h"

#define SHORTEST_CALL	2
/* The most that a call is taken to have if it is not decoded. More would take in the next. */
#define LONGEST_CALL	7
#define UNREADABLE	1
/* The farthest that a record's return address is looked for above the last one. */
#define LARGEST_FRAME	(128 * 1024)

static bool is_short_call(u64 from, u64 ret)
{
	return ret - from - SHORTEST_CALL <= LONGEST_CALL - SHORTEST_CALL;
}

/* Code may be paged out, not yet mapped in a forked child, under a probe, or rewritten. */
static const struct lbrcs_call *call_of(struct lbrcs_matcher *m, unsigned int n)
{
	const u64 from = m->records->from[n];

	if (!(m->decoded & BIT(n)) &&
	    (!lbrcs_is_user(from) || !lbrcs_call_at(&m->scanner->sample->text, from, &m->calls[n])))
		m->calls[n] = (struct lbrcs_call){ .ret = lbrcs_is_user(from) ? UNREADABLE : 0 };
	m->decoded |= BIT(n);
	return &m->calls[n];
}

static bool is_padding(struct lbrcs_matcher *m, unsigned int n)
{
	return !lbrcs_marked_frame(m->records->from[n]) && !call_of(m, n)->ret;
}

/* The first record from the next one on that names @ret, or the number of records. */
static unsigned int find_record(struct lbrcs_matcher *m, u64 ret)
{
	const struct lbrcs_records *records = m->records;
	unsigned int n;

	for (n = m->next; n < records->nr; n++) {
		if (ret - records->from[n] <= LBRCS_MAX_INSN &&
		    (is_short_call(records->from[n], ret) || call_of(m, n)->ret == ret))
			break;
	}
	m->scanner->sample->text.steps -= (n - m->next + 5) / 10;
	return n;
}

/* Gives up the records before number @n as stale. */
static void pass_to(struct lbrcs_matcher *m, unsigned int n)
{
	for (; m->next < n; m->next++) {
		/* The newest padding may be about to be used. Any other has had its turn. */
		if (m->next || !is_padding(m, 0))
			m->found->stale |= BIT(m->next);
		/* To tell takes decoding, and one stale call is enough. */
		if (!m->found->irregular && !is_padding(m, m->next)) {
			m->found->irregular = true;
			m->verify = true;
		}
	}
}

/* Uses up the last signal's marker, if the chain has been compared as far as its restorer. */
static void pass_marker(struct lbrcs_matcher *m)
{
	unsigned int n = m->next;

	if (!m->signal_frame || m->matched != m->interrupted)
		return;
	while (n < m->records->nr && lbrcs_marked_frame(m->records->from[n]) != m->signal_frame)
		n++;
	if (n < m->records->nr) {
		pass_to(m, n);
		m->next++;
	}
	m->signal_frame = 0;
	/* The restorer follows no call. */
	if (m->chain->sites)
		m->chain->sites[m->matched - 1] = m->chain->ips[m->matched - 1];
}

/* Reads the records, and uses up those of the chain. Returns true if any are left. */
bool lbrcs_lbr_catch_up(struct lbrcs_matcher *m, const struct lbrcs_frame *frame)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	const struct lbrcs_chain *chain = m->chain;
	unsigned int n;

	if (!m->records) {
		m->records = sample->records(sample, &m->verify);
		m->verify |= sample->outdated;
		m->next = 0;
		m->matched = 1;
		m->decoded = 0;
		m->placed = 0;
	}
	for (pass_marker(m); chain->ips + m->matched <= frame->ip; m->matched++, pass_marker(m)) {
		n = sample->text.steps > 0 && m->matched != m->interrupted ?
		    find_record(m, chain->ips[m->matched]) : m->records->nr;
		if (chain->sites)
			chain->sites[m->matched] = n < m->records->nr ? m->records->from[n] :
				chain->ips[m->matched] - (m->matched != m->interrupted);
		if (n < m->records->nr) {
			pass_to(m, n);
			m->next++;
			m->found->nr_confirmed = m->matched + 1;
		}
	}
	return m->next < m->records->nr;
}

/* Whether @frame's record has the return address @ret. Reads that record alone if it can. */
enum lbrcs_verdict lbrcs_lbr_check(struct lbrcs_matcher *m, const struct lbrcs_frame *frame,
				   u64 ret)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	u64 from = 0;

	if (!m->records)
		/* A signal has two places in the chain, and one record. */
		from = sample->record(sample, frame->ip - m->chain->ips - !!m->interrupted);
	else if (lbrcs_lbr_catch_up(m, frame))
		from = m->records->from[m->next];
	if (!from)
		return LBRCS_NO_RECORD;
	return is_short_call(from, ret) ? LBRCS_RECORD_AGREES : LBRCS_RECORD_DIFFERS;
}

/* The function that the next record has called. If its code does not tell, the LBR has a hint. */
u64 lbrcs_lbr_next_entry(struct lbrcs_matcher *m)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	const struct lbrcs_call *call = call_of(m, m->next);

	if (!call->ret)
		return 0;
	return lbrcs_past_stub(sample, call->target ?: sample->target(sample, m->next));
}

/* The first slot in [@sp, @end) that holds the return address of record @n, or 0. */
static u64 find_slot(struct lbrcs_matcher *m, unsigned int n, u64 sp, u64 end)
{
	const u64 from = m->records->from[n], ret = call_of(m, n)->ret;

	if (!ret)
		return lbrcs_marked_frame(from) - sp < end - sp ? lbrcs_marked_frame(from) : 0;
	return ret != UNREADABLE ? lbrcs_scan(m->scanner, sp, end, ret, 1) :
	       lbrcs_scan(m->scanner, sp, end, from + SHORTEST_CALL,
			  LONGEST_CALL - SHORTEST_CALL + 1);
}

/* Finds the return addresses of the records from number @n on, in order, from @sp up. */
static bool place_records(struct lbrcs_matcher *m, unsigned int n, u64 sp)
{
	struct lbrcs_sample *sample = m->scanner->sample;

	m->placed = 0;
	for (; n < m->records->nr; n++) {
		if (is_padding(m, n))
			continue;
		m->slots[n] = find_slot(m, n, sp, lbrcs_scan_limit(sample, sp, LARGEST_FRAME));
		/* If the steps have run out, nothing speaks against the records so far. */
		if (!m->slots[n])
			return m->placed && lbrcs_spare_steps(sample) <= 0;
		m->placed |= BIT(n);
		/* The code that a signal has interrupted may be on another stack. */
		if (!call_of(m, n)->ret)
			break;
		sp = m->slots[n] + lbrcs_word_size(&sample->text);
	}
	return true;
}

/*
 * The slot of the next record's return address, or 0 if the record cannot be trusted.
 * That the address is on the stack proves little, as dead copies lie in uninitialised
 * frames. But a stale record is seldom followed there by all the older ones in order.
 * Once some are known to be stale, the record must have called a function close below
 * the frame's address, and must not repeat the last frame's.
 */
u64 lbrcs_lbr_slot(struct lbrcs_matcher *m, const struct lbrcs_frame *frame)
{
	struct lbrcs_sample *sample = m->scanner->sample;
	u64 slot = 0, end;

	if (!lbrcs_lbr_catch_up(m, frame))
		return 0;
	while (m->next < m->records->nr && is_padding(m, m->next))
		pass_to(m, m->next + 1);
	if (m->next == m->records->nr)
		return 0;
	if (!m->verify) {
		if ((m->placed & BIT(m->next) && m->slots[m->next] >= frame->sp) ||
		    place_records(m, m->next, frame->sp))
			return m->slots[m->next];
		if (lbrcs_spare_steps(sample) <= 0)
			return 0;
		m->verify = true;
		m->found->irregular = true;
		/* The search for the older records may have left no steps to find this again. */
		if (m->placed & BIT(m->next))
			slot = m->slots[m->next];
	}
	if (lbrcs_lookup_pc(frame) - lbrcs_lbr_next_entry(m) >= LBRCS_SMALL_FUNCTION ||
	    call_of(m, m->next)->ret == frame->pc)
		return 0;
	end = lbrcs_scan_limit(sample, frame->sp, LBRCS_NEAR_FRAME);
	if (slot)
		return slot < end ? slot : 0;
	return find_slot(m, m->next, frame->sp, end);
}

/* Whether the records after the next one are on the stack from @sp up. After lbrcs_lbr_slot(). */
bool lbrcs_lbr_fits_above(struct lbrcs_matcher *m, u64 sp)
{
	const bool fits = m->verify || place_records(m, m->next + 1, sp);

	m->placed = 0;
	return fits;
}

/* Whether the record after the next one names @ret, or there is none. After lbrcs_lbr_slot(). */
bool lbrcs_lbr_may_follow(const struct lbrcs_matcher *m, u64 ret)
{
	return m->next + 1 >= m->records->nr || is_short_call(m->records->from[m->next + 1], ret);
}

/* Whether a record that is left names @ret. After lbrcs_lbr_catch_up(). */
bool lbrcs_lbr_names(struct lbrcs_matcher *m, u64 ret)
{
	return find_record(m, ret) < m->records->nr;
}

/*
 * The chain goes on from @frame, a restorer's, to the code that the signal interrupted. One
 * signal is no reason to read the records, so its marker is passed when they are needed.
 */
void lbrcs_lbr_pass_signal(struct lbrcs_matcher *m, const struct lbrcs_frame *frame,
			   u64 signal_frame)
{
	if (m->interrupted)
		lbrcs_lbr_catch_up(m, frame);
	m->signal_frame = signal_frame;
	m->interrupted = frame->ip + 1 - m->chain->ips;
}

/* Completes the findings, and the chain's @sites. */
void lbrcs_lbr_finish(struct lbrcs_matcher *m, const struct lbrcs_frame *frame, bool at_root)
{
	if (!m->records && !m->chain->sites)
		return;
	if (lbrcs_lbr_catch_up(m, frame) && at_root && m->scanner->sample->text.steps > 0)
		pass_to(m, m->records->nr);
	/* A record may seem stale only because its slot is on a page that is out. */
	if (m->scanner->holes && !at_root)
		m->found->stale = 0;
}
