// SPDX-License-Identifier: GPL-2.0
/* Sets of frame rules: a sorted array of pages, each a sorted array of rows. */

#include <linux/atomic.h>
#include <linux/err.h>
#include <linux/moduleparam.h>
#include <linux/rcupdate.h>
#include <linux/refcount.h>
#include <linux/slab.h>

#include "rule_set.h"

static unsigned int max_rules_kb = 32 * 1024;
module_param(max_rules_kb, uint, 0644);
MODULE_PARM_DESC(max_rules_kb, "The most memory for frame rules, in KiB (default: 32768)");

/* What has been allocated and not yet freed. */
static atomic_long_t bytes_used;

/* A &struct lbrcs_rule whose start is an offset into its page. */
struct page_row {
	u16 start;
	u8 base;
	u8 bp_slot;
	u32 cfa_offset;
};

/* Constant but for @users, which counts sets. The first row starts with the page. */
struct page_rules {
	refcount_t users;
	unsigned int nr;
	struct page_row rows[];
};

/* Constant once published, but for @users. Its pages are let go when it is freed. */
struct lbrcs_rules {
	refcount_t users;
	unsigned int nr;
	size_t size;
	struct rcu_head rcu;
	struct set_entry {
		u64 address;
		struct page_rules *page;
	} entries[];
};

static u64 page_of(u64 address)
{
	return round_down(address, LBRCS_PAGE_SIZE);
}

unsigned long lbrcs_rules_bytes(void)
{
	return atomic_long_read(&bytes_used);
}

/* Returns false if that would pass the limit. */
bool lbrcs_rules_charge(unsigned long bytes)
{
	if (atomic_long_add_return(bytes, &bytes_used) <= READ_ONCE(max_rules_kb) * 1024L)
		return true;
	lbrcs_rules_uncharge(bytes);
	return false;
}

void lbrcs_rules_uncharge(unsigned long bytes)
{
	atomic_long_sub(bytes, &bytes_used);
}

/* The limit is on what the allocator hands out, which may be twice what is asked for. */
static void *allocate(size_t size, gfp_t gfp)
{
	void *memory;

	size = kmalloc_size_roundup(size);
	if (!lbrcs_rules_charge(size))
		return ERR_PTR(-ENOSPC);
	memory = gfpflags_allow_blocking(gfp) ? kvmalloc(size, gfp) : kmalloc(size, gfp);
	if (memory)
		return memory;
	lbrcs_rules_uncharge(size);
	return ERR_PTR(-ENOMEM);
}

static void deallocate(void *memory, size_t size)
{
	kvfree(memory);
	lbrcs_rules_uncharge(kmalloc_size_roundup(size));
}

/* The index of the first page that ends after @address. */
static unsigned int first_after(const struct lbrcs_rules *set, u64 address)
{
	unsigned int low = 0, high = set ? set->nr : 0;

	while (low < high) {
		unsigned int middle = (low + high) / 2;

		if (set->entries[middle].address < page_of(address))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct lbrcs_row expand(const struct page_row *from)
{
	struct lbrcs_row row = {
		.offset = from->cfa_offset,
		.kind = LBRCS_ROW_REG,
		.base = from->base == LBRCS_BASE_BP ? LBRCS_BP : LBRCS_SP,
		.index = LBRCS_NO_REG,
		.ret = LBRCS_NO_REG,
	};

	if (from->base == LBRCS_BASE_NONE || from->base == LBRCS_BASE_ROOT)
		row.kind = from->base == LBRCS_BASE_ROOT ? LBRCS_ROW_ROOT : LBRCS_ROW_NONE;
	memset16(row.saved, LBRCS_SAVED_UNKNOWN, LBRCS_SAVED_REGS);
	if (from->bp_slot != LBRCS_BP_UNKNOWN)
		row.saved[0] = from->bp_slot ? LBRCS_SAVED_BELOW_CFA + from->bp_slot :
					       LBRCS_SAVED_UNCHANGED;
	return row;
}

/* Sets @row to the rule for @address. Returns false if its page has none. */
bool lbrcs_rules_find(const struct lbrcs_rules *set, u64 address, struct lbrcs_row *row)
{
	unsigned int index = first_after(set, address), low = 0, high;
	const struct page_rules *page;

	if (!set || index == set->nr || set->entries[index].address != page_of(address))
		return false;
	page = set->entries[index].page;
	for (high = page->nr; high - low > 1;) {
		unsigned int middle = (low + high) / 2;

		if (page->rows[middle].start <= address % LBRCS_PAGE_SIZE)
			low = middle;
		else
			high = middle;
	}
	*row = expand(&page->rows[low]);
	return true;
}

struct lbrcs_rules *lbrcs_rules_get(struct lbrcs_rules *set)
{
	if (set)
		refcount_inc(&set->users);
	return set;
}

static void free_set(struct rcu_head *rcu)
{
	struct lbrcs_rules *set = container_of(rcu, struct lbrcs_rules, rcu);
	unsigned int n;

	for (n = 0; n < set->nr; n++) {
		struct page_rules *page = set->entries[n].page;

		if (refcount_dec_and_test(&page->users))
			deallocate(page, struct_size(page, rows, page->nr));
	}
	deallocate(set, set->size);
}

void lbrcs_rules_put(struct lbrcs_rules *set)
{
	if (set && refcount_dec_and_test(&set->users))
		call_rcu(&set->rcu, free_set);
}

static struct lbrcs_rules *new_set(unsigned int room, gfp_t gfp)
{
	struct lbrcs_rules *set;
	size_t size = struct_size(set, entries, room);

	set = allocate(size, gfp);
	if (IS_ERR(set))
		return set;
	refcount_set(&set->users, 1);
	set->nr = 0;
	set->size = size;
	return set;
}

static void share_pages(struct lbrcs_rules *to, const struct lbrcs_rules *from, unsigned int start,
			unsigned int end)
{
	for (; start < end; start++) {
		refcount_inc(&from->entries[start].page->users);
		to->entries[to->nr++] = from->entries[start];
	}
}

/* A reference to @set less the pages in [@start, @end). Short of memory, it keeps no page. */
struct lbrcs_rules *lbrcs_rules_without(struct lbrcs_rules *set, u64 start, u64 end)
{
	unsigned int first = first_after(set, start), after = first_after(set, end);
	struct lbrcs_rules *rest;

	if (first >= after)
		return lbrcs_rules_get(set);
	rest = new_set(set->nr - (after - first), GFP_NOWAIT | __GFP_NOWARN);
	if (IS_ERR(rest))
		return NULL;
	share_pages(rest, set, 0, first);
	share_pages(rest, set, after, set->nr);
	return rest;
}

static bool is_valid(const struct lbrcs_rule *rule)
{
	if (rule->reserved || rule->start >> 56)
		return false;
	if (rule->base == LBRCS_BASE_NONE || rule->base == LBRCS_BASE_ROOT)
		return !rule->cfa_offset && !rule->bp_slot;
	return (rule->base == LBRCS_BASE_SP || rule->base == LBRCS_BASE_BP) && rule->bp_slot != 1 &&
	       rule->cfa_offset && rule->cfa_offset <= LBRCS_MAX_CFA_OFFSET &&
	       IS_ALIGNED(rule->cfa_offset, 4);
}

/* Returns how many pages @rules describe, or -EINVAL. */
int lbrcs_rules_check(const struct lbrcs_rule *rules, unsigned int nr)
{
	unsigned int n, pages = 0;

	for (n = 0; n < nr; n++) {
		u64 start = rules[n].start;

		if (!is_valid(&rules[n]) || (n && start <= rules[n - 1].start))
			return -EINVAL;
		if (start == page_of(start))
			pages++;
		else if (!n || page_of(start) != page_of(rules[n - 1].start))
			return -EINVAL;
	}
	return pages ?: -EINVAL;
}

/* Adds the first page of @rules, and returns how many rules that took or an error. */
static int add_page(struct lbrcs_rules *set, const struct lbrcs_rule *rules, unsigned int nr)
{
	struct page_rules *page;
	unsigned int rows = 1, n;

	while (rows < nr && rules[rows].start % LBRCS_PAGE_SIZE)
		rows++;
	page = allocate(struct_size(page, rows, rows), GFP_KERNEL);
	if (IS_ERR(page))
		return PTR_ERR(page);

	refcount_set(&page->users, 1);
	page->nr = rows;
	for (n = 0; n < rows; n++)
		page->rows[n] = (struct page_row){
			.start = rules[n].start % LBRCS_PAGE_SIZE,
			.base = rules[n].base,
			.bp_slot = rules[n].bp_slot,
			.cfa_offset = rules[n].cfa_offset,
		};
	set->entries[set->nr++] = (struct set_entry){ rules->start, page };
	return rows;
}

/* A new set: @set with @rules in place of any for the same pages. Or an error pointer. */
struct lbrcs_rules *lbrcs_rules_with(struct lbrcs_rules *set, const struct lbrcs_rule *rules,
				     unsigned int nr)
{
	const unsigned int old_nr = set ? set->nr : 0;
	int pages = lbrcs_rules_check(rules, nr), taken;
	struct lbrcs_rules *new;
	unsigned int next = 0;

	if (pages < 0)
		return ERR_PTR(pages);
	new = new_set(old_nr + pages, GFP_KERNEL);
	if (IS_ERR(new))
		return new;

	for (; nr; rules += taken, nr -= taken) {
		share_pages(new, set, next, first_after(set, rules->start));
		next = first_after(set, rules->start + LBRCS_PAGE_SIZE);
		taken = add_page(new, rules, nr);
		if (taken < 0) {
			free_set(&new->rcu);
			return ERR_PTR(taken);
		}
	}
	share_pages(new, set, next, old_nr);
	return new;
}
