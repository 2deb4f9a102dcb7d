// SPDX-License-Identifier: GPL-2.0
/* The command line. */
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lbrcs_version.h"
#include "lbrctl.h"

#define SEE_HELP "; see 'lbrctl --help'"

static const char help[] =
	"Usage: lbrctl status [--json]\n"
	"       lbrctl run [--json] -- COMMAND...\n"
	"\n"
	"  status      say whether lbr_callstack works, how well, and what to do\n"
	"  run         load the module, run a profiler, and report on its stacks\n"
	"    --json    say it as one JSON object\n"
	"  --help      show this text\n"
	"  --version   show the version\n"
	"\n"
	"Exit status: 0 working, 1 failure, 2 wrong usage, 3 not loaded, 6 switched off.\n"
	"Without unwind tables: 4 unsupported CPU, 5 LBR hidden, 7 LBR held by another user.\n"
	"That of run is the command's. See lbrctl(8).\n";

/* What getopt_long() returns for a word that is no option, when it keeps their order. */
#define OPERAND	1

struct arguments {
	const char *command;
	/* The words after the command and its options. */
	char **rest;
	bool json;
};

/* Returns false if there is nothing more to do. */
static bool parse(int argc, char **argv, struct arguments *arguments)
{
	static const struct option options[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "json", no_argument, NULL, 'j' },
		{ "version", no_argument, NULL, 'V' },
		{ }
	};
	int option;

	while ((option = getopt_long(argc, argv, "-hV", options, NULL)) != -1) {
		switch (option) {
		case OPERAND:
			/* The options that follow a profiler's name are its own. */
			if (arguments->command) {
				arguments->rest = &argv[optind - 1];
				return true;
			}
			arguments->command = optarg;
			break;
		case 'j':
			arguments->json = true;
			break;
		case 'h':
			fputs(help, stdout);
			return false;
		case 'V':
			puts("lbrctl " LBRCS_VERSION);
			return false;
		default:
			errx(EXIT_USAGE, "wrong usage" SEE_HELP);
		}
	}
	if (!arguments->command && optind >= argc)
		errx(EXIT_USAGE, "give a command: status or run" SEE_HELP);
	if (!arguments->command)
		arguments->command = argv[optind++];
	arguments->rest = &argv[optind];
	return true;
}

static int dispatch(const struct arguments *arguments)
{
	const char *command = arguments->command;
	bool run = !strcmp(command, "run");

	if (!run && strcmp(command, "status"))
		errx(EXIT_USAGE, "unknown command '%s'" SEE_HELP, command);
	if (run && !*arguments->rest)
		errx(EXIT_USAGE, "run needs a command, as in 'lbrctl run -- perf record -g make'");
	if (!run && *arguments->rest)
		errx(EXIT_USAGE, "unexpected argument '%s'" SEE_HELP, *arguments->rest);

	if (run)
		run_command(arguments->rest, arguments->json);
	return status_command(arguments->json);
}

int main(int argc, char **argv)
{
	struct arguments arguments = { };
	int status = parse(argc, argv, &arguments) ? dispatch(&arguments) : EXIT_SUCCESS;

	if (fflush(stdout))
		err(EXIT_FAILURE, "cannot write the output");
	return status;
}
