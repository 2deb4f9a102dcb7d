// SPDX-License-Identifier: GPL-2.0
/* The command line. */
#include <err.h>
#include <getopt.h>
#include <lbr_callstack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lbrctl.h"

#define SEE_HELP "; see 'lbrctl --help'"

static const char help[] =
	"Usage: lbrctl status [--json]\n"
	"       lbrctl serve [--daemon]\n"
	"\n"
	"  status      say whether lbr_callstack works and, if not, what to do\n"
	"    --json    say it as one JSON object\n"
	"  serve       no longer needed; only holds /dev/lbr_callstack open (as root)\n"
	"    --daemon  go to the background once serving\n"
	"  --help      show this text\n"
	"  --version   show the version\n"
	"\n"
	"Exit status: 0 working, 1 failure, 2 wrong usage, 3 not loaded, 4 unsupported CPU,\n"
	"5 LBR hidden, 6 switched off, 7 LBR held by another user. See lbrctl(8).\n";

static int run(int argc, char **argv)
{
	static const struct option options[] = {
		{ "daemon", no_argument, NULL, 'd' },
		{ "help", no_argument, NULL, 'h' },
		{ "json", no_argument, NULL, 'j' },
		{ "version", no_argument, NULL, 'V' },
		{ }
	};
	bool detach = false, json = false;
	const char *command;
	int option;

	while ((option = getopt_long(argc, argv, "hV", options, NULL)) != -1) {
		switch (option) {
		case 'd':
			detach = true;
			break;
		case 'j':
			json = true;
			break;
		case 'h':
			fputs(help, stdout);
			return EXIT_SUCCESS;
		case 'V':
			puts("lbrctl " LBRCS_VERSION);
			return EXIT_SUCCESS;
		default:
			errx(EXIT_USAGE, "wrong usage" SEE_HELP);
		}
	}

	if (optind >= argc)
		errx(EXIT_USAGE, "give a command, status or serve" SEE_HELP);
	command = argv[optind];
	if (strcmp(command, "status") && strcmp(command, "serve"))
		errx(EXIT_USAGE, "unknown command '%s'" SEE_HELP, command);
	if (optind + 1 < argc)
		errx(EXIT_USAGE, "unexpected argument '%s'" SEE_HELP, argv[optind + 1]);

	if (!strcmp(command, "status")) {
		if (detach)
			errx(EXIT_USAGE, "--daemon goes with serve, not status");
		return status_command(json);
	}
	if (json)
		errx(EXIT_USAGE, "--json goes with status, not serve");
	return serve_command(detach);
}

int main(int argc, char **argv)
{
	int status = run(argc, argv);

	if (fflush(stdout))
		err(EXIT_FAILURE, "cannot write the output");
	return status;
}
