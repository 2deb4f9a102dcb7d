// SPDX-License-Identifier: GPL-2.0
/*
 * Maps, changes and calls builds of tables_library.c, as its arguments say.
 *
 *	tables_steps STEP [ARGUMENT]... [STEP [ARGUMENT]...]...
 *
 * steps[] lists the steps. Those that take a sample end in mark(), whose
 * getsid() the tests trace. harness/steps.py has their true stacks.
 * -DPADDING sets the size of a frame that all of them pass through.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include "flow.h"
#include "tables_library.h"

#define DEPTH		40
/* The library is linked for the first slot, so that dlopen() puts it there too. */
#define FIRST_SLOT	0x70000000UL
#define SLOT_SIZE	(1UL << 20)
#define RX		(PROT_READ | PROT_EXEC)
#define RW		(PROT_READ | PROT_WRITE)
#define PAGE		4096
#ifndef PADDING
#define PADDING		200
#endif

static char *slot = (char *)FIRST_SLOT;
static void *handle, *decoy_address;
/* How often the calls that map code or fork have slept. */
static long sleeps;

static FRAME void mark(long unused __attribute__((unused)))
{
	long number = SYS_getsid;

	asm volatile("xor %%ebp, %%ebp; syscall" : "+a"(number) : "D"(0) : "rbp", "rcx", "r11");
}

/* Marks under more frames than the LBR holds. The library's constructor calls it too. */
FRAME void dive(void)
{
	char frame[PADDING];

	keep(frame);
	descend(DEPTH, mark, 0);
	burn(1);
}

static FRAME void paddle(void)
{
	mark(0);
	burn(1);
}

static FRAME void toil(void)
{
	burn(1000000);
}

static FRAME void note_decoy(void)
{
	decoy_address = __builtin_return_address(0);
}

/* Gives a return address that follows an indirect call, and so could be anyone's. */
static FRAME void decoy(void (*function)(void))
{
	function();
	burn(1);
}

static FRAME void enter(void (*next)(void))
{
	void (*relay)(void (*next)(void), void *decoy);

	relay = (void *)(slot + ((Elf64_Ehdr *)slot)->e_entry - FIRST_SLOT);
	relay(next, decoy_address);
	burn(1);
}

static int open_file(const char *path, int flags)
{
	int fd = open(path, flags | O_CLOEXEC);

	check(fd >= 0, path);
	return fd;
}

static void read_file(const char *path, void *buffer, size_t size)
{
	int fd = open_file(path, O_RDONLY);

	check(read(fd, buffer, size) >= 0, path);
	close(fd);
}

static long read_number(const char *path)
{
	char text[32] = "";

	read_file(path, text, sizeof(text) - 1);
	return atol(text);
}

static void copy_file(const char *path, int to)
{
	int from = open_file(path, O_RDONLY);

	check(sendfile(to, from, NULL, SLOT_SIZE) > 0, path);
	close(from);
}

static long voluntary_switches(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

/* As check(), and adds to @sleeps. */
#define check_counted(ok, what)			\
	do {					\
		sleeps -= voluntary_switches();	\
		check(ok, what);		\
		sleeps += voluntary_switches();	\
	} while (0)

static void map_and_close(int fd, int protection)
{
	check_counted(mmap(slot, SLOT_SIZE, protection, MAP_PRIVATE | MAP_FIXED, fd, 0) == slot,
		      "mmap");
	close(fd);
}

static void map_file(const char *path, int protection)
{
	map_and_close(open_file(path, O_RDONLY), protection);
}

static void *map_anonymous(void *address, size_t size, int flags)
{
	address = mmap(address, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
	check(address != MAP_FAILED, "mmap");
	return address;
}

static void start_threads(const char *count, void *(*run)(void *))
{
	pthread_t thread;

	for (long n = atol(count); n; n--)
		check(!pthread_create(&thread, NULL, run, NULL), "pthread_create");
}

static void *idle(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static int mappers_end;

static void *map_data(void *unused)
{
	while (!__atomic_load_n(&mappers_end, __ATOMIC_RELAXED))
		munmap(map_anonymous(NULL, 16 * PAGE, MAP_POPULATE), 16 * PAGE);
	return unused;
}

static void flip(void *page, long rounds)
{
	while (rounds--)
		check(!mprotect(page, PAGE, RW) && !mprotect(page, PAGE, RX), "mprotect");
}

static void *flip_own_page(void *rounds)
{
	flip(map_anonymous(NULL, PAGE, MAP_POPULATE), (long)rounds);
	return NULL;
}

static char *slot_at(const char *number)
{
	return (char *)FIRST_SLOT + atoi(number) * SLOT_SIZE;
}

#define STEP(name) static FRAME void step_##name(char **words __attribute__((unused)))

/* Samples with no library on the stack. */
STEP(dive)
{
	dive();
	burn(1);
}

/* Samples through the library, whose record has left the LBR by then. */
STEP(deep)
{
	enter(dive);
	burn(1);
}

/* Samples through the library, whose record is still there. */
STEP(shallow)
{
	enter(paddle);
	burn(1);
}

/* Works below the library, for that many times two million instructions. */
STEP(work)
{
	for (int i = atoi(words[0]); i; i--)
		enter(toil);
}

STEP(dlopen)
{
	handle = dlopen(words[0], RTLD_NOW);
	if (!handle)
		errx(1, "%s", dlerror());
	if ((unsigned long)dlsym(handle, "relay") - FIRST_SLOT >= SLOT_SIZE)
		errx(1, "%s is not at its own address", words[0]);
}

STEP(dlclose)
{
	check(!dlclose(handle), "dlclose");
}

/* Chooses the address for the steps that follow. */
STEP(slot)
{
	slot = slot_at(words[0]);
}

STEP(mmap)
{
	map_file(words[0], RX);
}

STEP(mmap_data)
{
	map_file(words[0], PROT_READ);
}

STEP(mprotect)
{
	check_counted(!mprotect(slot, SLOT_SIZE, RX), "mprotect");
}

/* Maps a new memfd that has the bytes of a file. */
STEP(memfd)
{
	int fd = memfd_create("code", MFD_CLOEXEC);

	copy_file(words[0], fd);
	map_and_close(fd, RX);
}

/* Makes the slot's first page writable and then executable, that many times. */
STEP(flip)
{
	sleeps -= voluntary_switches();
	flip(slot, atol(words[0]));
	sleeps += voluntary_switches();
}

/* The same in four threads at once, each with an anonymous page of its own. */
STEP(flip_in_threads)
{
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		check(!pthread_create(&threads[i], NULL, flip_own_page, (void *)atol(words[0])),
		      "pthread_create");
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}

/* Starts that many threads, which do nothing. */
STEP(idlers)
{
	start_threads(words[0], idle);
}

/* Starts that many threads, which keep the mmap lock busy by mapping data. */
STEP(mappers)
{
	start_threads(words[0], map_data);
}

STEP(end_mappers)
{
	__atomic_store_n(&mappers_end, 1, __ATOMIC_RELAXED);
}

/* Moves the mapping to another slot, and chooses that. */
STEP(mremap)
{
	slot = mremap(slot, SLOT_SIZE, SLOT_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, slot_at(words[0]));
	check(slot != MAP_FAILED, "mremap");
}

STEP(munmap)
{
	check(!munmap(slot, SLOT_SIZE), "munmap");
}

/* Puts the bytes of a file in anonymous memory, as a JIT compiler would its code. */
STEP(generate)
{
	map_anonymous(slot, SLOT_SIZE, MAP_FIXED);
	read_file(words[0], slot, SLOT_SIZE);
	step_mprotect(words);
}

/* The same in an empty slot, into which code in the slot below grows, with no mprotect(). */
STEP(grow)
{
	char *below = slot - SLOT_SIZE;

	check(mmap(below, SLOT_SIZE, RX | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		   -1, 0) == below && mremap(below, SLOT_SIZE, 2 * SLOT_SIZE, 0) == below, "grow");
	read_file(words[0], slot, SLOT_SIZE);
}

/* Puts an anonymous copy in place of the page of the library that has its code. */
STEP(move_text)
{
	const long size = getpagesize();
	char *text = slot + ((((Elf64_Ehdr *)slot)->e_entry - FIRST_SLOT) & -size);
	char *copy = mmap(NULL, size, RX | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(copy != MAP_FAILED, "mmap");
	memcpy(copy, text, size);
	check(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text, "mremap");
}

/* Overwrites the second file with the first through a shared mapping, without write(). */
STEP(store)
{
	int fd = open_file(words[1], O_RDWR);
	size_t size = lseek(fd, 0, SEEK_END);
	void *target = mmap(NULL, size, RW, MAP_SHARED, fd, 0);

	check(target != MAP_FAILED, words[1]);
	read_file(words[0], target, size);
	munmap(target, size);
	close(fd);
}

/* Overwrites the second file with the first, in place. */
STEP(rewrite)
{
	int fd = open_file(words[1], O_WRONLY);

	copy_file(words[0], fd);
	close(fd);
}

/* Makes a btrfs subvolume in a directory, under a name. */
STEP(subvolume)
{
	struct btrfs_ioctl_vol_args arguments = {};
	int fd = open_file(words[0], O_RDONLY);

	strncpy(arguments.name, words[1], BTRFS_PATH_NAME_MAX);
	check(!ioctl(fd, BTRFS_IOC_SUBVOL_CREATE, &arguments), words[1]);
	close(fd);
}

/* Forks a child that ends at once. Its sleeps count as ours. */
STEP(spawn)
{
	pid_t child;
	int status;

	check_counted((child = fork()) >= 0, "fork");
	if (!child)
		_exit(voluntary_switches());
	check(waitpid(child, &status, 0) == child, "waitpid");
	sleeps += WEXITSTATUS(status);
}

/* That many children map a file at the same moment. They live as long as we do. */
STEP(crowd)
{
	int fd = open_file(words[1], O_RDONLY), gate[2];
	char byte;

	check(!pipe(gate), "pipe");
	for (int i = atoi(words[0]); i; i--) {
		pid_t child = fork();

		check(child >= 0, "fork");
		if (child)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(gate[1]);
		check(!read(gate[0], &byte, 1), "read");
		map_and_close(fd, RX);
		raise(SIGSTOP);
		_exit(0);
	}
	close(gate[1]);
	for (int i = atoi(words[0]), status; i; i--)
		check(waitpid(-1, &status, WUNTRACED) > 0 && WIFSTOPPED(status), "a child");
	close(gate[0]);
	close(fd);
}

/*
 * Touches that many MB more than are free, so that the kernel has to reclaim.
 * It may discard them too, and so never runs out of memory.
 */
STEP(press)
{
	struct sysinfo memory;

	sysinfo(&memory);
	for (long mb = (memory.freeram >> 20) + atol(words[0]); mb; mb--) {
		check(!madvise(map_anonymous(NULL, 1 << 20, MAP_POPULATE), 1 << 20, MADV_FREE),
		      "madvise");
		/* insmod and rmmod wait until every task has slept, or been seen in user mode. */
		usleep(1);
	}
}

/* The child takes the remaining steps. */
STEP(fork)
{
	pid_t child = fork();
	int status;

	check(child >= 0, "fork");
	if (child)
		exit(waitpid(child, &status, 0) < 0 || status);
}

/* Another program takes the remaining steps. */
STEP(exec)
{
	execv(words[0], words);
	err(1, "%s", words[0]);
}

/* Starts that many children, one by one. Each samples once, and lives as long as we do. */
STEP(workers)
{
	for (int i = atoi(words[0]); i; i--) {
		pid_t child = fork();

		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			dive();
			raise(SIGSTOP);
			_exit(0);
		}
		check(child > 0 && waitpid(child, NULL, WUNTRACED) == child, "fork");
	}
}

STEP(setuid)
{
	check(!setuid(atoi(words[0])), "setuid");
}

/* Takes a priority of SCHED_FIFO. Threads and children that start later do not inherit it. */
STEP(realtime)
{
	struct sched_param parameter = { .sched_priority = atoi(words[0]) };

	check(!sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &parameter), "SCHED_FIFO");
}

/* Brings in all that is mapped so far, so that no later call sleeps in a page fault. */
STEP(mlockall)
{
	check(!mlockall(MCL_CURRENT), "mlockall");
}

/* Prints @sleeps, and counts from 0 again. */
STEP(sleeps)
{
	dprintf(STDOUT_FILENO, "%ld\n", sleeps);
	sleeps = 0;
}

STEP(shell)
{
	if (system(words[0]))
		errx(1, "failed: %s", words[0]);
}

/* Prints a file's first line. */
STEP(show)
{
	char text[32] = "";

	read_file(words[0], text, sizeof(text) - 1);
	dprintf(STDOUT_FILENO, "%s", text);
}

/* Waits until a file holds 0. */
STEP(await_zero)
{
	while (read_number(words[0]))
		usleep(20000);
}

/* Waits until a file holds more than a number. */
STEP(await_above)
{
	while (read_number(words[0]) <= atol(words[1]))
		usleep(20000);
}

/* Writes a word to a file, much sooner than a shell would. */
STEP(write)
{
	int fd = open_file(words[0], O_WRONLY);

	check(dprintf(fd, "%s", words[1]) > 0, words[0]);
	close(fd);
}

/* Says "paused", and waits for SIGUSR1. */
STEP(pause)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	dprintf(STDERR_FILENO, "paused\n");
	sigwaitinfo(&set, NULL);
}

/* Opens four events on a process, as perf does one for each CPU. */
STEP(attach)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_PAGE_FAULTS,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_CALLCHAIN,
	};

	for (int i = 0; i < 4; i++)
		check(syscall(SYS_perf_event_open, &attr, atoi(words[0]), -1, -1, 0) >= 0,
		      "perf_event_open");
}

#define ENTRY(name, arguments) { #name, step_##name, arguments }

static const struct step {
	const char *name;
	void (*take)(char **words);
	int arguments;
} steps[] = {
	ENTRY(dive, 0), ENTRY(deep, 0), ENTRY(shallow, 0), ENTRY(dlopen, 1), ENTRY(dlclose, 0),
	ENTRY(slot, 1), ENTRY(mmap, 1), ENTRY(mmap_data, 1), ENTRY(mprotect, 0), ENTRY(mremap, 1),
	ENTRY(munmap, 0), ENTRY(generate, 1), ENTRY(store, 2), ENTRY(fork, 0), ENTRY(exec, 1),
	ENTRY(workers, 1), ENTRY(setuid, 1), ENTRY(shell, 1), ENTRY(show, 1), ENTRY(await_zero, 1),
	ENTRY(pause, 0), ENTRY(attach, 1), ENTRY(work, 1), ENTRY(memfd, 1), ENTRY(flip, 1),
	ENTRY(flip_in_threads, 1), ENTRY(idlers, 1), ENTRY(mappers, 1), ENTRY(rewrite, 2),
	ENTRY(subvolume, 2), ENTRY(spawn, 0), ENTRY(crowd, 2), ENTRY(press, 1), ENTRY(realtime, 1),
	ENTRY(mlockall, 0), ENTRY(sleeps, 0), ENTRY(await_above, 2), ENTRY(write, 2),
	ENTRY(grow, 1), ENTRY(move_text, 0), ENTRY(end_mappers, 0), {}
};

int main(int argc, char **argv)
{
	decoy(note_decoy);
	for (int i = 1; i < argc; i++) {
		const struct step *step = steps;

		while (step->name && strcmp(step->name, argv[i]))
			step++;
		if (!step->name || i + step->arguments >= argc)
			errx(2, "unknown step, or too few arguments: %s", argv[i]);
		step->take(argv + i + 1);
		i += step->arguments;
	}
	exit(0);
}
