// SPDX-License-Identifier: GPL-2.0
/*
 * A FUSE file system that answers no read until it gets SIGUSR1.
 *
 *	tables_fuse DIRECTORY FILE
 *
 * Every number from 2 up is the name of a copy of FILE. It prints "mounted", and
 * then "read N SIZE" for each request to read file N. Files from FIRST_DIRECT on
 * bypass the page cache, so a reader waits for the request itself, unkillably.
 */
#define FUSE_USE_VERSION 31
#include <err.h>
#include <errno.h>
#include <fuse3/fuse_lowlevel.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CACHE_SECONDS	3600
#define FIRST_DIRECT	100
#define UNUSED		__attribute__((unused))

struct request {
	fuse_req_t handle;
	struct fuse_bufvec data;
	struct request *next;
};

static int contents;
static off_t file_size;
static sigset_t recovery;

/* Protects the two below. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct request *unanswered;
static int recovered;

static struct stat attributes(fuse_ino_t inode)
{
	return (struct stat){
		.st_ino = inode,
		.st_mode = (inode == FUSE_ROOT_ID ? S_IFDIR : S_IFREG) | 0755,
		.st_nlink = 1,
		.st_size = file_size,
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
	/* Or a second open would wait for the pages that are being read, to drop them. */
	file->keep_cache = 1;
	fuse_reply_open(request, file);
}

static void answer_if_recovered(void)
{
	while (recovered && unanswered) {
		struct request *request = unanswered;

		unanswered = request->next;
		fuse_reply_data(request->handle, &request->data, FUSE_BUF_NO_SPLICE);
		free(request);
	}
}

static void on_read(fuse_req_t handle, fuse_ino_t inode, size_t size, off_t offset,
		    struct fuse_file_info *file UNUSED)
{
	struct request *request = malloc(sizeof(*request));

	if (!request)
		err(1, "malloc");
	dprintf(STDOUT_FILENO, "read %lu %zu\n", inode, size);
	pthread_mutex_lock(&lock);
	*request = (struct request){ handle, FUSE_BUFVEC_INIT(size), unanswered };
	request->data.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
	request->data.buf[0].fd = contents;
	request->data.buf[0].pos = offset;
	unanswered = request;
	answer_if_recovered();
	pthread_mutex_unlock(&lock);
}

static void *await_recovery(void *unused)
{
	while (sigwaitinfo(&recovery, NULL) < 0)
		continue;
	pthread_mutex_lock(&lock);
	recovered = 1;
	answer_if_recovered();
	pthread_mutex_unlock(&lock);
	return unused;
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
	pthread_t thread;

	if (argc != 3)
		errx(2, "usage: tables_fuse DIRECTORY FILE");
	contents = open(argv[2], O_RDONLY);
	if (contents < 0)
		err(1, "%s", argv[2]);
	file_size = lseek(contents, 0, SEEK_END);

	sigaddset(&recovery, SIGUSR1);
	sigprocmask(SIG_BLOCK, &recovery, NULL);
	if (pthread_create(&thread, NULL, await_recovery, NULL))
		errx(1, "cannot start a thread");
	session = fuse_session_new(&arguments, &operations, sizeof(operations), NULL);
	if (!session || fuse_session_mount(session, argv[1]))
		errx(1, "cannot mount %s", argv[1]);
	dprintf(STDOUT_FILENO, "mounted\n");
	return !!fuse_session_loop(session);
}
