// SPDX-License-Identifier: GPL-2.0
/* Which sources of frames are in use and why, and what to do if none is. */
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "diagnosis.h"
#include "format.h"
#include "lbrctl.h"

#define SET(array, ...)	snprintf(array, sizeof(array), __VA_ARGS__)

static const char *const state_names[] = {
	[EXIT_SUCCESS] = "working",
	[EXIT_NOT_LOADED] = "not-loaded",
	[EXIT_UNSUPPORTED_CPU] = "unsupported-cpu",
	[EXIT_LBR_HIDDEN] = "lbr-hidden",
	[EXIT_SWITCHED_OFF] = "switched-off",
	[EXIT_LBR_HELD] = "lbr-held",
};

static const struct {
	const char *word, *description;
} rivals[] = {
	{ "perf", "a perf event that samples branches, such as 'perf record -b'" },
	{ "bts", "a Branch Trace Store recording" },
	{ "pt", "an Intel PT recording" },
	{ "kvm", "a KVM guest" },
	{ "other", "a user that is older than the module" },
};

/* Without the module, CPUID and the kernel's PMU driver tell whether it would find an LBR. */
static void predict_lbr(struct source *lbr)
{
	struct cpu cpu = cpu_identify();

	if (!cpu.intel)
		SET(lbr->detail, "this is not an Intel CPU, so it has no LBR call-stack mode");
	else if (!cpu.capable)
		SET(lbr->detail, "this CPU (family %u, model %#x) has no LBR call-stack mode",
		    cpu.family, cpu.model);
	else if (!cpu.masked && sysfs_has_lbr())
		SET(lbr->detail, "the module is not loaded");
	else if (cpu.virtual)
		SET(lbr->detail, "this virtual machine hides the LBR");
	else
		SET(lbr->detail, "this CPU has an LBR, but the kernel's PMU driver found none");
}

/* Returns the exit status for a machine that has no other source. */
static int examine_lbr(const struct module_state *module, struct source *lbr)
{
	if (!module->depth || *module->lbr_fault) {
		SET(lbr->detail, "%s", module->lbr_fault);
		return cpu_identify().capable ? EXIT_LBR_HIDDEN : EXIT_UNSUPPORTED_CPU;
	}
	if (!module->lbr_enabled) {
		SET(lbr->detail, "the parameter lbr is off");
		return EXIT_SWITCHED_OFF;
	}
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++) {
		if (!strcmp(module->holder, rivals[i].word)) {
			SET(lbr->detail, "the LBR is held by %s", rivals[i].description);
			return EXIT_LBR_HELD;
		}
	}
	lbr->in_use = true;
	SET(lbr->detail, "%llu entries", module->depth);
	return EXIT_SUCCESS;
}

static void examine_tables(const struct module_state *module, struct source *tables)
{
	char pending[64] = "";

	if (!module->tables_enabled) {
		SET(tables->detail, "the parameter tables is off");
		return;
	}
	if (module->tables_pending)
		SET(pending, ", %llu still loading", module->tables_pending);
	tables->in_use = true;
	SET(tables->detail, "%llu file%s, %llu of %llu KiB%s", module->tables,
	    plural(module->tables), kibibytes(module->tables_bytes), module->max_tables_kb,
	    pending);
}

static void diagnose_sources(const struct module_state *module, struct diagnosis *found)
{
	int lbr_status = examine_lbr(module, &found->lbr);

	examine_tables(module, &found->tables);
	found->code.in_use = module->code_enabled;
	SET(found->code.detail, "%s", module->code_enabled ?
	    "read where a table is missing or wrong" : "the parameter code is off");
	found->status = found->tables.in_use || found->code.in_use ? EXIT_SUCCESS : lbr_status;

	if (found->status == EXIT_SWITCHED_OFF)
		SET(found->reason, "the parameters tables, code and lbr are all off");
	else if (found->status)
		SET(found->reason, "%s", found->lbr.detail);
	else if (module->armed)
		SET(found->reason, "%s of %llu task%s",
		    found->lbr.in_use ? "recording the calls" : "giving the stacks", module->tasks,
		    plural(module->tasks));
	else
		SET(found->reason, "ready for any profiler that asks for user stacks");

	if (!found->tables.in_use && !found->code.in_use)
		SET(found->advice,
		    "For stacks %s the LBR, run 'echo 1 >" PARAMETERS "tables' as root.",
		    found->status ? "without" : "deeper than");
}

struct diagnosis diagnose(const struct module_state *module)
{
	struct diagnosis found = { };

	if (module && module->enabled) {
		diagnose_sources(module, &found);
		return found;
	}
	if (module) {
		found.status = EXIT_SWITCHED_OFF;
		SET(found.reason, "the module is switched off");
		SET(found.advice, "Run 'echo 1 >" SWITCH "' as root.");
		strcpy(found.lbr.detail, found.reason);
	} else {
		found.status = EXIT_NOT_LOADED;
		SET(found.reason, "the module is not loaded");
		SET(found.advice,
		    "Run 'modprobe " MODULE_NAME "' as root. If that fails, 'dmesg' says why.");
		predict_lbr(&found.lbr);
	}
	strcpy(found.tables.detail, found.reason);
	strcpy(found.code.detail, found.reason);
	return found;
}

static void print_source(FILE *out, const char *label, const struct source *source)
{
	fprintf(out, LABEL "%s: %s\n", label, source->in_use ? "in use" : "not in use",
		source->detail);
}

void diagnosis_print_sources(FILE *out, const struct diagnosis *diagnosis)
{
	print_source(out, "Tables:", &diagnosis->tables);
	print_source(out, "Code:", &diagnosis->code);
	print_source(out, "LBR:", &diagnosis->lbr);
}

static void print_json_source(FILE *out, const char *before, const struct source *source)
{
	fprintf(out, "%s{\"in_use\": %s", before, json_bool(source->in_use));
	json_string(out, ", \"detail\": ", source->detail);
	fputc('}', out);
}

void diagnosis_print_json(FILE *out, const struct diagnosis *diagnosis)
{
	fprintf(out, "\"working\": %s", json_bool(!diagnosis->status));
	json_string(out, ", \"state\": ", state_names[diagnosis->status]);
	json_string(out, ", \"reason\": ", diagnosis->reason);
	json_string(out, ", \"advice\": ", diagnosis->advice);
	print_json_source(out, ", \"sources\": {\"tables\": ", &diagnosis->tables);
	print_json_source(out, ", \"code\": ", &diagnosis->code);
	print_json_source(out, ", \"lbr\": ", &diagnosis->lbr);
	fputc('}', out);
}
