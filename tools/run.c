// SPDX-License-Identifier: GPL-2.0
/* lbrctl run: runs a profiler, and reports on the stacks that were built meanwhile. */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "child.h"
#include "lbrctl.h"
#include "report.h"

/* Where the kernel itself looks for it. A user's PATH may lack /sbin. */
#define MODPROBE	"/sbin/modprobe"

/* If this fails, modprobe says why. */
static void load_module(void)
{
	static char * const argv[] = { MODPROBE, MODULE_NAME, NULL };
	pid_t modprobe;

	errno = posix_spawn(&modprobe, MODPROBE, NULL, NULL, argv, environ);
	if (errno)
		warn("cannot run " MODPROBE);
	else
		waitpid(modprobe, NULL, 0);
}

static void subtract(struct counts *counts, const struct counts *earlier)
{
	for (size_t i = 0; i < counts->nr; i++)
		counts->entries[i].value -= count_of(earlier, counts->entries[i].name);
}

static void report_since(const struct module_state *before, bool json)
{
	struct module_state after;
	enum sysfs_result result = sysfs_read_module(&after);

	if (result == SYSFS_FAILED)
		return;
	/* A module that the command loaded has counted from zero. */
	if (after.instance == before->instance)
		subtract(&after.counters, &before->counters);
	/* The command may have left its last line open. */
	fputc('\n', stderr);
	report(stderr, json, result == SYSFS_LOADED ? &after : NULL, "while the command ran");
}

void run_command(char **argv, bool json)
{
	struct module_state before;
	enum sysfs_result result = sysfs_read_module(&before);
	int wait_status;

	/* Whole lines, as what the command left running may write here too. */
	setlinebuf(stderr);
	if (result == SYSFS_NOT_LOADED) {
		load_module();
		result = sysfs_read_module(&before);
	}
	if (result == SYSFS_NOT_LOADED)
		warnx("the module is not loaded, so stacks will need frame pointers");
	if (result == SYSFS_LOADED)
		sysfs_clear_cuts();

	wait_status = child_run(argv);

	/* Nothing that befalls the report may replace the command's status. */
	signal(SIGPIPE, SIG_IGN);
	if (result != SYSFS_FAILED)
		report_since(&before, json);
	child_imitate(wait_status);
}
