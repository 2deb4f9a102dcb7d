// SPDX-License-Identifier: GPL-2.0
/*
 * Prints what something costs on all CPUs, as one line of JSON.
 *
 *	bench_meter METER nmis COMMAND...	run it; a profile is of its NMIs
 *	bench_meter METER outside COMMAND...	the same, with a profile of the rest
 *	bench_meter METER map FILE OFFSET SIZE	map that part of a file as code
 *
 * bench_meter.h lists the meters. COMMAND's output is discarded. Tables that
 * are still being read at the end are waited for, and counted.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench_meter.h"
#include "bench_tables.h"

static struct meter meter = { .scope = ALL_CPUS, .profile = PROFILE_OUTSIDE };
static int pending;

static void measure_command(char **command)
{
	int status;
	pid_t pid;

	meter_start(&meter);
	pid = fork();
	if (!pid) {
		if (freopen("/dev/null", "w", stdout))
			execvp(command[0], command);
		err(127, "%s", command[0]);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		err(1, "cannot run %s", command[0]);
	wait_for_tables(pending);
	meter_stop(&meter);
	if (status)
		errx(1, "%s failed", command[0]);
}

static void measure_mapping(const char *path, long offset, long size)
{
	int fd = open(path, O_RDONLY);

	if (fd < 0)
		err(1, "%s", path);
	meter_start(&meter);
	if (mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, offset) == MAP_FAILED)
		err(1, "cannot map %s", path);
	wait_for_tables(pending);
	meter_stop(&meter);
}

int main(int argc, char **argv)
{
	const char *action = argc > 3 ? argv[2] : "";
	bool mapping = !strcmp(action, "map") && argc == 6;

	if (!strcmp(action, "nmis"))
		meter.profile = PROFILE_NMIS;
	else if (!mapping && strcmp(action, "outside"))
		errx(2, "usage: bench_meter METER nmis|outside COMMAND... | map FILE OFFSET SIZE");
	set_up_meter(argv[1]);
	pending = open_pending();
	/* This program's own tables are no part of the cost. */
	wait_for_tables(pending);
	if (mapping)
		measure_mapping(argv[3], atol(argv[4]), atol(argv[5]));
	else
		measure_command(argv + 3);
	printf("{");
	meter_print(&meter);
	return 0;
}
