// SPDX-License-Identifier: GPL-2.0
/* The limits that were hit, and the other troubles that cost frames. */
#include <assert.h>
#include <stdarg.h>

#include "format.h"
#include "quality.h"
#include "warnings.h"

#define MAX_STACK	"/proc/sys/kernel/perf_event_max_stack"

__attribute__((format(printf, 3, 4)))
static void add(struct warnings *warnings, const char *limit, const char *format, ...)
{
	struct warning *warning = &warnings->entries[warnings->nr++];
	va_list arguments;

	assert(warnings->nr <= MAX_WARNINGS);
	warning->limit = limit;
	va_start(arguments, format);
	vsnprintf(warning->text, sizeof(warning->text), format, arguments);
	va_end(arguments);
}

static void check_tasks(const struct module_state *module, struct warnings *warnings)
{
	unsigned long long unarmed = count_of(&module->counters, "fallback_unarmed");
	unsigned long long held = count_of(&module->counters, "fallback_held");
	unsigned long long stacks = quality_stacks(module);

	if (count_of(&module->counters, "fallback_task_limit"))
		add(warnings, PARAMETERS "max_tasks",
		    "The limit max_tasks (now %llu) was hit, and %s of stacks went without the LBR.",
		    module->max_tasks, percent(unarmed, stacks).text);
	/* This much is plain without the counters. */
	else if (module->tasks && module->tasks >= module->max_tasks)
		add(warnings, PARAMETERS "max_tasks",
		    "The limit max_tasks (%llu) is reached: further tasks go without the LBR.",
		    module->max_tasks);
	if (count_of(&module->counters, "fallback_no_memory"))
		add(warnings, NULL, "The kernel had no memory to record some tasks' calls.");
	if (held)
		add(warnings, NULL, "Another user held the LBR, so %s of stacks went without it.",
		    percent(held, stacks).text);
}

static void check_tables(const struct module_state *module, struct warnings *warnings)
{
	unsigned long long damaged = count_of(&module->counters, "tables_damaged");
	unsigned long long wrong = count_of(&module->counters, "rules_contradicted");
	unsigned long long unread = count_of(&module->counters, "tables_unreadable");

	if (count_of(&module->counters, "tables_refused"))
		add(warnings, PARAMETERS "max_tables_kb",
		    "The limit max_tables_kb (now %llu), or one user's half of it, %s.",
		    module->max_tables_kb, "kept tables from loading");
	if (damaged)
		add(warnings, NULL, "%llu table%s not loaded: the file is malformed or too large.",
		    damaged, plural(damaged));
	if (unread)
		add(warnings, NULL,
		    "%llu table%s not loaded: reading the file failed or timed out.",
		    unread, plural(unread));
	if (wrong)
		add(warnings, NULL,
		    "An unwind table was wrong at %llu address%s, so other sources were used there.",
		    wrong, wrong == 1 ? "" : "es");
}

struct warnings warnings_find(const struct module_state *module)
{
	unsigned long long overload = count_of(&module->counters, "fallback_overload");
	unsigned long long deep = count_of(&module->counters, "end_depth");
	struct warnings warnings = { };

	check_tasks(module, &warnings);
	check_tables(module, &warnings);
	if (overload)
		add(&warnings, PARAMETERS "max_unwind_mips",
		    "The limit max_unwind_mips (now %llu) was hit by %s of stacks.",
		    module->max_unwind_mips, percent(overload, quality_stacks(module)).text);
	if (deep)
		add(&warnings, MAX_STACK, "The limit on frames was hit by %s of stacks.",
		    percent(deep, quality_stacks(module)).text);
	return warnings;
}

void warnings_print(FILE *out, const struct warnings *warnings)
{
	for (size_t i = 0; i < warnings->nr; i++) {
		const struct warning *warning = &warnings->entries[i];

		fprintf(out, LABEL "%s\n", "Warning:", warning->text);
		if (warning->limit)
			fprintf(out, LABEL "  Raise %s.\n", "", warning->limit);
	}
}

void warnings_print_json(FILE *out, const struct warnings *warnings)
{
	fputc('[', out);
	for (size_t i = 0; i < warnings->nr; i++) {
		const struct warning *warning = &warnings->entries[i];

		json_string(out, i ? ", {\"text\": " : "{\"text\": ", warning->text);
		if (warning->limit)
			json_string(out, ", \"raise\": ", warning->limit);
		else
			fputs(", \"raise\": null", out);
		fputc('}', out);
	}
	fputc(']', out);
}
