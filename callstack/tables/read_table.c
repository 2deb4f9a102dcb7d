// SPDX-License-Identifier: GPL-2.0
/*
 * Reads a table from its file, and never from a process's memory, which that could
 * rewrite. Any task may copy a table of ordinary size from the page cache, as that
 * waits for nobody. Only a worker calls the file system, or works for long.
 */

#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/uio.h>

#include "read_table.h"

/* A table of ordinary size, and about as much computation as it takes to copy one. */
#define ORDINARY_BYTES	SZ_8M
#define ORDINARY_YIELDS	64

/**
 * struct reader - the state of one call of lbrcs_table_read()
 * @source: for the parser
 * @table: the result
 * @buffer: room for one read, or NULL if the reader is no worker
 * @window: the bytes that were fetched last: in @page, in @buffer or in a vDSO
 * @start: their offset in the file
 * @size: how many there are
 * @page: a reference to a page of the page cache, or NULL
 * @yields: how often the parser has paused
 * @needs_worker: the reader is none, and has met something that takes one
 */
struct reader {
	struct lbrcs_elf_source source;
	struct lbrcs_table *table;
	void *buffer;
	const void *window;
	u64 start;
	size_t size;
	struct page *page;
	unsigned int yields;
	bool needs_worker;
};

static int leave_to_worker(struct reader *reader)
{
	reader->needs_worker = true;
	return -EWOULDBLOCK;
}

/* Between any two pieces of work. Returns an error if the read is to end. */
static int take_breath(struct reader *reader)
{
	cond_resched();
	if (!lbrcs_table_is_dropped(reader->table) && !fatal_signal_pending(current))
		return 0;
	/* Others may want the table of a task that is killed. */
	return reader->buffer ? -EINTR : leave_to_worker(reader);
}

static void release_page(struct reader *reader)
{
	if (reader->page)
		put_page(reader->page);
	reader->page = NULL;
}

/*
 * The process may map any byte of this file, and a page fault asks neither security
 * modules nor fanotify. kernel_read() would ask both, as if a stranger were reading.
 */
static ssize_t read_file(struct file *file, void *buffer, u64 offset)
{
	struct kvec vector = { buffer, LBRCS_READ_SIZE };
	const struct cred *own = override_creds(file->f_cred);
	/* Without __GFP_FS, the file system's allocations cannot invoke the OOM killer. */
	const unsigned int flags = memalloc_nofs_save();
	struct iov_iter iter;
	struct kiocb kiocb;
	ssize_t got;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_flags &= ~IOCB_DIRECT;
	kiocb.ki_pos = offset;
	iov_iter_kvec(&iter, ITER_DEST, &vector, 1, vector.iov_len);
	got = file->f_op->read_iter(&kiocb, &iter);
	memalloc_nofs_restore(flags);
	revert_creds(own);
	return got;
}

/* Moves the window to @offset. */
static int fetch(struct reader *reader, u64 offset)
{
	struct file *file = reader->table->origin.file;
	int err = take_breath(reader);
	ssize_t got;

	if (err)
		return err;
	release_page(reader);
	reader->size = 0;
	reader->start = offset & PAGE_MASK;
	reader->page = find_get_page(file->f_mapping, offset >> PAGE_SHIFT);
	if (reader->page && PageUptodate(reader->page) && !PageHWPoison(reader->page)) {
		reader->window = page_address(reader->page);
		reader->size = PAGE_SIZE;
		return 0;
	}
	release_page(reader);
	if (!reader->buffer)
		return leave_to_worker(reader);

	got = read_file(file, reader->buffer, reader->start);
	/* A file system's own error codes must not pass for the parser's. */
	if (got <= (ssize_t)offset_in_page(offset))
		return -EIO;
	reader->window = reader->buffer;
	reader->size = got;
	return 0;
}

static int read_exactly(struct lbrcs_elf_source *source, void *to, u64 offset, size_t size)
{
	struct reader *reader = container_of(source, struct reader, source);
	size_t piece;
	int err;

	if (offset > source->size || size > source->size - offset)
		return -ENOEXEC;
	for (; size; to += piece, offset += piece, size -= piece) {
		err = offset - reader->start < reader->size ? 0 : fetch(reader, offset);
		if (err)
			return err;
		piece = min_t(u64, size, reader->start + reader->size - offset);
		memcpy(to, reader->window + (offset - reader->start), piece);
	}
	return 0;
}

/* A worker reclaims a little for a table, and any other task not at all. */
static void *allocate(struct lbrcs_elf_source *source, size_t size)
{
	struct reader *reader = container_of(source, struct reader, source);
	const gfp_t gfp = reader->buffer ? GFP_KERNEL | __GFP_NORETRY : GFP_NOWAIT;
	void *memory = ERR_PTR(-ENOMEM);

	if (reader->buffer || reader->table->bytes + size <= ORDINARY_BYTES)
		memory = lbrcs_table_alloc(reader->table, size, gfp | __GFP_NOWARN);
	if (!reader->buffer && memory == ERR_PTR(-ENOMEM))
		leave_to_worker(reader);
	return IS_ERR(memory) ? NULL : memory;
}

static void give_back(struct lbrcs_elf_source *source, void *memory)
{
	lbrcs_table_free(container_of(source, struct reader, source)->table, memory);
}

static int pause(struct lbrcs_elf_source *source)
{
	struct reader *reader = container_of(source, struct reader, source);

	if (++reader->yields == ORDINARY_YIELDS) {
		if (!reader->buffer)
			return leave_to_worker(reader);
		/* A worker is favoured for the sake of I/O, and not to compute for seconds. */
		set_user_nice(current, 0);
	}
	return take_breath(reader);
}

/**
 * lbrcs_table_read() - fill in a table
 * @table: from lbrcs_table_begin(). After an error it is as it was.
 * @buffer: %LBRCS_READ_SIZE bytes if the caller is a worker, else NULL
 *
 * Context: Process context. A worker sleeps for as long as the file system does.
 * Return: as lbrcs_elf_read(); -ESTALE if the file has changed meanwhile; -EINTR
 * if the read was given up; or -EWOULDBLOCK if it takes a worker.
 */
int lbrcs_table_read(struct lbrcs_table *table, void *buffer)
{
	const struct lbrcs_origin *origin = &table->origin;
	struct reader reader = {
		.source = { table->size, read_exactly, allocate, give_back, pause },
		.table = table,
		.buffer = buffer,
	};
	int err;

	if (origin->vdso) {
		reader.window = origin->vdso->data;
		reader.size = table->size;
	}
	err = lbrcs_elf_read(&reader.source, &table->elf);
	release_page(&reader);
	if (reader.needs_worker)
		err = -EWOULDBLOCK;
	else if (origin->file && (!lbrcs_table_has_version(table) ||
				  mapping_writably_mapped(origin->file->f_mapping)))
		err = -ESTALE;
	if (err)
		lbrcs_table_clear(table);
	return err;
}
