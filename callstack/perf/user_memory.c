// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the current task's memory for a sample.
 *
 * Any word on a stack may point into a device's registers, where a read has an
 * effect, and a search may run off the end of a fiber's stack. So code is read
 * only in a file's listed mappings and where the page tables show executable memory,
 * and a stack only where they show ordinary memory.
 */

#include <linux/mm.h>
#include <linux/sizes.h>
#include <linux/uaccess.h>

#include "user_memory.h"

/* The steps that a read takes if it faults. */
#define STEPS_TO_FAULT	10
/* How far below their base the libraries are taken to lie. */
#define LIBRARIES	SZ_256M
/* Up to this size, a loop over words takes less than the checks of copy_from_user_nmi(). */
#define SHORT_READ	64

/* The flags of the entry that maps @address, or 0. IRQs are off, so no page table is freed. */
static unsigned long page_flags_at(unsigned long address)
{
	pgd_t *pgdp = pgd_offset(current->mm, address), pgd = READ_ONCE(*pgdp);
	p4d_t *p4dp, p4d;
	pud_t *pudp, pud;
	pmd_t pmd;

	if (!pgd_present(pgd))
		return 0;
	p4dp = p4d_offset_lockless(pgdp, pgd, address);
	p4d = READ_ONCE(*p4dp);
	if (!p4d_present(p4d))
		return 0;
	pudp = pud_offset_lockless(p4dp, p4d, address);
	pud = READ_ONCE(*pudp);
	if (!pud_present(pud) || pud_leaf(pud))
		return pud_flags(pud);
	pmd = READ_ONCE(*pmd_offset_lockless(pudp, pud, address));
	if (!pmd_present(pmd) || pmd_leaf(pmd))
		return pmd_flags(pmd);
	return pte_flags(READ_ONCE(*pte_offset_kernel(&pmd, address)));
}

static unsigned long page_flags(struct lbrcs_view *view, u64 address)
{
	unsigned long irqs, flags;

	view->lookup.sample.text.steps--;
	if (address >= TASK_SIZE_MAX)
		return 0;
	local_irq_save(irqs);
	flags = page_flags_at(address);
	local_irq_restore(irqs);
	return flags;
}

/* Whether @flags are those of a write-back page of RAM, and have none of the @forbidden. */
static bool is_ram(unsigned long flags, unsigned long forbidden)
{
	return flags & _PAGE_PRESENT &&
	       !(flags & (_PAGE_PCD | _PAGE_PWT | _PAGE_SPECIAL | forbidden));
}

static bool is_ordinary(struct lbrcs_view *view, u64 address, unsigned long forbidden)
{
	return is_ram(page_flags(view, address), forbidden);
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

static noinline unsigned int copy_bytes(struct lbrcs_view *view, void *to, u64 from,
					unsigned int size)
{
	const unsigned int got = size - copy_from_user_nmi(to, u64_to_user_ptr(from), size);

	view->lookup.sample.may_read |= got;
	/* After a fault it tries again, byte by byte. */
	view->lookup.sample.text.steps -= 1 + (got < size) * 2 * STEPS_TO_FAULT;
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
	view->lookup.sample.text.steps -= STEPS_TO_FAULT;
	return 0;
}

/* Copies what lies in ordinary pages. @size is no more than a page. */
static unsigned int copy_ordinary(struct lbrcs_view *view, void *to, u64 from, unsigned int size,
				  unsigned long forbidden)
{
	const u64 page = from & PAGE_MASK;

	if ((page != view->page || forbidden) && !is_ordinary(view, page, forbidden))
		return 0;
	view->page = page;
	if (offset_in_page(from) + size > PAGE_SIZE &&
	    !is_ordinary(view, page + PAGE_SIZE, forbidden))
		size = PAGE_SIZE - offset_in_page(from);
	return copy(view, to, from, size);
}

unsigned int lbrcs_read_stack(struct lbrcs_sample *sample, void *to, u64 from, unsigned int size)
{
	struct lbrcs_view *view = lbrcs_view_of(sample);

	/* Most reads are of a word near the last. */
	if (likely(size == 8 && from - view->page <= PAGE_SIZE - 8))
		return copy(view, to, from, 8);
	return copy_ordinary(view, to, from, size, 0);
}

unsigned int lbrcs_read_code(struct lbrcs_text *text, void *to, u64 from, unsigned int size)
{
	struct lbrcs_view *view = container_of(text, struct lbrcs_view, lookup.sample.text);
	const struct lbrcs_mapping *mapping = lbrcs_lookup_mapping(&view->lookup, from);
	unsigned int got;

	if (likely(mapping && size <= mapping->end - from)) {
		if ((from & PAGE_MASK) == view->missing)
			return 0;
		got = copy(view, to, from, size);
		if (unlikely(!got))
			view->missing = from & PAGE_MASK;
		return got;
	}
	if (!mapping && unlisted_code(view, from) == LBRCS_CODE_NONE)
		return 0;
	if (is_known_anon_code(view, from) && offset_in_page(from) + size <= PAGE_SIZE)
		return copy(view, to, from, size);
	text->steps--;
	return copy_ordinary(view, to, from, size, _PAGE_NX);
}
