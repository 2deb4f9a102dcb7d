/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_PARSER_H
#define LBRCTL_PARSER_H

#include "code.h"

struct parser_job {
	pid_t tid;
	struct mapping mapping;
};

/*
 * The body of a parser process; @job is a struct parser_job.
 *
 * Before it looks at the image it sends an int: 0, -ESTALE if the thread no
 * longer maps that image, or another negative errno. After a 0 it answers each
 * __u64, the offset of a page, with what cfi_describe_page() gives.
 */
void parser_run(const void *job);

#endif
