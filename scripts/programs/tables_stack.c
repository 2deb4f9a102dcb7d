// SPDX-License-Identifier: GPL-2.0
/*
 * Works under a known stack, for builds and placements that differ in where
 * their unwind table is.
 *
 *	tables_stack MODE ROUNDS [ACTION]
 *
 * flow_depth.h has the stack around subject(), and the modes. A round takes about 1,000
 * instructions.
 *
 * main() lists the actions. Before the work it prints its PID and load bias.
 * -DSIZE sets the size of subject()'s frame, and -DVDSO makes it read the clock.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define RECURSIVE
#include "flow_depth.h"

#define WORKERS		300
#define PAGE		4096UL
#define HUGE_PAGE	(2UL << 20)
#ifndef SIZE
#define SIZE		24
#endif

/* With --section-start=.far=ADDRESS, this code has an executable segment of its own. */
#define FAR		__attribute__((section(".far")))

static long total_rounds;
static unsigned long bias, text_start, text_end;

static FRAME FAR void subject(long size __attribute__((unused)))
{
	char frame[SIZE];

	keep(frame);
#ifdef VDSO
	for (int i = 0; i < 10; i++)
		clock_gettime(CLOCK_MONOTONIC, &(struct timespec){});
#endif
	inward();
	burn(10);
}

static odd_frame *const subjects[] = { subject };

static int find_text(struct dl_phdr_info *program, size_t size __attribute__((unused)),
		     void *function)
{
	bias = program->dlpi_addr;
	for (int i = 0; i < program->dlpi_phnum; i++) {
		unsigned long start = bias + program->dlpi_phdr[i].p_vaddr;
		unsigned long end = start + program->dlpi_phdr[i].p_memsz;

		if (start <= (unsigned long)function && (unsigned long)function < end) {
			text_start = start;
			text_end = end;
		}
	}
	return 1;
}

/* The text is away meanwhile, and the PLT with it: this needs .far, and -fno-plt. */
static FRAME FAR void refill(void *text, const void *copy, size_t size, size_t used, int flags)
{
	check(mmap(text, size, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | flags, -1, 0) == text, "mmap");
	memcpy(text, copy, used);
	check(!mprotect(text, size, PROT_READ | PROT_EXEC), "mprotect");
}

/* Puts anonymous memory in place of the text, as servers do to get huge pages. */
static void move_text(int by_mremap, int flags)
{
	size_t page = flags & MAP_HUGETLB ? HUGE_PAGE : PAGE;
	char *text = (char *)(text_start & -page);
	size_t used = (text_end - (unsigned long)text + PAGE - 1) & -PAGE;
	size_t size = (used + page - 1) & -page;
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	check(copy != MAP_FAILED, "mmap");
	memcpy(copy, text, used);
	if (by_mremap)
		check(!mprotect(copy, size, PROT_READ | PROT_EXEC) &&
		      mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text,
		      "mremap");
	else
		refill(text, copy, size, used, flags);
}

static void exec_from_memfd(char **argv)
{
	int self = open("/proc/self/exe", O_RDONLY), copy = memfd_create("copy", MFD_CLOEXEC);

	check(sendfile(copy, self, NULL, 1 << 30) > 0, "sendfile");
	argv[3] = NULL;
	fexecve(copy, argv, environ);
	err(1, "fexecve");
}

static void announce(void)
{
	dprintf(STDOUT_FILENO, "%d %lu running\n", getpid(), bias);
}

static FRAME void *survivor(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	announce();
	run(subjects, 1, total_rounds);
	exit(0);
}

static void leave_to_a_thread(void)
{
	pthread_t thread;

	check(!pthread_create(&thread, NULL, survivor, (void *)pthread_self()), "pthread_create");
	syscall(SYS_exit, 0);
}

/* Returns in every worker, once all exist. They end with the first. */
static void fork_workers(void)
{
	int gate[2];
	pid_t pid = 1;
	char byte;

	check(!pipe(gate), "pipe");
	for (int i = 1; i < WORKERS && pid; i++) {
		pid = fork();
		check(pid >= 0, "fork");
	}
	if (pid)
		announce();
	else
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(gate[1]);
	check(!read(gate[0], &byte, 1), "read");
}

int main(int argc, char **argv)
{
	const char *action = argc > 3 ? argv[3] : "";

	if (argc < 3)
		errx(2, "usage: tables_stack MODE ROUNDS [ACTION]");
	setenv("MODE", argv[1], 1);
	total_rounds = atol(argv[2]);
	dl_iterate_phdr(find_text, run);

	if (!strcmp(action, "mremap"))
		move_text(1, 0);
	else if (!strcmp(action, "mremap_huge"))
		move_text(1, MAP_HUGETLB);
	else if (!strcmp(action, "refill"))
		move_text(0, 0);
	else if (!strcmp(action, "refill_huge"))
		move_text(0, MAP_HUGETLB);
	else if (!strcmp(action, "memfd"))
		exec_from_memfd(argv);
	else if (!strcmp(action, "main_exits"))
		leave_to_a_thread();
	else if (*action && strcmp(action, "workers"))
		errx(2, "unknown action: %s", action);

	if (!strcmp(action, "workers"))
		fork_workers();
	else
		announce();
	run(subjects, 1, total_rounds);
	exit(0);
}
