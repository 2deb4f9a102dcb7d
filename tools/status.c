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
	char advice[200];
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
			 module->tasks, module->tasks == 1 ? "" : "s");
	else
		strcpy(found.reason, "idle until a profiler asks for user stacks");
	if (!module->helper)
		strcpy(found.advice,
		       "For stacks deeper than the LBR, run 'lbrctl serve --daemon' as root.");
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

static void print_text(const struct diagnosis *diagnosis, const struct module_state *module)
{
	printf("lbr_callstack is %s: %s.\n", diagnosis->status ? "not working" : "working",
	       diagnosis->reason);
	if (*diagnosis->advice)
		puts(diagnosis->advice);
	if (!module)
		return;

	printf("LBR:       %llu entries\n", module->depth);
	if (module->helper)
		printf("Helper:    running, %llu KiB of rules\n",
		       (module->rules_bytes + 1023) / 1024);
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
}

static const char *json_bool(bool value)
{
	return value ? "true" : "false";
}

static void print_json_module(const struct module_state *module)
{
	printf("{\"enabled\": %s, \"armed\": %s, \"holder\": \"%s\", \"depth\": %llu, ",
	       json_bool(module->enabled), json_bool(module->armed), module->holder, module->depth);
	printf("\"tasks\": %llu, \"helper\": %s, \"rules_bytes\": %llu, \"counters\": ",
	       module->tasks, json_bool(module->helper), module->rules_bytes);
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
