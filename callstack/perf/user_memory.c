// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the current task's memory for a sample.
 *
 * Any word on a stack may point into a device's registers, where a read has an
 * effect, and a search may run off the end of a fiber's stack. So code is read
 * only in a file's listed mappings and where the page tables show executable memory,
 * and a stack only where they show ordinary memory.
 *
 * NUMA balancing hides pages from user access until the task touches them again, which it
 * seldom does for its outer frames. Those are read through the kernel's direct map.
 */

#include <linux/mm.h>
#include <linux/sizes.h>
#include <linux/uaccess.h>

#include "user_memory.h"

/* How far below their base the libraries are taken to lie. */
#define LIBRARIES	SZ_256M
#define NOT_RAM		(_PAGE_PCD | _PAGE_PWT | _PAGE_SPECIAL)
/* Up to this size, a loop over words takes less than a call of copy_bytes(). */
#define SHORT_READ	64

/* The entry of the page tables that maps an address: its flags or 0, and the physical address. */
struct leaf {
	unsigned long flags;
	phys_addr_t address;
};

static struct leaf leaf_of(unsigned long flags, unsigned long pfn, unsigned long offset)
{
	return (struct leaf){ flags, PFN_PHYS(pfn) + offset };
}

/* IRQs are off, so no page table is freed. */
static __always_inline struct leaf leaf_at(unsigned long address)
{
	pgd_t *pgdp = pgd_offset(current->mm, address), pgd = READ_ONCE(*pgdp);
	p4d_t *p4dp, p4d;
	pud_t *pudp, pud;
	pmd_t pmd;
	pte_t pte;

	if (!pgd_present(pgd))
		return (struct leaf){};
	p4dp = p4d_offset_lockless(pgdp, pgd, address);
	p4d = READ_ONCE(*p4dp);
	if (!p4d_present(p4d))
		return (struct leaf){};
	pudp = pud_offset_lockless(p4dp, p4d, address);
	pud = READ_ONCE(*pudp);
	if (!pud_present(pud) || pud_leaf(pud))
		return leaf_of(pud_flags(pud), pud_pfn(pud), address & ~PUD_MASK);
	pmd = READ_ONCE(*pmd_offset_lockless(pudp, pud, address));
	if (!pmd_present(pmd) || pmd_leaf(pmd))
		return leaf_of(pmd_flags(pmd), pmd_pfn(pmd), address & ~PMD_MASK);
	pte = READ_ONCE(*pte_offset_kernel(&pmd, address));
	return leaf_of(pte_flags(pte), pte_pfn(pte), offset_in_page(address));
}

static unsigned long page_flags(struct lbrcs_view *view, u64 address)
{
	unsigned long irqs, flags;

	view->lookup.sample.text.steps--;
	if (address >= TASK_SIZE_MAX)
		return 0;
	local_irq_save(irqs);
	flags = leaf_at(address).flags;
	local_irq_restore(irqs);
	return flags;
}

/* Whether @flags are those of a write-back page of RAM, and have none of the @forbidden. */
static bool is_ram(unsigned long flags, unsigned long forbidden)
{
	return flags & _PAGE_PRESENT && !(flags & (NOT_RAM | forbidden));
}

/* The same for a page that is in memory, but not for user access. */
static bool is_hidden_ram(unsigned long flags)
{
	return (flags & (_PAGE_PRESENT | _PAGE_PROTNONE | NOT_RAM)) == _PAGE_PROTNONE;
}

static noinline struct leaf hidden_leaf(unsigned long address)
{
	const struct leaf leaf = leaf_at(address);

	return is_hidden_ram(leaf.flags) ? leaf : (struct leaf){};
}

/*
 * Copies from within one hidden page. Nothing keeps it from being freed meanwhile, as no TLB can
 * have it. So the bytes count only if it is still mapped there afterwards.
 */
static unsigned int copy_hidden(struct lbrcs_view *view, void *to, u64 from, unsigned int size)
{
	struct leaf before, after = {};
	unsigned long irqs;

	view->lookup.sample.text.steps -= 2 + size / 128;
	local_irq_save(irqs);
	before = hidden_leaf(from);
	if (before.flags && !copy_from_kernel_nofault(to, __va(before.address), size)) {
		/* The bytes are read before the entry is, again. */
		smp_rmb();
		after = hidden_leaf(from);
	}
	local_irq_restore(irqs);
	if (after.flags && after.address == before.address)
		return size;
	memset(to, 0, size);
	return 0;
}

static bool is_known_anon_code(const struct lbrcs_view *view, u64 address)
{
	return (address & PAGE_MASK) == view->anon_code[0] ||
	       (address & PAGE_MASK) == view->anon_code[1];
}

/* While the mappings are not known: the page is executable, or would be in a file's code. */
static bool may_be_code(struct lbrcs_view *view, u64 address)
{
	const unsigned long flags = page_flags(view, address);
	const struct mm_struct *mm = current->mm;

	if (flags & _PAGE_PRESENT)
		return !(flags & _PAGE_NX);
	return (address >= mm->start_code && address < mm->end_code) ||
	       mm->mmap_base - address < LIBRARIES;
}

/* For an address that is in no listed mapping. Anonymous code is never listed. */
static enum lbrcs_code unlisted_code(struct lbrcs_view *view, u64 address)
{
	const struct lbrcs_space *space = view->lookup.space;
	unsigned long flags;

	if (!view->lookup.maps || !lbrcs_space_is_scanned(space))
		return may_be_code(view, address) ? LBRCS_CODE_UNLISTED : LBRCS_CODE_NONE;
	if (!lbrcs_space_may_be_anon_code(space, address))
		return LBRCS_CODE_NONE;
	if (is_known_anon_code(view, address))
		return LBRCS_CODE_GENERATED;
	flags = page_flags(view, address);
	/* A page that is in swap, or hidden by NUMA balancing, does not show its protection. */
	if (!(flags & _PAGE_PRESENT))
		return flags ? LBRCS_CODE_GENERATED : LBRCS_CODE_NONE;
	if (!is_ram(flags, _PAGE_NX))
		return LBRCS_CODE_NONE;
	view->anon_code[1] = view->anon_code[0];
	view->anon_code[0] = address & PAGE_MASK;
	return LBRCS_CODE_GENERATED;
}

enum lbrcs_code lbrcs_code_at(struct lbrcs_sample *sample, u64 address)
{
	struct lbrcs_view *view = lbrcs_view_of(sample);
	const struct lbrcs_mapping *mapping;

	if (is_known_anon_code(view, address))
		return LBRCS_CODE_GENERATED;
	mapping = lbrcs_lookup_mapping(&view->lookup, address);
	if (!mapping)
		return unlisted_code(view, address);
	return mapping->kind == LBRCS_MAP_GENERATED ? LBRCS_CODE_GENERATED : LBRCS_CODE_FILE;
}

/*
 * Only copy_from_user_nmi() can tell whether the page tables in use are the task's. Once that is
 * known it is avoided: before Linux 6.0 it also checks @to, at a high cost.
 */
static noinline unsigned int copy_bytes(struct lbrcs_view *view, void *to, u64 from,
					unsigned int size)
{
	const void __user *bytes = u64_to_user_ptr(from);
	unsigned int got = 0;

	if (!view->lookup.sample.may_read)
		got = size - copy_from_user_nmi(to, bytes, size);
	else if (access_ok(bytes, size))
		got = size - raw_copy_from_user(to, bytes, size);
	view->lookup.sample.may_read |= got;
	/* After a fault it tries again, byte by byte. */
	view->lookup.sample.text.steps -= 1 + (got < size) * 2 * LBRCS_STEPS_TO_FAULT;
	return got;
}

static __always_inline unsigned int copy(struct lbrcs_view *view, u64 *to, u64 from,
					 unsigned int size)
{
	const u64 __user *words = u64_to_user_ptr(from);
	unsigned int n;

	if (size % 8 || size > SHORT_READ || offset_in_page(from) + size > PAGE_SIZE ||
	    !view->lookup.sample.may_read)
		return copy_bytes(view, to, from, size);
	if (!user_access_begin(words, size))
		return 0;
	for (n = 0; n < size / 8; n++)
		unsafe_get_user(to[n], &words[n], fault);
	user_access_end();
	return size;
fault:
	user_access_end();
	view->lookup.sample.text.steps -= LBRCS_STEPS_TO_FAULT;
	return 0;
}

/* Copies from within one page, if that is ordinary memory, and executable unless it @is_stack. */
static unsigned int copy_in_page(struct lbrcs_view *view, void *to, u64 from, unsigned int size,
				 bool is_stack)
{
	const u64 page = from & PAGE_MASK;
	unsigned long flags;

	if (page == view->hidden)
		return copy_hidden(view, to, from, size);
	if (page != view->page || !is_stack) {
		flags = page_flags(view, page);
		if (unlikely(is_hidden_ram(flags))) {
			view->hidden = page;
			return copy_hidden(view, to, from, size);
		}
		/* No other entry of the page tables is neither empty nor present for long. */
		view->swapped |= is_stack && flags && !(flags & _PAGE_PRESENT);
		if (!is_ram(flags, is_stack ? 0 : _PAGE_NX))
			return 0;
		view->page = page;
	}
	return copy(view, to, from, size);
}

/* The same from up to two pages. */
static unsigned int copy_ordinary(struct lbrcs_view *view, void *to, u64 from, unsigned int size,
				  bool is_stack)
{
	const unsigned int first = min_t(u64, size, PAGE_SIZE - offset_in_page(from));
	const unsigned int got = copy_in_page(view, to, from, first, is_stack);

	if (likely(got == size || got < first))
		return got;
	return got + copy_in_page(view, to + got, from + got, size - got, is_stack);
}

unsigned int lbrcs_read_stack(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size)
{
	struct lbrcs_view *view = lbrcs_view_of(sample);

	/* Most reads are of a word near the last. */
	if (likely(size == 8 && from - view->page <= PAGE_SIZE - 8))
		return copy(view, to, from, 8);
	if (size == 16 && from - view->page <= PAGE_SIZE - 16)
		return copy(view, to, from, 16);
	return copy_ordinary(view, to, from, size, true);
}

unsigned int lbrcs_read_code(struct lbrcs_text *text, void *to, u64 from, unsigned int size)
{
	struct lbrcs_view *view = container_of(text, struct lbrcs_view, lookup.sample.text);
	const struct lbrcs_mapping *mapping = lbrcs_lookup_mapping(&view->lookup, from);
	unsigned int got;

	if (likely(mapping && size <= mapping->end - from)) {
		if ((from & PAGE_MASK) == view->missing)
			return 0;
		got = (from & PAGE_MASK) == view->hidden ? 0 : copy(view, to, from, size);
		if (unlikely(!got))
			got = copy_ordinary(view, to, from, size, false);
		if (unlikely(!got))
			view->missing = from & PAGE_MASK;
		return got;
	}
	if (!mapping && unlisted_code(view, from) == LBRCS_CODE_NONE)
		return 0;
	if (is_known_anon_code(view, from) && offset_in_page(from) + size <= PAGE_SIZE)
		return copy(view, to, from, size);
	text->steps--;
	return copy_ordinary(view, to, from, size, false);
}
