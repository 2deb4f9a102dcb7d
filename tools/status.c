// SPDX-License-Identifier: GPL-2.0
/* lbrctl status: the report, with the counts since loading. */
#include <stdlib.h>

#include "lbrctl.h"
#include "report.h"

int status_command(bool json)
{
	struct module_state state;
	enum sysfs_result result = sysfs_read_module(&state);

	if (result == SYSFS_FAILED)
		return EXIT_FAILURE;
	return report(stdout, json, result == SYSFS_LOADED ? &state : NULL, "since loading");
}
