// SPDX-License-Identifier: GPL-2.0
/*
 * A parser: a confined process that describes the pages of one image. It never
 * sees another, so a file that takes it over can lie only about itself.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cfi.h"
#include "child.h"
#include "parser.h"
#include "privilege.h"

#define MAX_VDSO_SIZE	(16 * LBRCS_PAGE_SIZE)

struct image {
	void *bytes;
	size_t size;
};

static int copy_vdso(const struct parser_job *job, struct image *image)
{
	static __u64 copy[MAX_VDSO_SIZE / sizeof(__u64)];

	*image = (struct image){ copy, job->mapping.end - job->mapping.start };
	if (image->size > sizeof(copy))
		return -EFBIG;
	return code_read_memory(job->tid, job->mapping.start, copy, image->size) ? 0 : -ESTALE;
}

static int map_file(const struct parser_job *job, struct image *image)
{
	int located = code_locate(job->tid, &job->mapping), file;
	struct image_id found;
	char path[32];

	/* Something else may be mapped there by now, and opening a device has effects. */
	code_identify(located, &found);
	if (!code_same_image(&found, &job->mapping.image))
		return -ESTALE;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", located);
	file = open(path, O_RDONLY);
	if (file < 0)
		return -errno;
	image->size = found.size;
	image->bytes = mmap(NULL, image->size, PROT_READ, MAP_PRIVATE, file, 0);
	if (image->bytes == MAP_FAILED)
		return -errno;
	close(file);
	close(located);
	return 0;
}

void parser_run(const void *argument)
{
	static struct lbrcs_rule rules[MAX_PAGE_RULES];
	const struct parser_job *job = argument;
	struct image image = { };
	struct cfi cfi;
	__u64 offset;
	int error;

	if (job->mapping.image.kind == IMAGE_VDSO)
		error = copy_vdso(job, &image);
	else
		error = map_file(job, &image);
	if (!error && privilege_limit_parser())
		error = -errno;
	if (write(CHILD_SOCKET, &error, sizeof(error)) < 0)
		return;

	if (error) {
		/* To leave with requests unread would reset the socket, and lose the message. */
		while (read(CHILD_SOCKET, &offset, sizeof(offset)) > 0)
			;
		return;
	}

	cfi_open(&cfi, image.bytes, image.size);
	while (read(CHILD_SOCKET, &offset, sizeof(offset)) > 0) {
		size_t count = cfi_describe_page(&cfi, offset, rules);

		if (write(CHILD_SOCKET, rules, count * sizeof(*rules)) < 0)
			return;
	}
}
