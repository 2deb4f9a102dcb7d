/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_FORMAT_H
#define LBRCTL_FORMAT_H

#include <stdbool.h>
#include <stdio.h>

/* Begins a line of a report with its label, which may be empty. */
#define LABEL	"%-9s"

/* Returned by value, so that percent(a, b).text can be an argument. */
struct percentage {
	char text[16];
};

/* Says "100%" and "0%" only where they are exact. */
struct percentage percent(unsigned long long part, unsigned long long whole);

const char *plural(unsigned long long count);
unsigned long long kibibytes(unsigned long long bytes);

const char *json_bool(bool value);
/* Prints @before as it is, and then @text as a JSON string. */
void json_string(FILE *out, const char *before, const char *text);

#endif
