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

/* A hybrid CPU has cpu_core and cpu_atom, which show the same. */
#define CPU_PMU	PMUS "/cpu*"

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

/* Reads a number, or a boolean as 0 or 1. A file that cannot be read gives 0. */
static unsigned long long read_number(const char *path)
{
	char text[TEXT_SIZE];

	if (!read_text(path, text))
		return 0;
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
static void parse_cuts(struct counts *files, char *text)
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
		parse_cuts(&state->cut_files, text);
	else if (!strcmp(name, "cut_places"))
		parse_cuts(&state->cut_places, text);
	else if (!strcmp(name, "armed"))
		state->armed = value;
	else if (!strcmp(name, "depth"))
		state->depth = value;
	else if (!strcmp(name, "tasks"))
		state->tasks = value;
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
	static const char pattern[] = SWITCH "_stats/*";
	enum sysfs_result result = SYSFS_LOADED;
	char text[TEXT_SIZE];
	glob_t found;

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

enum sysfs_result sysfs_read_module(struct module_state *state)
{
	struct stat directory;
	char text[TEXT_SIZE];

	memset(state, 0, sizeof(*state));
	if (access(PMUS, R_OK))
		return unreadable(PMUS);
	if (stat(MODULE_PATH, &directory) || access(SWITCH, F_OK))
		return SYSFS_NOT_LOADED;
	state->instance = directory.st_ino;

	if (!read_text(SWITCH, text))
		return unreadable(SWITCH);
	state->enabled = strcmp(text, "0");

	state->tables_enabled = read_number(PARAMETERS "tables");
	state->code_enabled = read_number(PARAMETERS "code");
	state->lbr_enabled = read_number(PARAMETERS "lbr");
	state->max_tasks = read_number(PARAMETERS "max_tasks");
	state->max_unwind_mips = read_number(PARAMETERS "max_unwind_mips");
	state->max_tables_kb = read_number(PARAMETERS "max_tables_kb");
	return read_stats(state);
}

static void clear_list(const char *path)
{
	int file = open(path, O_WRONLY | O_CLOEXEC);

	/* Only root may, and nobody else is shown the list. */
	if (file < 0 ? errno != EACCES : write(file, "0", 1) != 1)
		warn("cannot clear %s, so it may have earlier cuts", path);
	if (file >= 0)
		close(file);
}

void sysfs_clear_cuts(void)
{
	clear_list(SWITCH "_stats/cut_files");
	clear_list(SWITCH "_stats/cut_places");
}

bool sysfs_has_lbr(void)
{
	glob_t found;
	bool present;

	if (glob(CPU_PMU "/caps/branches", 0, NULL, &found))
		return false;
	present = read_number(found.gl_pathv[0]);
	globfree(&found);
	return present;
}
