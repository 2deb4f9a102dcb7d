// SPDX-License-Identifier: GPL-2.0
/* Reaches into another process. Any call here can block, so only children make them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "code.h"

int code_locate(pid_t tid, const struct mapping *mapping)
{
	char path[80];

	snprintf(path, sizeof(path), "/proc/%d/map_files/%llx-%llx", tid, mapping->start,
		 mapping->end);
	return open(path, O_PATH);
}

static __u64 nanoseconds(struct statx_timestamp time)
{
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

void code_identify(int located, struct image_id *image)
{
	struct statx file;

	*image = (struct image_id){ .kind = IMAGE_NONE };
	/* Without AT_STATX_DONT_SYNC, this would wait for the server of a remote file. */
	if (statx(located, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &file) ||
	    !S_ISREG(file.stx_mode))
		return;
	*image = (struct image_id){
		.kind = IMAGE_FILE,
		.device = (__u64)file.stx_dev_major << 32 | file.stx_dev_minor,
		.inode = file.stx_ino,
		.size = file.stx_size,
		.modified = nanoseconds(file.stx_mtime),
		.changed = nanoseconds(file.stx_ctime),
	};
}

bool code_same_image(const struct image_id *a, const struct image_id *b)
{
	return !memcmp(a, b, sizeof(*a));
}

size_t code_read_memory(pid_t tid, __u64 address, void *buffer, size_t size)
{
	struct iovec here = { buffer, size }, there = { (void *)address, size };
	ssize_t copied = process_vm_readv(tid, &here, 1, &there, 1, 0);

	return copied < 0 ? 0 : copied;
}
