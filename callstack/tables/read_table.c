// SPDX-License-Identifier: GPL-2.0
/* Reads a table from its file, and never from a process's memory, which that could rewrite. */

#include <linux/jhash.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "read_table.h"
#include "util/stats.h"

/* The most code that is checksummed, and how much of it is read at a time. */
#define MAX_SUMMED	SZ_1G
#define SUM_BUFFER	SZ_16K

/* Belongs to one call of lbrcs_table_read(). */
struct reader {
	struct lbrcs_elf_source source;
	const struct lbrcs_origin *origin;
	struct lbrcs_table *table;
};

/* Context: Process context. Does not sleep. */
void lbrcs_origin_key(const struct lbrcs_origin *origin, struct lbrcs_table_key *key)
{
	if (origin->file)
		lbrcs_table_key_of(file_inode(origin->file), key);
	else
		*key = (struct lbrcs_table_key){ .ino = (unsigned long)origin->vdso,
						 .size = origin->vdso->size };
	key->with_sums = origin->with_sums;
}

static int read_exactly(struct lbrcs_elf_source *source, void *to, u64 offset, size_t size)
{
	const struct lbrcs_origin *origin = container_of(source, struct reader, source)->origin;
	loff_t position = offset;
	ssize_t got;

	if (offset > source->size || size > source->size - offset)
		return -ENOEXEC;
	if (origin->vdso) {
		memcpy(to, origin->vdso->data + offset, size);
		return 0;
	}
	for (; size; to += got, size -= got) {
		if (fatal_signal_pending(current))
			return -EINTR;
		got = kernel_read(origin->file, to, size, &position);
		/* A file system's own error codes must not pass for the parser's. */
		if (got <= 0)
			return -EIO;
	}
	return 0;
}

static void *allocate(struct lbrcs_elf_source *source, size_t size)
{
	return lbrcs_table_alloc(container_of(source, struct reader, source)->table, size);
}

static void reschedule(struct lbrcs_elf_source *source)
{
	cond_resched();
}

/* How many bytes there are from @address to the next multiple of @unit, or to @end. */
static size_t piece_at(u64 address, u64 end, size_t unit)
{
	return min_t(u64, unit - address % unit, end - address);
}

static int sum_segment(struct reader *reader, const struct lbrcs_segment *segment, u32 *sum,
		       u8 *buffer)
{
	const u64 end = segment->address + segment->size;
	u64 address = segment->address;
	size_t size, done, piece;
	int err;

	for (; address != end; address += size) {
		size = piece_at(address, end, SUM_BUFFER);
		err = read_exactly(&reader->source, buffer,
				   segment->offset + (address - segment->address), size);
		if (err)
			return err;
		for (done = 0; done < size; done += piece) {
			piece = piece_at(address + done, end, LBRCS_SUM_SIZE);
			*sum++ = jhash(buffer + done, piece, 0);
		}
		cond_resched();
	}
	return 0;
}

static int sum_code(struct reader *reader)
{
	struct lbrcs_table *table = reader->table;
	const struct lbrcs_segment *first = table->elf.segments, *segment;
	const struct lbrcs_segment *end = first + table->elf.nr_segments;
	int err = 0;
	u64 nr = 0;
	u8 *buffer;
	u32 *sum;

	for (segment = first; segment < end; segment++) {
		nr += lbrcs_segment_sums(segment);
		if (segment->executable && max(segment->size, nr * LBRCS_SUM_SIZE) > MAX_SUMMED)
			return -ENOEXEC;
	}
	table->sums = lbrcs_table_alloc(table, nr * sizeof(*sum));
	buffer = table->sums ? kmalloc(SUM_BUFFER, GFP_KERNEL | __GFP_NOWARN) : NULL;
	if (!buffer)
		return -ENOMEM;
	for (segment = first, sum = table->sums; segment < end && !err; segment++) {
		if (segment->executable)
			err = sum_segment(reader, segment, sum, buffer);
		sum += lbrcs_segment_sums(segment);
	}
	kfree(buffer);
	return err;
}

static int parse(struct reader *reader)
{
	int err = lbrcs_elf_read(&reader->source, &reader->table->elf);

	return !err && reader->origin->with_sums ? sum_code(reader) : err;
}

static int parse_file(struct reader *reader, struct file *file)
{
	const struct lbrcs_table_key *before = &reader->table->key;
	struct timespec64 now = current_time(file_inode(file));
	struct lbrcs_table_key after;
	const struct cred *own;
	int err;

	/* Until the clock has ticked, another write would leave the file's times as they are. */
	if (timespec64_compare(&before->ctime, &now) >= 0)
		schedule_timeout_killable(2);

	own = override_creds(file->f_cred);
	err = parse(reader);
	revert_creds(own);

	lbrcs_origin_key(reader->origin, &after);
	if (memcmp(before, &after, sizeof(after)) || mapping_writably_mapped(file->f_mapping))
		return -ESTALE;
	return err;
}

/**
 * lbrcs_table_read() - make the table of a file
 * @origin: the file
 * @account: who pays for the memory
 *
 * A file that is damaged or has no CFI gets an empty table, so that it is read
 * only once.
 *
 * Context: Process context. Sleeps for as long as the file system does.
 * Return: a new table, or NULL after an error that may pass.
 */
struct lbrcs_table *lbrcs_table_read(const struct lbrcs_origin *origin, unsigned int account)
{
	struct reader reader = {
		.source = { .read = read_exactly, .alloc = allocate, .yield = reschedule },
		.origin = origin,
	};
	struct lbrcs_table_key key;
	int err;

	lbrcs_origin_key(origin, &key);
	reader.source.size = key.size;
	reader.table = lbrcs_table_new(&key, account);
	if (!reader.table)
		return NULL;

	err = origin->file ? parse_file(&reader, origin->file) : parse(&reader);
	switch (err) {
	case 0:
		return reader.table;
	case -ENOEXEC:
		lbrcs_count(LBRCS_STAT_TABLES_DAMAGED, 1);
		fallthrough;
	case -ENODATA:
		lbrcs_table_clear(reader.table);
		return reader.table;
	case -EIO:
	case -EINTR:
		lbrcs_count(LBRCS_STAT_TABLES_UNREADABLE, 1);
		break;
	}
	lbrcs_table_discard(reader.table);
	return NULL;
}
