// SPDX-License-Identifier: GPL-2.0
/* lbrctl status: whether the module works and, if not, why and what to do. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "lbrctl.h"
#include "sysfs.h"

/* The texts are our own, and have no character that JSON would escape. */
struct diagnosis {
	int status;
	char reason[160];
	char advice[256];
};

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

static struct diagnosis diagnose_machine(void)
{
	struct cpu cpu = cpu_identify();
	struct diagnosis found = {
		EXIT_UNSUPPORTED_CPU, "this is not an Intel CPU, so it has no LBR call-stack mode",
		"Use frame pointers or 'perf record --call-graph dwarf' here."
	};

	if (!cpu.intel)
		return found;
	if (!cpu.capable) {
		snprintf(found.reason, sizeof(found.reason),
			 "this CPU (family %u, model %#x) has no LBR call-stack mode; %s",
			 cpu.family, cpu.model, "Haswell or later is needed");
		if (cpu.virtual)
			strcat(found.advice, " If the host is newer, give this VM the host's CPU.");
		return found;
	}
	if (!cpu.masked && sysfs_has_lbr())
		return (struct diagnosis){
			EXIT_NOT_LOADED, "the module is not loaded",
			"Run 'modprobe lbr_callstack' as root. If that fails, 'dmesg' says why."
		};
	if (cpu.virtual)
		return (struct diagnosis){
			EXIT_LBR_HIDDEN, "this virtual machine hides the LBR",
			"Have the host pass the PMU and LBR through (QEMU: -cpu host,pmu=on)."
		};
	return (struct diagnosis){
		EXIT_LBR_HIDDEN, "this CPU has an LBR, but the kernel's PMU driver found none",
		"See 'dmesg | grep Performance'. The kernel may be older than the CPU."
	};
}

static const char *plural(unsigned long long count)
{
	return count == 1 ? "" : "s";
}

static unsigned long long kibibytes(unsigned long long bytes)
{
	return (bytes + 1023) / 1024;
}

/* 0 if the module has no such counter, or the caller may not read it. */
static unsigned long long counter_value(const struct module_state *module, const char *name)
{
	for (size_t i = 0; i < module->nr_counters; i++) {
		if (!strcmp(module->counters[i].name, name))
			return module->counters[i].value;
	}
	return 0;
}

/* What would make the stacks of a working module more complete. */
static const char *tables_advice(const struct module_state *module)
{
	if (module->tables_mode == TABLES_UNSUPPORTED)
		return "For stacks deeper than the LBR, load the current module.";
	if (module->tables_mode == TABLES_OFF)
		return "For stacks deeper than the LBR, run '" TURN_TABLES_ON "' as root.";
	if (counter_value(module, "tables_refused"))
		return "The memory limit was hit, so chains fell back on the LBR. Raise "
		       MAX_TABLES_PATH "; a user other than root may take half of it.";
	return "";
}

static struct diagnosis diagnose_module(const struct module_state *module)
{
	struct diagnosis found = { };

	if (!module->enabled) {
		found = (struct diagnosis){ EXIT_SWITCHED_OFF, "the module is switched off", "" };
		snprintf(found.advice, sizeof(found.advice), "Run 'echo 1 >%s' as root.",
			 module->switch_path);
		return found;
	}
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++) {
		if (strcmp(module->holder, rivals[i].word))
			continue;
		found.status = EXIT_LBR_HELD;
		snprintf(found.reason, sizeof(found.reason), "the LBR is held by %s",
			 rivals[i].description);
		strcpy(found.advice, "Stop it or wait; meanwhile stacks need frame pointers.");
		return found;
	}

	if (module->armed)
		snprintf(found.reason, sizeof(found.reason), "recording the calls of %llu task%s",
			 module->tasks, plural(module->tasks));
	else
		strcpy(found.reason, "idle until a profiler asks for user stacks");
	snprintf(found.advice, sizeof(found.advice), "%s", tables_advice(module));
	return found;
}

/* One line for the counters whose names begin with @prefix, without those at zero. */
static void print_group(const struct module_state *module, const char *label, const char *prefix)
{
	size_t length = strlen(prefix), shown = 0;

	printf("%-11s", label);
	for (size_t i = 0; i < module->nr_counters; i++) {
		const struct counter *counter = &module->counters[i];

		if (counter->value && !strncmp(counter->name, prefix, length))
			printf("%s%s %llu", shown++ ? ", " : "", counter->name + length,
			       counter->value);
	}
	puts(shown ? "" : "none");
}

static void print_tables(const struct module_state *module)
{
	if (module->tables_mode == TABLES_UNSUPPORTED) {
		puts("Tables:    none; this module is too old to read unwind tables");
		return;
	}
	printf("Tables:    %s, %llu file%s, %llu of %llu KiB",
	       module->tables_mode == TABLES_ON ? "on" : "off", module->tables,
	       plural(module->tables), kibibytes(module->tables_bytes), module->max_tables_kb);
	if (module->tables_pending)
		printf(", loading for %llu process%s", module->tables_pending,
		       module->tables_pending == 1 ? "" : "es");
	putchar('\n');
}

/* One line for each reason that has left a file without a table. */
static void print_missing_tables(const struct module_state *module)
{
	static const struct {
		const char *counter, *label, *cause;
	} reasons[] = {
		{ "tables_refused", "Refused:", "over max_tables_kb or a user's share of it" },
		{ "tables_damaged", "Damaged:", "the file is malformed or absurdly large" },
		{ "tables_unreadable", "Unread:", "reading the file failed or timed out" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
		unsigned long long count = counter_value(module, reasons[i].counter);

		if (count)
			printf("%-11s%llu table%s not loaded: %s\n", reasons[i].label, count,
			       plural(count), reasons[i].cause);
	}
}

static void print_text(const struct diagnosis *diagnosis, const struct module_state *module)
{
	printf("lbr_callstack is %s: %s.\n", diagnosis->status ? "not working" : "working",
	       diagnosis->reason);
	if (*diagnosis->advice)
		puts(diagnosis->advice);
	if (!module)
		return;

	printf("LBR:       %llu entries\n", module->depth);
	print_tables(module);
	if (module->helper)
		printf("Helper:    running, %llu KiB of rules\n", kibibytes(module->rules_bytes));
	else
		puts("Helper:    not running");
	if (!module->nr_counters) {
		puts("Counters:  only root may read them");
		return;
	}
	print_group(module, "Chains:", "chains_");
	print_group(module, "Frames:", "frames_");
	print_group(module, "Ends:", "end_");
	print_group(module, "Fallbacks:", "fallback_");
	print_missing_tables(module);
}

static const char *json_bool(bool value)
{
	return value ? "true" : "false";
}

static void print_json_tables(const struct module_state *module)
{
	if (module->tables_mode == TABLES_UNSUPPORTED) {
		fputs("\"tables_enabled\": null, \"tables\": null, ", stdout);
		fputs("\"tables_bytes\": null, \"tables_pending\": null, ", stdout);
		fputs("\"max_tables_kb\": null, ", stdout);
		return;
	}
	printf("\"tables_enabled\": %s, \"tables\": %llu, \"tables_bytes\": %llu, ",
	       json_bool(module->tables_mode == TABLES_ON), module->tables, module->tables_bytes);
	printf("\"tables_pending\": %llu, \"max_tables_kb\": %llu, ", module->tables_pending,
	       module->max_tables_kb);
}

static void print_json_module(const struct module_state *module)
{
	printf("{\"enabled\": %s, \"armed\": %s, \"holder\": \"%s\", \"depth\": %llu, ",
	       json_bool(module->enabled), json_bool(module->armed), module->holder, module->depth);
	printf("\"tasks\": %llu, \"helper\": %s, \"rules_bytes\": %llu, ",
	       module->tasks, json_bool(module->helper), module->rules_bytes);
	print_json_tables(module);
	fputs("\"counters\": ", stdout);
	for (size_t i = 0; i < module->nr_counters; i++)
		printf("%s\"%s\": %llu", i ? ", " : "{", module->counters[i].name,
		       module->counters[i].value);
	fputs(module->nr_counters ? "}}" : "null}", stdout);
}

static void print_json(const struct diagnosis *diagnosis, const struct module_state *module)
{
	printf("{\"working\": %s, \"state\": \"%s\", \"reason\": \"%s\", \"advice\": \"%s\", ",
	       json_bool(!diagnosis->status), state_names[diagnosis->status], diagnosis->reason,
	       diagnosis->advice);
	fputs("\"module\": ", stdout);
	if (module)
		print_json_module(module);
	else
		fputs("null", stdout);
	puts("}");
}

int status_command(bool json)
{
	struct module_state state = { };
	const struct module_state *module = sysfs_read_module(&state) ? &state : NULL;
	struct diagnosis diagnosis = module ? diagnose_module(module) : diagnose_machine();

	if (json)
		print_json(&diagnosis, module);
	else
		print_text(&diagnosis, module);
	return diagnosis.status;
}
