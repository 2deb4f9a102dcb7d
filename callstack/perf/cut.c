// SPDX-License-Identifier: GPL-2.0
/* Shows the chains that end before their root: by a last frame, and by counts of where they end. */

#include <linux/ctype.h>
#include <linux/jhash.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/sysfs.h>

#include "cut.h"

/* No code is ever in the first page. */
#define MARK		0xc07
#define SETS		16
#define WAYS		4
/* So many lines fit in a page, whatever the names. */
#define MAX_LINES	24

static bool mark_cut __read_mostly = true;
module_param(mark_cut, bool, 0644);
MODULE_PARM_DESC(mark_cut, "Give a chain that ends before its root one last, fixed frame (default: Y)");

/* An ELF address in a file, or 0 for all of it. It has no padding, so it is compared as bytes. */
struct place {
	u64 address;
	char name[ALIGN(LBRCS_NAME_SIZE, 8)];
};

struct tally {
	struct place place;
	unsigned long count;
};

/*
 * Where one CPU's chains were cut most often, by file and by address. Its samples write
 * them, and sysfs reads and clears them, without protection: a race spoils one entry.
 */
struct tallies {
	struct tally sets[SETS][WAYS];
};

/* Constant between lbrcs_cut_init() and lbrcs_cut_exit(). */
static struct tallies __percpu *lists[LBRCS_CUT_LISTS];

/* Adds the mark, if it is wanted. It takes no caller's place: a full chain shows by its length. */
void lbrcs_cut_mark(struct lbrcs_chain *chain)
{
	if (READ_ONCE(mark_cut) && chain->nr < chain->max)
		chain->ips[chain->nr++] = MARK;
}

static void count_place(enum lbrcs_cut_list list, const struct place *place)
{
	struct tally *set = this_cpu_ptr(lists[list])->sets[jhash(place, 20, 0) % SETS];
	struct tally *tally, *rarest = set;

	for (tally = set; tally < set + WAYS; tally++) {
		if (!memcmp(&tally->place, place, sizeof(*place))) {
			tally->count++;
			return;
		}
		if (tally->count < rarest->count)
			rarest = tally;
	}
	*rarest = (struct tally){ *place, 1 };
}

void lbrcs_cut_count(struct lbrcs_view *view, const struct lbrcs_chain *chain)
{
	const u64 address = chain->ips[chain->nr - 1] - (chain->nr > 1);
	const struct lbrcs_mapping *mapping = lbrcs_lookup_mapping(&view->lookup, address);
	struct place place = {};

	if (mapping)
		memcpy(place.name, mapping->name, LBRCS_NAME_SIZE);
	else if (lbrcs_code_at(&view->lookup.sample, address) == LBRCS_CODE_GENERATED)
		strscpy(place.name, LBRCS_ANON_NAME, sizeof(place.name));
	else
		strscpy(place.name, "[unknown]", sizeof(place.name));
	count_place(LBRCS_CUT_FILES, &place);

	/* Where a profiler's limit cuts a chain says nothing of the code. */
	if (mapping && mapping->kind != LBRCS_MAP_GENERATED && chain->end != LBRCS_END_DEPTH) {
		place.address = lbrcs_elf_address(mapping, address);
		count_place(LBRCS_CUT_PLACES, &place);
	}
}

static int by_place(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct place));
}

static int most_first(const void *a, const void *b)
{
	const struct tally *first = a, *second = b;

	return (first->count < second->count) - (first->count > second->count);
}

/* Appends to the @length bytes of @page, and returns the new length. */
static int show_line(enum lbrcs_cut_list list, const struct tally *tally, char *page, int length)
{
	const u8 *name = tally->place.name, *end = name + strnlen(name, LBRCS_NAME_SIZE);

	length += sysfs_emit_at(page, length, "%lu ", tally->count);
	/* Before Linux 5.14, string_escape_mem() cannot escape just these. */
	for (; name < end; name++)
		length += isascii(*name) && isgraph(*name) && *name != '\\' ?
			  sysfs_emit_at(page, length, "%c", *name) :
			  sysfs_emit_at(page, length, "\\%03o", *name);
	if (list == LBRCS_CUT_PLACES)
		length += sysfs_emit_at(page, length, "+%#llx", tally->place.address);
	return length + sysfs_emit_at(page, length, "\n");
}

/* Fills the sysfs file of a @list. */
ssize_t lbrcs_cut_show(enum lbrcs_cut_list list, char *page)
{
	unsigned int nr = 0, n;
	int cpu, length = 0;
	struct tally *all;

	all = kvmalloc_array(num_possible_cpus(), sizeof(struct tallies),
			     GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
	if (!all)
		return -ENOMEM;
	for_each_possible_cpu(cpu) {
		memcpy(all + nr, per_cpu_ptr(lists[list], cpu), sizeof(struct tallies));
		nr += SETS * WAYS;
	}
	sort(all, nr, sizeof(*all), by_place, NULL);
	for (n = 1; n < nr; n++) {
		if (!by_place(&all[n - 1], &all[n])) {
			all[n].count += all[n - 1].count;
			all[n - 1].count = 0;
		}
	}
	sort(all, nr, sizeof(*all), most_first, NULL);
	for (n = 0; n < MAX_LINES && all[n].count; n++)
		length = show_line(list, &all[n], page, length);
	kvfree(all);
	return length;
}

void lbrcs_cut_clear(enum lbrcs_cut_list list)
{
	int cpu;

	for_each_possible_cpu(cpu)
		memset(per_cpu_ptr(lists[list], cpu), 0, sizeof(struct tallies));
}

void lbrcs_cut_exit(void)
{
	free_percpu(lists[LBRCS_CUT_FILES]);
	free_percpu(lists[LBRCS_CUT_PLACES]);
}

int lbrcs_cut_init(void)
{
	lists[LBRCS_CUT_FILES] = alloc_percpu(struct tallies);
	lists[LBRCS_CUT_PLACES] = alloc_percpu(struct tallies);
	if (lists[LBRCS_CUT_FILES] && lists[LBRCS_CUT_PLACES])
		return 0;
	lbrcs_cut_exit();
	return -ENOMEM;
}
