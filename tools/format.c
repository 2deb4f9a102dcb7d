// SPDX-License-Identifier: GPL-2.0
/* Numbers for people, and values for JSON. */
#include <ctype.h>

#include "format.h"

struct percentage percent(unsigned long long part, unsigned long long whole)
{
	struct percentage result;
	double share;

	if (!part)
		return (struct percentage){ "0%" };
	if (part >= whole)
		return (struct percentage){ "100%" };
	share = 100.0 * part / whole;
	if (share < 0.1)
		return (struct percentage){ "<0.1%" };
	if (share > 99.9)
		return (struct percentage){ ">99.9%" };
	snprintf(result.text, sizeof(result.text), "%.1f%%", share);
	return result;
}

const char *plural(unsigned long long count)
{
	return count == 1 ? "" : "s";
}

unsigned long long kibibytes(unsigned long long bytes)
{
	return (bytes + 1023) / 1024;
}

const char *json_bool(bool value)
{
	return value ? "true" : "false";
}

void json_string(FILE *out, const char *before, const char *text)
{
	fprintf(out, "%s\"", before);
	for (; *text; text++) {
		unsigned char byte = *text;

		if (byte == '"' || byte == '\\')
			fprintf(out, "\\%c", byte);
		else
			fprintf(out, isprint(byte) ? "%c" : "\\u%04x", byte);
	}
	fputc('"', out);
}
