// SPDX-License-Identifier: GPL-2.0
/* Shows the chains that end before their root: by a last frame, and by counts for each file. */

#include <linux/jhash.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/string_helpers.h>
#include <linux/sysfs.h>

#include "cut.h"
#include "event_info.h"

/* The mark where no name can be given. No code is ever in the first page. */
#define UNNAMED_MARK	0xc07
#define SETS		16
#define WAYS		4
/* So many lines fit in a page, whatever the names. */
#define MAX_LINES	28

static bool mark_cut __read_mostly;
module_param(mark_cut, bool, 0644);
MODULE_PARM_DESC(mark_cut, "Give a chain that ends before its root one last, fixed frame (default: N)");

struct cut_file {
	unsigned long count;
	char name[LBRCS_NAME_SIZE];
};

/*
 * The files in which one CPU's chains were cut most often. Its samples write
 * them, and sysfs reads them, without protection: a race spoils one entry.
 */
struct cut_files {
	struct cut_file sets[SETS][WAYS];
};

/* Constant between lbrcs_cut_init() and lbrcs_cut_exit(). */
static struct cut_files __percpu *cut_files;

/* Never called. perf shows its name. */
static noinline void stack_was_cut(void)
{
	asm volatile("nop");
}

/**
 * lbrcs_cut_mark() - add the mark, if it is wanted
 * @chain: if it is full, the mark replaces its last callers
 * @ctx: the callchain that @chain is to end, or NULL
 */
void lbrcs_cut_mark(struct lbrcs_chain *chain, struct perf_callchain_entry_ctx *ctx)
{
	if (!READ_ONCE(mark_cut) || chain->max < 2)
		return;
	/* Only perf's callchains have contexts, and the mark has a name only in the kernel's. */
	if (ctx && ctx->contexts && chain->max > 2 && lbrcs_watchers_know_kernel()) {
		chain->nr = min(chain->nr, chain->max - 2);
		chain->ips[chain->nr++] = PERF_CONTEXT_KERNEL;
		chain->ips[chain->nr++] = (unsigned long)stack_was_cut + 1;
	} else {
		chain->nr = min(chain->nr, chain->max - 1);
		chain->ips[chain->nr++] = UNNAMED_MARK;
	}
}

void lbrcs_cut_count(struct lbrcs_view *view, const struct lbrcs_chain *chain)
{
	static const char unknown[LBRCS_NAME_SIZE] = "[unknown]", anon[LBRCS_NAME_SIZE] = "[anon]";
	const u64 address = chain->ips[chain->nr - 1] - (chain->nr > 1);
	const struct lbrcs_mapping *mapping = lbrcs_lookup_mapping(&view->lookup, address);
	const char *name = mapping ? mapping->name : unknown;
	struct cut_file *set, *file, *rarest;

	if (!mapping && lbrcs_code_at(&view->lookup.sample, address) == LBRCS_CODE_GENERATED)
		name = anon;
	set = this_cpu_ptr(cut_files)->sets[jhash(name, 12, 0) % SETS];
	for (file = set, rarest = set; file < set + WAYS; file++) {
		if (!memcmp(file->name, name, LBRCS_NAME_SIZE)) {
			file->count++;
			return;
		}
		if (file->count < rarest->count)
			rarest = file;
	}
	memcpy(rarest->name, name, LBRCS_NAME_SIZE);
	rarest->count = 1;
}

static int by_name(const void *a, const void *b)
{
	return memcmp(((const struct cut_file *)a)->name, ((const struct cut_file *)b)->name,
		      LBRCS_NAME_SIZE);
}

static int most_first(const void *a, const void *b)
{
	const struct cut_file *first = a, *second = b;

	return (first->count < second->count) - (first->count > second->count);
}

/* Fills the sysfs file cut_files. */
ssize_t lbrcs_cut_files_show(char *page)
{
	char name[4 * LBRCS_NAME_SIZE];
	unsigned int nr = 0, n;
	struct cut_file *files;
	int cpu, length = 0;

	files = kvmalloc_array(num_possible_cpus(), sizeof(*cut_files),
			       GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
	if (!files)
		return -ENOMEM;
	for_each_possible_cpu(cpu) {
		memcpy(files + nr, per_cpu_ptr(cut_files, cpu), sizeof(*cut_files));
		nr += SETS * WAYS;
	}
	sort(files, nr, sizeof(*files), by_name, NULL);
	for (n = 1; n < nr; n++) {
		if (!by_name(&files[n - 1], &files[n])) {
			files[n].count += files[n - 1].count;
			files[n - 1].count = 0;
		}
	}
	sort(files, nr, sizeof(*files), most_first, NULL);
	for (n = 0; n < MAX_LINES && files[n].count; n++) {
		length += sysfs_emit_at(page, length, "%lu %.*s\n", files[n].count,
					string_escape_str(files[n].name, name, sizeof(name),
							  ESCAPE_OCTAL | ESCAPE_NAP | ESCAPE_APPEND,
							  " \\"), name);
	}
	kvfree(files);
	return length;
}

int lbrcs_cut_init(void)
{
	cut_files = alloc_percpu(struct cut_files);
	return cut_files ? 0 : -ENOMEM;
}

void lbrcs_cut_exit(void)
{
	free_percpu(cut_files);
}
