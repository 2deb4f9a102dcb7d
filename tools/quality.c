// SPDX-License-Identifier: GPL-2.0
/* Turns the counters into shares: how many stacks were complete, and why the rest were cut. */
#include <stdlib.h>
#include <string.h>

#include "format.h"
#include "lbrctl.h"
#include "quality.h"

#define MAX_NAMED_FILES	5

#define ADD_TABLES	"Build it with unwind tables or frame pointers, or have its JIT keep them."
#define USE_TABLES	"Unwind tables would complete these."

static const struct {
	const char *counter, *key, *words;
} frame_sources[] = {
	{ "frames_rules", "tables", "unwind tables or code" },
	{ "frames_lbr", "lbr", "the LBR" },
	{ "frames_fp", "frame_pointers", "frame pointers" },
	{ "frames_signal", "signal_frames", "signal frames" },
};

/* Which modes of the module a cause applies to. */
enum { WITH_RULES = 1, WITHOUT_RULES = 2, ALWAYS = WITH_RULES | WITHOUT_RULES };

static const struct cause {
	const char *counter;
	unsigned int modes;
	const char *words, *advice;
} causes[] = {
	{ "end_depth", ALWAYS, "were deeper than the profiler's limit on frames",
	  "Raise kernel.perf_event_max_stack, and the profiler's own limit if it has one." },
	{ "end_exhausted", WITH_RULES, "ended in code that has no unwind table", ADD_TABLES },
	{ "end_exhausted", WITHOUT_RULES,
	  "were deeper than the LBR, or began before the profile did", USE_TABLES },
	{ "end_stale", WITH_RULES,
	  "ended in code that has no unwind table, where the LBR did not match the stack",
	  ADD_TABLES },
	{ "end_stale", WITHOUT_RULES,
	  "ended where the LBR did not match the stack, as after longjmp or an exception",
	  USE_TABLES },
	{ "end_unreadable", ALWAYS, "ended where the stack could not be read",
	  "If it was swapped out, give the program more memory." },
	{ "end_budget", WITH_RULES, "needed more work than one sample may take",
	  "A few are normal at first. If it lasts, much of the code lacks an unwind table." },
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
	/* Both lists have the largest first, and no zeros. */
	struct cut cuts[ARRAY_SIZE(causes)];
	size_t nr_cuts;
	struct counts files;
};

static int larger_first(unsigned long long a, unsigned long long b)
{
	return (a < b) - (a > b);
}

static int compare_cuts(const void *a, const void *b)
{
	return larger_first(((const struct cut *)a)->stacks, ((const struct cut *)b)->stacks);
}

static int compare_files(const void *first, const void *second)
{
	const struct count *a = first, *b = second;

	return larger_first(a->value, b->value) ?: strcmp(a->name, b->name);
}

static struct quality measure(const struct module_state *module)
{
	const bool has_rules = module->tables_enabled || module->code_enabled;
	unsigned int mode = has_rules ? WITH_RULES : WITHOUT_RULES;
	const struct counts *counters = &module->counters;
	struct quality found = { .files = module->cut_files };
	struct counts *files = &found.files;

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

	qsort(files->entries, files->nr, sizeof(*files->entries), compare_files);
	while (files->nr && !files->entries[files->nr - 1].value)
		files->nr--;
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
	for (size_t i = 0; i < quality->files.nr && i < MAX_NAMED_FILES; i++) {
		const struct count *file = &quality->files.entries[i];

		fprintf(out, LABEL "%s %s%s\n", i ? "" : "Cut in:",
			percent(file->value, quality->stacks).text, file->name,
			strcmp(file->name, "[anon]") ? "" : " (generated code)");
	}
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

	fputs("], \"cut_files\": [", out);
	for (size_t i = 0; i < quality.files.nr; i++) {
		fprintf(out, "%s{\"count\": %llu", i ? ", " : "", quality.files.entries[i].value);
		json_string(out, ", \"name\": ", quality.files.entries[i].name);
		fputc('}', out);
	}
	fputs("]}", out);
}
