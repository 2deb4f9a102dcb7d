// SPDX-License-Identifier: GPL-2.0
/* Reads the state of the module and of the PMU driver. */
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sysfs.h"

#define PMUS	"/sys/bus/event_source/devices"
/* A hybrid CPU has cpu_core and cpu_atom, which show the same. */
#define CPU_PMU	PMUS "/cpu*"

/* Reads a word of letters, digits and '_', which needs no quoting anywhere. */
static bool read_word(const char *path, char word[32])
{
	FILE *file = fopen(path, "r");

	if (!file && errno == EACCES)
		return false;
	if (!file)
		err(EXIT_FAILURE, "cannot open %s", path);
	if (fscanf(file, "%31[A-Za-z0-9_]", word) != 1)
		errx(EXIT_FAILURE, "cannot read a value from %s", path);
	fclose(file);
	return true;
}

/* The same, for a file that anyone may read. */
static void read_public_word(const char *path, char word[32])
{
	if (!read_word(path, word))
		err(EXIT_FAILURE, "cannot open %s", path);
}

static void read_stat(struct module_state *state, const char *path)
{
	const char *name = strrchr(path, '/') + 1;
	unsigned long long value;
	struct counter *counter;
	char word[32];

	if (!read_word(path, word))
		return;
	value = strtoull(word, NULL, 10);

	if (!strcmp(name, "holder")) {
		memcpy(state->holder, word, sizeof(word));
	} else if (!strcmp(name, "armed")) {
		state->armed = value;
	} else if (!strcmp(name, "helper")) {
		state->helper = value;
	} else if (!strcmp(name, "depth")) {
		state->depth = value;
	} else if (!strcmp(name, "tasks")) {
		state->tasks = value;
	} else if (!strcmp(name, "rules_bytes")) {
		state->rules_bytes = value;
	} else if (!strcmp(name, "tables")) {
		state->tables = value;
	} else if (!strcmp(name, "tables_bytes")) {
		state->tables_bytes = value;
	} else if (!strcmp(name, "tables_pending")) {
		state->tables_pending = value;
	} else if (state->nr_counters < MAX_COUNTERS) {
		counter = &state->counters[state->nr_counters++];
		snprintf(counter->name, sizeof(counter->name), "%s", name);
		counter->value = value;
	}
}

enum tables_mode sysfs_tables_mode(void)
{
	char word[32];

	if (access(TABLES_PATH, F_OK) && errno == ENOENT)
		return TABLES_UNSUPPORTED;
	read_public_word(TABLES_PATH, word);
	return strcmp(word, "N") ? TABLES_ON : TABLES_OFF;
}

bool sysfs_read_module(struct module_state *state)
{
	char pattern[sizeof(state->switch_path) + sizeof("_stats/*")], word[32];
	glob_t found;

	if (access(PMUS, R_OK))
		err(EXIT_FAILURE, "cannot read " PMUS);
	if (glob(CPU_PMU "/lbr_callstack", 0, NULL, &found))
		return false;
	snprintf(state->switch_path, sizeof(state->switch_path), "%s", found.gl_pathv[0]);
	globfree(&found);

	read_public_word(state->switch_path, word);
	state->enabled = strcmp(word, "0");

	state->tables_mode = sysfs_tables_mode();
	if (state->tables_mode != TABLES_UNSUPPORTED) {
		read_public_word(MAX_TABLES_PATH, word);
		state->max_tables_kb = strtoull(word, NULL, 10);
	}

	snprintf(pattern, sizeof(pattern), "%s_stats/*", state->switch_path);
	if (glob(pattern, 0, NULL, &found))
		errx(EXIT_FAILURE, "cannot list %s", pattern);
	for (size_t i = 0; i < found.gl_pathc; i++)
		read_stat(state, found.gl_pathv[i]);
	globfree(&found);
	return true;
}

bool sysfs_has_lbr(void)
{
	char word[32];
	glob_t found;
	bool present;

	if (glob(CPU_PMU "/caps/branches", 0, NULL, &found))
		return false;
	present = read_word(found.gl_pathv[0], word) && strcmp(word, "0");
	globfree(&found);
	return present;
}
