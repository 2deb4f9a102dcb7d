// SPDX-License-Identifier: GPL-2.0
/*
 * Makes and changes mappings of code, and prints what ROUNDS of that cost on all
 * CPUs, as one line of JSON.
 *
 *	bench_mappings METER ROUNDS ACTION FILE [MAPPINGS anonymous|file]
 *
 * bench_meter.h lists the meters, and actions[] the actions. FILE is a shared
 * library or, for "exec", bench_exec. The process first gets MAPPINGS more pages
 * of code, each a mapping of its own: anonymous memory, or the library's.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "bench_meter.h"
#include "bench_tables.h"

#define PAGE		4096L
#define CODE		(PROT_READ | PROT_EXEC)
#define DATA		(PROT_READ | PROT_WRITE)
#define ANONYMOUS	(MAP_PRIVATE | MAP_ANONYMOUS)
#define ARENA_PAGES	3
#define RET		0xc3

static char *path;
static int pending;

static struct {
	int file;
	char *bytes;
	long size, code_offset, code_size;
} library;

/* Free addresses in the middle of the other mappings, and the page there that is flipped. */
static char *gap, *page;
/* The file that is rewritten. */
static int scratch;

static void check(bool success, const char *what)
{
	if (!success)
		err(1, "%s", what);
}

static void *map(void *address, long size, int protection, int flags, int file, long offset)
{
	address = mmap(address, size, protection, flags | (address ? MAP_FIXED_NOREPLACE : 0),
		       file, offset);
	check(address != MAP_FAILED, "mmap");
	return address;
}

static void read_library(void)
{
	const Elf64_Phdr *segments;
	const Elf64_Ehdr *header;
	struct stat status;

	library.file = open(path, O_RDONLY);
	check(library.file >= 0 && !fstat(library.file, &status), path);
	library.size = status.st_size;
	library.bytes = malloc(library.size);
	check(library.bytes && read(library.file, library.bytes, library.size) == library.size,
	      path);
	header = (const void *)library.bytes;
	segments = (const void *)(library.bytes + header->e_phoff);
	for (int i = 0; i < header->e_phnum; i++) {
		if (segments[i].p_type == PT_LOAD && segments[i].p_flags & PF_X) {
			library.code_offset = segments[i].p_offset & -PAGE;
			library.code_size = segments[i].p_offset % PAGE + segments[i].p_filesz;
		}
	}
}

/* A hole after each mapping keeps the kernel from merging them. */
static void add_mappings(long count, bool of_file)
{
	const long size = (2 * count + ARENA_PAGES + 2) * PAGE;
	char *start = map(NULL, size, PROT_NONE, ANONYMOUS, -1, 0);

	check(!munmap(start, size), "munmap");
	gap = start + (count / 2 * 2 + 1) * PAGE;
	for (long n = 0; n < count; n++) {
		char *address = start + (2 * n + 1 + (n < count / 2 ? 0 : ARENA_PAGES + 1)) * PAGE;

		if (of_file)
			map(address, PAGE, CODE, MAP_PRIVATE, library.file, library.code_offset);
		else
			map(address, PAGE, CODE, ANONYMOUS, -1, 0);
	}
}

static void flip_in(long pages, long rounds)
{
	if (!page) {
		memset(map(gap, pages * PAGE, DATA, ANONYMOUS, -1, 0), RET, pages * PAGE);
		check(!mprotect(gap, pages * PAGE, CODE), "mprotect");
		page = gap + pages / 2 * PAGE;
	}
	while (rounds--) {
		check(!mprotect(page, PAGE, DATA), "mprotect");
		*page = rounds;
		check(!mprotect(page, PAGE, CODE), "mprotect");
	}
}

static void flip_alone(long rounds)
{
	flip_in(1, rounds);
}

/* Each flip splits a mapping in three, and merges them again. */
static void flip_in_arena(long rounds)
{
	flip_in(ARENA_PAGES, rounds);
}

static void reap(pid_t child)
{
	int status;

	check(child > 0 && waitpid(child, &status, 0) == child, "cannot run a child");
	if (status)
		errx(1, "a child failed");
}

static void *idle(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static void fork_threaded(long rounds)
{
	static pthread_t thread;

	if (!thread && pthread_create(&thread, NULL, idle, NULL))
		errx(1, "cannot start a thread");
	while (rounds--) {
		pid_t child = fork();

		if (!child)
			_exit(0);
		reap(child);
	}
}

/* No two versions are alike. None is run: a page fault would only add to the stock cost. */
static void *write_and_map(int file)
{
	++*(long *)(library.bytes + library.code_offset);
	check(pwrite(file, library.bytes, library.size, 0) == library.size, "write");
	return map(NULL, library.code_size, CODE, MAP_PRIVATE, file, library.code_offset);
}

static void unmap(void *code)
{
	check(!munmap(code, library.code_size), "munmap");
}

static int new_memfd(void)
{
	int file = memfd_create("code", 0);

	check(file >= 0, "memfd_create");
	return file;
}

static int new_file(void)
{
	char name[] = "/dev/shm/bench-XXXXXX";
	int file = mkstemp(name);

	check(file >= 0 && !unlink(name), name);
	return file;
}

static void fresh_memfd(long rounds)
{
	while (rounds--) {
		int file = new_memfd();

		unmap(write_and_map(file));
		close(file);
	}
}

static void overwrite(long rounds)
{
	while (rounds--)
		unmap(write_and_map(scratch));
}

static void truncate_and_write(long rounds)
{
	while (rounds--) {
		check(!ftruncate(scratch, 0), "ftruncate");
		unmap(write_and_map(scratch));
	}
}

static void execute(long rounds)
{
	char rest[24];
	pid_t child = 0;

	snprintf(rest, sizeof(rest), "%ld", rounds - 1);
	if (posix_spawn(&child, path, NULL, NULL, (char *[]){ path, rest, NULL }, environ))
		errx(1, "cannot run %s", path);
	reap(child);
}

static const struct action {
	const char *name;
	void (*run)(long rounds);
	int (*create)(void);	/* the kind of file that it writes, if any */
} actions[] = {
	{ "flip", flip_alone, NULL },
	{ "flip-in-arena", flip_in_arena, NULL },
	{ "fork", fork_threaded, NULL },
	{ "memfd", fresh_memfd, new_memfd },
	{ "overwrite", overwrite, new_file },
	{ "truncate", truncate_and_write, new_file },
	{ "exec", execute, NULL },
};

static const struct action *find_action(const char *name)
{
	for (size_t n = 0; n < sizeof(actions) / sizeof(*actions); n++) {
		if (!strcmp(name, actions[n].name))
			return &actions[n];
	}
	errx(2, "unknown action: %s", name);
}

/*
 * Lets the work that was put off get done: the module's loads, and what it or the
 * kernel frees after a grace period of RCU. One such free may queue another.
 */
static void settle(void)
{
	wait_for_tables(pending);
	for (int n = 0; n < 3; n++) {
		/* This waits for a grace period. A kernel with nohz_full= refuses it. */
		if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0))
			usleep(50000);
	}
}

/* Adds @rounds to @meter, and returns the cost of one. */
static double span(struct meter *meter, const struct action *action, long rounds)
{
	long spent[COSTS];

	meter_start(meter);
	action->run(rounds);
	/* A clock would count the waiting, and not the work. */
	if (counting)
		settle();
	meter_stop(meter);
	for (int item = 0; item < COSTS; item++)
		spent[item] = meter->end[item] - meter->start[item];
	return (double)(counting ? spent[KERNEL] - spent[NMI] - spent[TIMER] : spent[CYCLES]) /
	       rounds;
}

/* A module that passed such files over would look cheap, so show that one gets a table. */
static long table_of_one(const struct action *action)
{
	long before = tables_bytes(), bytes;
	int file = action->create();
	void *code = write_and_map(file);

	settle();
	bytes = tables_bytes() - before;
	unmap(code);
	close(file);
	return bytes;
}

static void measure(const struct action *action, long rounds)
{
	struct meter meter = { .scope = ALL_CPUS, .profile = PROFILE_OUTSIDE };
	double first, last;

	settle();
	printf("{");
	if (action->create)
		printf("\"table\": %ld, ", table_of_one(action));
	settle();
	if (action->create == new_file) {
		first = span(&meter, action, rounds / 10);
		span(&meter, action, rounds - rounds / 10 * 2);
		last = span(&meter, action, rounds / 10);
		printf("\"growth\": %f, ", last / first);
	} else {
		span(&meter, action, rounds);
	}
	meter_print(&meter);
}

int main(int argc, char **argv)
{
	const struct action *action;

	if (argc != 5 && argc != 7)
		errx(2, "usage: bench_mappings METER ROUNDS ACTION FILE [MAPPINGS KIND]");
	set_up_meter(argv[1]);
	action = find_action(argv[3]);
	path = argv[4];
	pending = open_pending();
	read_library();
	scratch = new_file();
	add_mappings(argc == 7 ? atol(argv[5]) : 0, argc == 7 && !strcmp(argv[6], "file"));
	/* What happens only once, such as the load of a program's table, is not measured. */
	action->run(1);
	measure(action, atol(argv[2]));
	return 0;
}
