// SPDX-License-Identifier: GPL-2.0
/* What status and run both print: the state, the sources, the stacks' quality and the warnings. */
#include "diagnosis.h"
#include "format.h"
#include "quality.h"
#include "report.h"
#include "warnings.h"

static void print_text(FILE *out, const struct diagnosis *diagnosis,
		       const struct warnings *warnings, const struct module_state *module,
		       const char *period)
{
	fprintf(out, MODULE_NAME " is %s", diagnosis->status ? "not working" : "working");
	if (!diagnosis->status && warnings->nr)
		fprintf(out, ", with %zu warning%s", warnings->nr, plural(warnings->nr));
	fprintf(out, ": %s.\n", diagnosis->reason);
	if (*diagnosis->advice)
		fprintf(out, "%s\n", diagnosis->advice);
	diagnosis_print_sources(out, diagnosis);
	if (!module)
		return;

	quality_print(out, module, period);
	warnings_print(out, warnings);
}

static void print_json_tables(FILE *out, const struct module_state *module)
{
	fprintf(out, "\"tables_enabled\": %s, \"tables\": %llu, \"tables_bytes\": %llu, ",
		json_bool(module->tables_enabled), module->tables, module->tables_bytes);
	fprintf(out, "\"tables_pending\": %llu, \"max_tables_kb\": %llu, ", module->tables_pending,
		module->max_tables_kb);
}

static void print_json_module(FILE *out, const struct module_state *module)
{
	const struct counts *counters = &module->counters;

	fprintf(out, "{\"enabled\": %s, \"armed\": %s", json_bool(module->enabled),
		json_bool(module->armed));
	json_string(out, ", \"holder\": ", module->holder);
	fprintf(out, ", \"depth\": %llu, \"tasks\": %llu, ", module->depth, module->tasks);
	print_json_tables(out, module);
	fputs("\"counters\": ", out);
	for (size_t i = 0; i < counters->nr; i++) {
		json_string(out, i ? ", " : "{", counters->entries[i].name);
		fprintf(out, ": %llu", counters->entries[i].value);
	}
	fputs(counters->nr ? "}}" : "null}", out);
}

static void print_json(FILE *out, const struct diagnosis *diagnosis,
		       const struct warnings *warnings, const struct module_state *module)
{
	fputc('{', out);
	diagnosis_print_json(out, diagnosis);
	fputs(", \"warnings\": ", out);
	warnings_print_json(out, warnings);
	if (module) {
		fputs(", \"stacks\": ", out);
		quality_print_json(out, module);
		fputs(", \"module\": ", out);
		print_json_module(out, module);
	} else {
		fputs(", \"stacks\": null, \"module\": null", out);
	}
	fputs("}\n", out);
}

int report(FILE *out, bool json, const struct module_state *module, const char *period)
{
	struct diagnosis diagnosis = diagnose(module);
	struct warnings warnings = { };

	if (module)
		warnings = warnings_find(module);
	if (json)
		print_json(out, &diagnosis, &warnings, module);
	else
		print_text(out, &diagnosis, &warnings, module, period);
	return diagnosis.status;
}
