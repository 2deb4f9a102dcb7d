// SPDX-License-Identifier: GPL-2.0
/* Turns the rows that libdw decodes from .eh_frame into plain rules. */
#include <dwarf.h>
#include <gelf.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cfi.h"
#include "lbrctl.h"

#define PLT_ENTRY_SIZE	16
#define MAX_GAP_STEP	16

/* The size of a stack slot, and DWARF's register numbers. */
struct cfi_abi {
	unsigned int word, sp, bp, ip;
};

static const struct cfi_abi abi_x86_64 = { .word = 8, .sp = 7, .bp = 6, .ip = 16 };
static const struct cfi_abi abi_i386 = { .word = 4, .sp = 4, .bp = 5, .ip = 8 };

/* A rule, and the first address that it does not hold for. */
struct row {
	struct lbrcs_rule rule;
	Dwarf_Addr end;
};

/* What saved_slot() returns in place of a slot. */
enum { SLOT_SAME = -1, SLOT_UNDEFINED = -2, SLOT_OTHER = -3 };

void cfi_open(struct cfi *cfi, void *image, size_t size)
{
	GElf_Ehdr header;

	elf_version(EV_CURRENT);
	*cfi = (struct cfi){ .elf = elf_memory(image, size) };
	if (!gelf_getehdr(cfi->elf, &header))
		return;
	if (header.e_machine != EM_X86_64 && header.e_machine != EM_386)
		return;
	cfi->abi = header.e_machine == EM_386 ? &abi_i386 : &abi_x86_64;
	cfi->frames = dwarf_getcfi_elf(cfi->elf);
}

/* How many words below the CFA the caller's value of a register lies, or SLOT_*. */
static long saved_slot(const struct cfi_abi *abi, Dwarf_Frame *frame, int regno)
{
	Dwarf_Op memory[3], *ops;
	Dwarf_Word below;
	size_t count;

	if (dwarf_frame_register(frame, regno, memory, &ops, &count))
		return SLOT_OTHER;
	/* libdw's defaults make a frame pointer that no instruction mentions "same". */
	if (!count)
		return ops ? SLOT_UNDEFINED : SLOT_SAME;
	if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa || ops[1].atom != DW_OP_plus_uconst)
		return SLOT_OTHER;
	below = -ops[1].number;
	if (below % abi->word || below / abi->word >= LBRCS_BP_UNKNOWN)
		return SLOT_OTHER;
	return below / abi->word;
}

/*
 * The linker gives all PLT entries one expression: the CFA is a word further
 * once the entry has pushed its index. Returns how far into an entry that
 * happens, or 0 for any other expression.
 */
static unsigned int plt_push_end(const struct cfi_abi *abi, const Dwarf_Op *ops, size_t count)
{
	enum { THRESHOLD = 4 };
	const unsigned int shape[] = {
		DW_OP_breg0 + abi->sp, DW_OP_breg0 + abi->ip, DW_OP_lit15, DW_OP_and,
		[THRESHOLD] = 0, DW_OP_ge, DW_OP_lit0 + __builtin_ctz(abi->word), DW_OP_shl,
		DW_OP_plus,
	};

	if (count != ARRAY_SIZE(shape) || ops[1].number)
		return 0;
	for (size_t i = 0; i < count; i++) {
		if (i != THRESHOLD && ops[i].atom != shape[i])
			return 0;
	}
	if (ops[THRESHOLD].atom < DW_OP_lit0 || ops[THRESHOLD].atom > DW_OP_lit15)
		return 0;
	return ops[THRESHOLD].atom - DW_OP_lit0;
}

static void set_cfa(struct lbrcs_rule *rule, enum lbrcs_base base, Dwarf_Word offset)
{
	if (offset && offset <= LBRCS_MAX_CFA_OFFSET && offset % 4 == 0) {
		rule->base = base;
		rule->cfa_offset = offset;
	}
}

static void describe_cfa(const struct cfi_abi *abi, const Dwarf_Op *ops, size_t count,
			 Dwarf_Addr address, struct row *row)
{
	unsigned int push_end, within = address % PLT_ENTRY_SIZE;
	bool pushed;

	if (count == 1 && ops->atom == DW_OP_bregx) {
		if (ops->number == abi->sp)
			set_cfa(&row->rule, LBRCS_BASE_SP, ops->number2);
		else if (ops->number == abi->bp)
			set_cfa(&row->rule, LBRCS_BASE_BP, ops->number2);
		return;
	}

	push_end = plt_push_end(abi, ops, count);
	if (!push_end)
		return;
	pushed = within >= push_end;
	set_cfa(&row->rule, LBRCS_BASE_SP, ops->number + pushed * abi->word);
	row->end = MIN(row->end, address - within + (pushed ? PLT_ENTRY_SIZE : push_end));
}

static void describe_frame(const struct cfi_abi *abi, Dwarf_Frame *frame, Dwarf_Addr address,
			   struct row *row)
{
	bool trampoline;
	int column = dwarf_frame_info(frame, NULL, &row->end, &trampoline);
	Dwarf_Op *cfa;
	size_t count;
	long slot;

	/* The module reads signal frames by itself. */
	if (trampoline || dwarf_frame_cfa(frame, &cfa, &count) || !count)
		return;

	slot = saved_slot(abi, frame, column);
	if (slot == SLOT_UNDEFINED)
		row->rule.base = LBRCS_BASE_ROOT;
	if (slot != 1)
		return;

	describe_cfa(abi, cfa, count, address, row);
	if (row->rule.base == LBRCS_BASE_NONE)
		return;
	slot = saved_slot(abi, frame, abi->bp);
	if (slot != SLOT_SAME)
		row->rule.bp_slot = slot >= 2 ? slot : LBRCS_BP_UNKNOWN;
}

static bool is_described(const struct cfi *cfi, Dwarf_Addr address)
{
	Dwarf_Frame *frame;

	if (dwarf_cfi_addrframe(cfi->frames, address, &frame))
		return false;
	free(frame);
	return true;
}

/*
 * libdw cannot say where the next function begins, and asking at every byte
 * would cost more than all the rows. Gaps are mostly padding, so ask at each
 * rising alignment, and look back from the first hit.
 */
static Dwarf_Addr end_of_gap(const struct cfi *cfi, Dwarf_Addr address, Dwarf_Addr limit)
{
	Dwarf_Addr next = address;

	do {
		address = next;
		next = MIN(limit, address + (1 << __builtin_ctzl(address | MAX_GAP_STEP)));
	} while (next < limit && !is_described(cfi, next));

	while (next - 1 > address && is_described(cfi, next - 1))
		next--;
	return next;
}

static struct row row_at(const struct cfi *cfi, Dwarf_Addr address, Dwarf_Addr limit)
{
	struct row row = { };
	Dwarf_Frame *frame;

	if (dwarf_cfi_addrframe(cfi->frames, address, &frame)) {
		row.end = end_of_gap(cfi, address, limit);
		return row;
	}
	describe_frame(cfi->abi, frame, address, &row);
	free(frame);
	row.end = MIN(MAX(row.end, address + 1), limit);
	return row;
}

/* Adds @rule unless it says what the last one says. Returns the new count. */
static size_t append(struct lbrcs_rule *rules, size_t count, struct lbrcs_rule rule)
{
	const struct lbrcs_rule *last;

	if (count && rules[count - 1].start == rule.start)
		count--;
	if (count) {
		last = &rules[count - 1];
		if (last->base == rule.base && last->cfa_offset == rule.cfa_offset &&
		    last->bp_slot == rule.bp_slot)
			return count;
	}
	rules[count] = rule;
	return count + 1;
}

size_t cfi_describe_page(const struct cfi *cfi, __u64 offset,
			 struct lbrcs_rule rules[MAX_PAGE_RULES])
{
	size_t count = append(rules, 0, (struct lbrcs_rule){ }), segments;
	__u64 done = 0;

	if (!cfi->frames || elf_getphdrnum(cfi->elf, &segments))
		return count;

	/* Segments with different addresses may share a page of the file. */
	for (size_t i = 0; i < segments; i++) {
		GElf_Phdr segment;
		Dwarf_Addr page;
		__u64 end;

		if (!gelf_getphdr(cfi->elf, i, &segment) || segment.p_type != PT_LOAD ||
		    !(segment.p_flags & PF_X) || segment.p_offset >= offset + LBRCS_PAGE_SIZE ||
		    segment.p_offset + segment.p_filesz <= offset + done)
			continue;
		page = segment.p_vaddr - segment.p_offset + offset;
		if (page + LBRCS_PAGE_SIZE + MAX_GAP_STEP < page)
			continue;

		end = MIN(segment.p_offset + segment.p_filesz - offset, LBRCS_PAGE_SIZE);
		done = MAX(offset + done, segment.p_offset) - offset;
		while (done < end) {
			struct row row = row_at(cfi, page + done, page + end);

			row.rule.start = done;
			count = append(rules, count, row.rule);
			done = row.end - page;
		}
		if (done < LBRCS_PAGE_SIZE)
			count = append(rules, count, (struct lbrcs_rule){ .start = done });
	}
	return count;
}
