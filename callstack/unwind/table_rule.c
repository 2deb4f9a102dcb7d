// SPDX-License-Identifier: GPL-2.0
/*
 * Nearly all rules of a table are right, but hand-written ones may leave out a push. So a rule
 * is believed only once something else bears it out, or nothing can tell. A wrong one is set
 * aside in this address space alone, since a process can forge the evidence.
 */

#include <linux/kernel.h>

#include "search.h"
#include "table_rule.h"

/* The steps that each reading may take to check a rule. */
#define CHECK_STEPS	(LBRCS_READING_STEPS / 4)

/* What the machine code makes of the caller that the table's rule has given. */
enum opinion { CODE_AGREES, CODE_SILENT, CODE_UNASKED, CODE_OVERRULES };

static enum opinion ask_code(struct lbrcs_query *q, u64 function)
{
	struct lbrcs_sample *sample = q->sample;
	struct lbrcs_reading to_return, from_entry;
	struct lbrcs_frame other;
	struct lbrcs_rule first;

	if (!sample->reads_code)
		return CODE_SILENT;
	if (lbrcs_spare_steps(sample) < 2 * CHECK_STEPS)
		return CODE_UNASKED;
	if (!lbrcs_read_frame(q->reader, q->frame, LBRCS_TO_NEAR_RETURN, 0, CHECK_STEPS,
			      &to_return))
		return CODE_SILENT;
	if (lbrcs_rule_apply(sample, q->frame, &to_return.rule, &other)) {
		if (other.sp == q->caller->sp)
			return CODE_AGREES;
		/* Its caller has called this very function, and the table's has called another. */
		if (q->caller->callee &&
		    lbrcs_site_of(sample, other.pc, &other.callee) == LBRCS_SITE_CALL &&
		    other.callee == function)
			return CODE_OVERRULES;
	}
	if (!lbrcs_read_frame(q->reader, q->frame, LBRCS_FROM_ENTRY, function, CHECK_STEPS,
			      &from_entry) ||
	    !lbrcs_readings_overrule(&q->table.rule, &to_return.rule, &from_entry.rule) ||
	    !sample->table_rule(sample, function, &first, &function) ||
	    !lbrcs_rule_is_entry(&first, lbrcs_word_size(&sample->text)))
		return CODE_SILENT;
	return CODE_OVERRULES;
}

/*
 * Checks a table's rule, from the cheapest witness to the dearest. A call that has once been
 * found to lead to the function is as good as a direct one. The cache keeps the last such
 * return address for each function, under the complement of its entry.
 */
static bool table_holds(struct lbrcs_query *q)
{
	const u64 function = q->pc - q->table.into_function;
	enum opinion opinion = CODE_AGREES;
	enum lbrcs_verdict verdict;
	struct lbrcs_cached call;
	bool disputed = false;

	if (!lbrcs_query_calls(q, function) &&
	    !(lbrcs_query_recall(q, &call, q->sample->own_key, ~function) &&
	      call.into_function == q->caller->pc)) {
		verdict = lbrcs_query_ask_record(q);
		if (verdict != LBRCS_RECORD_AGREES) {
			lbrcs_query_recall_own(q);
			if (q->own.flags & LBRCS_CACHED_OVERRULES)
				return false;
			opinion = ask_code(q, function);
		}
		if (opinion != CODE_AGREES && opinion != CODE_OVERRULES &&
		    verdict == LBRCS_RECORD_DIFFERS && lbrcs_query_trusts_record(q)) {
			const u64 entry = lbrcs_lbr_next_entry(q->lbr);

			/*
			 * A context switch loses the targets of indirect calls. Then this sample
			 * does without the rule, and a later one decides.
			 */
			if (!entry && q->caller->site == LBRCS_SITE_CALL)
				return false;
			disputed = entry == function;
		}
		/*
		 * With no steps to ask the code, a later sample decides. A record against the rule,
		 * or a direct call of another function, leaves it in doubt until then.
		 */
		if (opinion == CODE_UNASKED)
			return !disputed && !q->caller->callee;
		if (opinion == CODE_OVERRULES || disputed) {
			q->lbr->found->contradicted += q->sample->owns_cache;
			lbrcs_query_remember(q, &q->own, LBRCS_CACHED_OVERRULES);
			return false;
		}
		call.into_function = q->caller->pc;
		lbrcs_query_put(q, &call);
	}
	q->table.flags |= LBRCS_CACHED_BELIEVED;
	return true;
}

/* Sets @q->table from the table. Returns false if the sample has too few steps. */
static bool look_up(struct lbrcs_query *q)
{
	struct lbrcs_sample *sample = q->sample;
	struct lbrcs_rule next;
	u64 function;

	if (!sample->table_rule(sample, q->pc, &q->table.rule, &function))
		return false;
	if (function)
		q->table.into_function = q->pc - function;
	/* A fiber returns to the start of a function, whose page may never have been touched. */
	else if (q->frame->site == LBRCS_SITE_UNREADABLE &&
		 sample->table_rule(sample, q->frame->pc, &next, &function) &&
		 function == q->frame->pc)
		q->table.rule.kind = LBRCS_RULE_ROOT;
	return true;
}

/* Context: Any in which the sample's functions may be called. */
bool lbrcs_by_table(struct lbrcs_query *q, const struct lbrcs_region *region)
{
	const u64 offset = q->pc - region->start + region->offset;
	struct lbrcs_cached *table = &q->table;
	bool is_cached, holds = true;
	unsigned int old_flags;

	if (!region->key)
		return false;
	is_cached = lbrcs_query_recall(q, table, region->key, offset);
	if (!is_cached && !look_up(q))
		return false;
	old_flags = table->flags;
	if (table->rule.kind == LBRCS_RULE_ROOT) {
		table->flags |= LBRCS_CACHED_BELIEVED;
		q->source = LBRCS_AT_ROOT;
	} else if (lbrcs_query_try(q, &table->rule)) {
		holds = table->flags & LBRCS_CACHED_BELIEVED || table_holds(q);
	} else if (!lbrcs_query_meets_hole(q)) {
		/* It may be right on some rounds of a loop, and find dead frames on others. */
		q->table_failed = table->rule.kind != LBRCS_RULE_NONE && !q->frame->inexact;
		if (q->table_failed)
			table->flags &= ~LBRCS_CACHED_BELIEVED;
		holds = false;
	}
	if (!is_cached || table->flags != old_flags ||
	    (q->frame->callees && !(old_flags & LBRCS_CACHED_RETURN)))
		lbrcs_query_remember(q, table, 0);
	return holds;
}
