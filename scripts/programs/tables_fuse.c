// SPDX-License-Identifier: GPL-2.0
/*
 * A FUSE file system that never answers a read.
 *
 *	tables_fuse DIRECTORY
 *
 * Every number from 2 up is the name of a regular file. It prints "mounted",
 * and then "read N" for each request to read file N. Files from FIRST_DIRECT on
 * bypass the page cache, so a reader waits for the request itself, unkillably.
 */
#define FUSE_USE_VERSION 31
#include <err.h>
#include <errno.h>
#include <fuse3/fuse_lowlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CACHE_SECONDS	3600
#define FIRST_DIRECT	100
#define UNUSED		__attribute__((unused))

static struct stat attributes(fuse_ino_t inode)
{
	return (struct stat){
		.st_ino = inode,
		.st_mode = (inode == FUSE_ROOT_ID ? S_IFDIR : S_IFREG) | 0755,
		.st_nlink = 1,
		.st_size = 16384,
	};
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent UNUSED, const char *name)
{
	struct fuse_entry_param entry = {
		.ino = atoi(name),
		.attr = attributes(atoi(name)),
		.attr_timeout = CACHE_SECONDS,
		.entry_timeout = CACHE_SECONDS,
	};

	if (entry.ino > FUSE_ROOT_ID)
		fuse_reply_entry(request, &entry);
	else
		fuse_reply_err(request, ENOENT);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file UNUSED)
{
	struct stat status = attributes(inode);

	fuse_reply_attr(request, &status, CACHE_SECONDS);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	file->direct_io = inode >= FIRST_DIRECT;
	fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request UNUSED, fuse_ino_t inode, size_t size UNUSED,
		    off_t offset UNUSED, struct fuse_file_info *file UNUSED)
{
	dprintf(STDOUT_FILENO, "read %lu\n", inode);
}

int main(int argc, char **argv)
{
	static const struct fuse_lowlevel_ops operations = {
		.lookup = on_lookup,
		.getattr = on_getattr,
		.open = on_open,
		.read = on_read,
	};
	struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);
	struct fuse_session *session;

	if (argc != 2)
		errx(2, "usage: tables_fuse DIRECTORY");
	session = fuse_session_new(&arguments, &operations, sizeof(operations), NULL);
	if (!session || fuse_session_mount(session, argv[1]))
		errx(1, "cannot mount %s", argv[1]);
	dprintf(STDOUT_FILENO, "mounted\n");
	return !!fuse_session_loop(session);
}
