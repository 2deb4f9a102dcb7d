// SPDX-License-Identifier: GPL-2.0
/* Turns the counters into shares: how many stacks were complete, and why the rest were cut. */
#include <stdlib.h>
#include <string.h>

#include "format.h"
#include "lbrctl.h"
#include "quality.h"

#define MAX_LISTED	5

#define ADD_TABLES	"Build it with unwind tables or frame pointers, or have its JIT keep them."
#define USE_TABLES	"Unwind tables would complete these."

static const struct {
	const char *counter, *key, *words;
} frame_sources[] = {
	{ "frames_rules", "tables", "unwind tables or code" },
	{ "frames_lbr", "lbr", "the LBR" },
	{ "frames_fp", "frame_pointers", "frame pointers alone" },
	{ "frames_signal", "signal_frames", "signal frames" },
};

/* Which modes of the module a cause applies to. */
enum {
	WITH_TABLES = 1, CODE_ALONE = 2, WITHOUT_RULES = 4,
	WITH_RULES = WITH_TABLES | CODE_ALONE, ALWAYS = WITH_RULES | WITHOUT_RULES
};

static const struct cause {
	const char *counter;
	unsigned int modes;
	const char *words, *advice;
} causes[] = {
	{ "end_depth", ALWAYS, "were deeper than the profiler's limit on frames",
	  "Raise kernel.perf_event_max_stack, and the profiler's own limit if it has one." },
	{ "end_exhausted", WITH_TABLES, "ended in code that has no usable unwind table",
	  ADD_TABLES },
	{ "end_exhausted", CODE_ALONE, "ended in code that could not be followed", USE_TABLES },
	{ "end_exhausted", WITHOUT_RULES,
	  "were deeper than the LBR, or began before the profile did", USE_TABLES },
	{ "end_stale", WITH_TABLES,
	  "ended in code that has no usable unwind table, where the LBR did not match the stack",
	  ADD_TABLES },
	{ "end_stale", CODE_ALONE,
	  "ended in code that could not be followed, where the LBR did not match the stack",
	  USE_TABLES },
	{ "end_stale", WITHOUT_RULES,
	  "ended where the LBR did not match the stack, as after longjmp or an exception",
	  USE_TABLES },
	{ "end_unreadable", ALWAYS, "ended where the stack pointer led to no memory",
	  "The program changes stacks there in a way that it does not describe." },
	{ "end_swapped", ALWAYS, "ended at a page of the stack that was in swap",
	  "Give the program more memory, or keep it out of swap." },
	{ "end_loading", ALWAYS, "ended in a file that was still being read",
	  "That passes. It is quick if the file is in the page cache." },
	{ "end_budget", WITH_RULES, "needed more work than one sample may take",
	  "A few are normal at first. If it lasts, the code there has no usable unwind table." },
	{ "end_budget", WITHOUT_RULES, "had frames too large to search", USE_TABLES },
	{ "fallback_overload", ALWAYS,
	  "were left to the kernel, as stacks were taking too much of the CPU's time",
	  "Sample less often, or with fewer events." },
	/* With rules these two stacks are built all the same, and count under their end. */
	{ "fallback_held", WITHOUT_RULES, "were left to the kernel, as another user held the LBR",
	  USE_TABLES },
	{ "fallback_unarmed", WITHOUT_RULES,
	  "were left to the kernel, as their task's calls were not being recorded", USE_TABLES },
};

struct cut {
	const struct cause *cause;
	unsigned long long stacks;
};

struct quality {
	unsigned long long stacks, complete, frames;
	/* The lists have the largest first, and no zeros. */
	struct cut cuts[ARRAY_SIZE(causes)];
	size_t nr_cuts;
	struct counts files, places;
};

static int larger_first(unsigned long long a, unsigned long long b)
{
	return (a < b) - (a > b);
}

static int compare_cuts(const void *a, const void *b)
{
	return larger_first(((const struct cut *)a)->stacks, ((const struct cut *)b)->stacks);
}

static struct quality measure(const struct module_state *module)
{
	const unsigned int mode = module->tables_enabled ? WITH_TABLES :
				  module->code_enabled ? CODE_ALONE : WITHOUT_RULES;
	const struct counts *counters = &module->counters;
	struct quality found = { .files = module->cut_files, .places = module->cut_places };

	found.complete = count_of(counters, "end_root");
	found.stacks = found.complete;
	for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
		struct cut cut = { &causes[i], count_of(counters, causes[i].counter) };

		if (cut.stacks && causes[i].modes & mode) {
			found.cuts[found.nr_cuts++] = cut;
			found.stacks += cut.stacks;
		}
	}
	qsort(found.cuts, found.nr_cuts, sizeof(*found.cuts), compare_cuts);

	for (size_t i = 0; i < ARRAY_SIZE(frame_sources); i++)
		found.frames += count_of(counters, frame_sources[i].counter);

	return found;
}

unsigned long long quality_stacks(const struct module_state *module)
{
	return measure(module).stacks;
}

static void print_frames(FILE *out, const struct counts *counters, unsigned long long all)
{
	const char *separator = "";

	fprintf(out, LABEL, "Callers:");
	for (size_t i = 0; i < ARRAY_SIZE(frame_sources); i++) {
		unsigned long long frames = count_of(counters, frame_sources[i].counter);

		if (!frames)
			continue;
		fprintf(out, "%s%s from %s", separator, percent(frames, all).text,
			frame_sources[i].words);
		separator = ", ";
	}
	fputs(all ? "\n" : "none found\n", out);
}

static void print_list(FILE *out, const char *label, const struct counts *list,
		       unsigned long long stacks)
{
	for (size_t i = 0; i < list->nr && i < MAX_LISTED; i++) {
		const struct count *entry = &list->entries[i];

		fprintf(out, LABEL "%s %s%s\n", i ? "" : label, percent(entry->value, stacks).text,
			entry->name, strcmp(entry->name, "[anon]") ? "" : " (generated code)");
	}
}

static void print_cuts(FILE *out, const struct quality *quality)
{
	for (size_t i = 0; i < quality->nr_cuts; i++) {
		const struct cut *cut = &quality->cuts[i];

		fprintf(out, LABEL "%s %s.\n", i ? "" : "Cut:",
			percent(cut->stacks, quality->stacks).text, cut->cause->words);
		/* Causes with one remedy share its line. */
		if (i + 1 == quality->nr_cuts || strcmp(cut->cause->advice, cut[1].cause->advice))
			fprintf(out, LABEL "  %s\n", "", cut->cause->advice);
	}
	print_list(out, "Cut in:", &quality->files, quality->stacks);
	print_list(out, "Cut at:", &quality->places, quality->stacks);
}

void quality_print(FILE *out, const struct module_state *module, const char *period)
{
	struct quality quality = measure(module);

	fprintf(out, LABEL, "Stacks:");
	if (!module->counters.nr) {
		fputs("only root may read the counts\n", out);
	} else if (!quality.stacks) {
		fprintf(out, "none %s, machine-wide\n", period);
	} else {
		fprintf(out, "%llu %s, machine-wide; %s complete\n", quality.stacks, period,
			percent(quality.complete, quality.stacks).text);
		print_frames(out, &module->counters, quality.frames);
		print_cuts(out, &quality);
	}
}

static void print_json_list(FILE *out, const char *before, const struct counts *list)
{
	fputs(before, out);
	for (size_t i = 0; i < list->nr; i++) {
		fprintf(out, "%s{\"count\": %llu", i ? ", " : "", list->entries[i].value);
		json_string(out, ", \"name\": ", list->entries[i].name);
		fputc('}', out);
	}
}

void quality_print_json(FILE *out, const struct module_state *module)
{
	struct quality quality = measure(module);

	if (!module->counters.nr) {
		fputs("null", out);
		return;
	}
	fprintf(out, "{\"scope\": \"machine\", \"total\": %llu, \"complete\": %llu, \"callers\": ",
		quality.stacks, quality.complete);
	for (size_t i = 0; i < ARRAY_SIZE(frame_sources); i++)
		fprintf(out, "%s\"%s\": %llu", i ? ", " : "{", frame_sources[i].key,
			count_of(&module->counters, frame_sources[i].counter));

	fputs("}, \"cut\": [", out);
	for (size_t i = 0; i < quality.nr_cuts; i++) {
		const struct cut *cut = &quality.cuts[i];

		fprintf(out, "%s{\"count\": %llu", i ? ", " : "", cut->stacks);
		json_string(out, ", \"counter\": ", cut->cause->counter);
		json_string(out, ", \"cause\": ", cut->cause->words);
		json_string(out, ", \"advice\": ", cut->cause->advice);
		fputc('}', out);
	}

	print_json_list(out, "], \"cut_files\": [", &quality.files);
	print_json_list(out, "], \"cut_places\": [", &quality.places);
	fputs("]}", out);
}
