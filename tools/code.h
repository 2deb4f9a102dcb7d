/* SPDX-License-Identifier: GPL-2.0 */
/* How the helper's processes name a page of code to one another. */
#ifndef LBRCTL_CODE_H
#define LBRCTL_CODE_H

#include <lbr_callstack.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define PAGE_OF(address)	((address) & ~(__u64)(LBRCS_PAGE_SIZE - 1))

enum image_kind {
	IMAGE_NONE,	/* anonymous memory, a device, or a file that we may not see */
	IMAGE_FILE,
	IMAGE_VDSO,
};

/*
 * Equal for images with equal contents. A process can write to its vDSO, so
 * each has an identity of its own: @inode is the ticket's space.
 */
struct image_id {
	__u64 kind;
	__u64 device, inode, size, modified, changed;
};

struct mapping {
	__u64 start, end;
	struct image_id image;
};

struct code_page {
	__u64 address;
	__u64 offset;	/* in the image */
	struct mapping mapping;
	bool guessed;	/* no frame needs it yet */
};

/* An O_PATH descriptor of the mapped file, even if deleted or in another namespace; or -1. */
int code_locate(pid_t tid, const struct mapping *mapping);

/* Sets @image for what code_locate() found. Only a regular file has a kind. */
void code_identify(int located, struct image_id *image);

bool code_same_image(const struct image_id *a, const struct image_id *b);

/* Copies up to @size bytes, as far as they can be read, and returns how many. */
size_t code_read_memory(pid_t tid, __u64 address, void *buffer, size_t size);

#endif
