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
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "flow.h"
#include "tables_library.h"

#define DEPTH		40
/* The library is linked for the first slot, so that dlopen() puts it there too. */
#define FIRST_SLOT	0x70000000UL
#define SLOT_SIZE	(1UL << 20)
#define RX		(PROT_READ | PROT_EXEC)
#ifndef PADDING
#define PADDING		200
#endif

static char *slot = (char *)FIRST_SLOT;
static void *handle, *decoy_address;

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

static void map_file(const char *path, int protection)
{
	int fd = open_file(path, O_RDONLY);

	check(mmap(slot, SLOT_SIZE, protection, MAP_PRIVATE | MAP_FIXED, fd, 0) == slot, path);
	close(fd);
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
	check(!mprotect(slot, SLOT_SIZE, RX), "mprotect");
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
	check(mmap(slot, SLOT_SIZE, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == slot, "mmap");
	read_file(words[0], slot, SLOT_SIZE);
	step_mprotect(words);
}

/* Overwrites the second file with the first through a shared mapping, without write(). */
STEP(store)
{
	int fd = open_file(words[1], O_RDWR);
	size_t size = lseek(fd, 0, SEEK_END);
	void *target = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	check(target != MAP_FAILED, words[1]);
	read_file(words[0], target, size);
	munmap(target, size);
	close(fd);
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
	char digit = 0;

	for (read_file(words[0], &digit, 1); digit != '0'; read_file(words[0], &digit, 1))
		usleep(20000);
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

/* Opens four events on a process, as perf does one for each CPU. Prints the seconds taken. */
STEP(attach)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_PAGE_FAULTS,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_CALLCHAIN,
	};
	time_t start = time(NULL);

	for (int i = 0; i < 4; i++)
		check(syscall(SYS_perf_event_open, &attr, atoi(words[0]), -1, -1, 0) >= 0,
		      "perf_event_open");
	dprintf(STDOUT_FILENO, "%ld\n", time(NULL) - start);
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
	ENTRY(pause, 0), ENTRY(attach, 1), {}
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
