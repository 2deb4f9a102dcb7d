// SPDX-License-Identifier: GPL-2.0
/* Reads the state of the module and of the PMU driver. */
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sysfs.h"

#define PMUS	"/sys/bus/event_source/devices"
/* A hybrid CPU has cpu_core and cpu_atom, which show the same. */
#define CPU_PMU	PMUS "/cpu*"
/* Version 0.1.0 has its files under the CPU's PMU alone. */
#define SWITCH	PMUS "/{software,cpu*}/lbr_callstack"

/* A sysfs file holds less than a page. */
#define TEXT_SIZE	4096

/* Leaves out the last newline. Returns false with errno set. */
static bool read_text(const char *path, char text[TEXT_SIZE])
{
	int file = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length;

	if (file < 0)
		return false;
	length = read(file, text, TEXT_SIZE - 1);
	close(file);
	if (length < 0)
		return false;
	text[length - (length && text[length - 1] == '\n')] = '\0';
	return true;
}

/* Reads a number, or a boolean as 0 or 1. An older module may lack the file. */
static unsigned long long read_number(const char *path, unsigned long long if_absent)
{
	char text[TEXT_SIZE];

	if (!read_text(path, text))
		return if_absent;
	return *text == 'Y' ? 1 : strtoull(text, NULL, 10);
}

unsigned long long count_of(const struct counts *counts, const char *name)
{
	for (size_t i = 0; i < counts->nr; i++) {
		if (!strcmp(counts->entries[i].name, name))
			return counts->entries[i].value;
	}
	return 0;
}

/* Any user can name a file, so bytes that a terminal might act on are escaped in octal. */
static void add_count(struct counts *counts, const char *name, unsigned long long value)
{
	struct count new = { .value = value };
	size_t length = 0;

	for (; *name && length + sizeof("\\000") <= sizeof(new.name); name++) {
		unsigned char byte = *name;

		length += sprintf(new.name + length, isgraph(byte) ? "%c" : "\\%03o", byte);
	}
	for (size_t i = 0; i < counts->nr; i++) {
		if (!strcmp(counts->entries[i].name, new.name)) {
			counts->entries[i].value += value;
			return;
		}
	}
	if (counts->nr < MAX_COUNTS)
		counts->entries[counts->nr++] = new;
}

/* Each line is "COUNT NAME". */
static void parse_cut_files(struct counts *files, char *text)
{
	char *line, *end;

	while ((line = strsep(&text, "\n"))) {
		unsigned long long count = strtoull(line, &end, 10);

		if (*end == ' ')
			add_count(files, end + 1, count);
	}
}

static void parse_stat(struct module_state *state, const char *name, char *text)
{
	unsigned long long value = strtoull(text, NULL, 10);

	if (!strcmp(name, "holder"))
		sscanf(text, "%31s", state->holder);
	else if (!strcmp(name, "lbr_fault"))
		sscanf(text, "%255[^\n]", state->lbr_fault);
	else if (!strcmp(name, "cut_files"))
		parse_cut_files(&state->cut_files, text);
	else if (!strcmp(name, "armed"))
		state->armed = value;
	else if (!strcmp(name, "helper"))
		state->helper = value;
	else if (!strcmp(name, "depth"))
		state->depth = value;
	else if (!strcmp(name, "tasks"))
		state->tasks = value;
	else if (!strcmp(name, "rules_bytes"))
		state->rules_bytes = value;
	else if (!strcmp(name, "tables"))
		state->tables = value;
	else if (!strcmp(name, "tables_bytes"))
		state->tables_bytes = value;
	else if (!strcmp(name, "tables_pending"))
		state->tables_pending = value;
	else
		add_count(&state->counters, name, value);
}

static enum sysfs_result unreadable(const char *path)
{
	warn("cannot read %s", path);
	return SYSFS_FAILED;
}

static enum sysfs_result read_stats(struct module_state *state)
{
	char pattern[sizeof(state->switch_path) + sizeof("_stats/*")], text[TEXT_SIZE];
	enum sysfs_result result = SYSFS_LOADED;
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s_stats/*", state->switch_path);
	if (glob(pattern, 0, NULL, &found))
		return unreadable(pattern);
	for (size_t i = 0; i < found.gl_pathc && result == SYSFS_LOADED; i++) {
		const char *path = found.gl_pathv[i];

		if (read_text(path, text))
			parse_stat(state, basename(path), text);
		else if (errno != EACCES)
			result = unreadable(path);
	}
	globfree(&found);
	return result;
}

enum tables_mode sysfs_tables_mode(void)
{
	if (access(PARAMETERS "tables", F_OK))
		return TABLES_UNSUPPORTED;
	return read_number(PARAMETERS "tables", 0) ? TABLES_ON : TABLES_OFF;
}

enum sysfs_result sysfs_read_module(struct module_state *state)
{
	struct stat directory;
	char text[TEXT_SIZE];
	glob_t found;

	memset(state, 0, sizeof(*state));
	if (access(PMUS, R_OK))
		return unreadable(PMUS);
	if (stat(MODULE_PATH, &directory) || glob(SWITCH, GLOB_BRACE, NULL, &found))
		return SYSFS_NOT_LOADED;
	state->instance = directory.st_ino;
	snprintf(state->switch_path, sizeof(state->switch_path), "%s", found.gl_pathv[0]);
	globfree(&found);

	if (!read_text(state->switch_path, text))
		return unreadable(state->switch_path);
	state->enabled = strcmp(text, "0");

	state->tables_mode = sysfs_tables_mode();
	state->lbr_enabled = read_number(PARAMETERS "lbr", true);
	state->max_tasks = read_number(PARAMETERS "max_tasks", 0);
	state->max_unwind_mips = read_number(PARAMETERS "max_unwind_mips", 0);
	state->max_rules_kb = read_number(PARAMETERS "max_rules_kb", 0);
	state->max_tables_kb = read_number(PARAMETERS "max_tables_kb", 0);
	return read_stats(state);
}

bool sysfs_has_lbr(void)
{
	glob_t found;
	bool present;

	if (glob(CPU_PMU "/caps/branches", 0, NULL, &found))
		return false;
	present = read_number(found.gl_pathv[0], 0);
	globfree(&found);
	return present;
}
