// SPDX-License-Identifier: GPL-2.0
/*
 * server_stack SECONDS DEPTH ACTION
 *
 * Two threads spin below frames that they never touch again. Meanwhile the main thread
 * has the kernel do something to their stacks or to their code. On a slow machine it
 * takes longer than SECONDS, so that there are always enough samples.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "work.h"

#define THREADS		2
#define PAGE		4096UL
#define HUGE_PAGE	(2UL << 20)
#define STACK		(2 * HUGE_PAGE)
/* The top of a stack has the thread's own data, and the frames begin below it. */
#define COLD_PAGES	8
#define COLD_OFFSET	(STACK - (COLD_PAGES + 2) * PAGE)
/* Each takes about 2,000 instructions. */
#define MIN_SPINS	300000

static pthread_barrier_t ready;
static volatile long spins;
static long depth;

static FRAME void spin(void)
{
	pthread_barrier_wait(&ready);
	for (;; spins++)
		burn(1000);
}

/* Its frames are alike, and a whole number of them fill a page. It has a page of code to itself. */
static FRAME __attribute__((aligned(PAGE))) void descend(void)
{
	static __thread long level;
	char room[2048 - 24];

	memset(room, 1, sizeof(room));
	asm volatile("" : : "r"(room) : "memory");
	if (++level < depth)
		descend();
	else
		spin();
	asm volatile(".skip 4096, 0x90");
}

static FRAME void *thread(void *unused)
{
	descend();
	return unused;
}

static void advise(void *start, size_t size, int advice)
{
	if (madvise(start, size, advice))
		err(1, "madvise");
}

static void migrate(char *stack, int node)
{
	int nodes[COLD_PAGES], status[COLD_PAGES];
	void *pages[COLD_PAGES];

	for (int n = 0; n < COLD_PAGES; n++) {
		pages[n] = stack + COLD_OFFSET + n * PAGE;
		nodes[n] = node;
	}
	if (syscall(SYS_move_pages, 0, COLD_PAGES, pages, nodes, status, 0) < 0)
		err(1, "move_pages");
}

static void page_out(char *stack)
{
	/*
	 * A new page waits in a batch of the CPU that touched it, and madvise() passes over those
	 * in another CPU's batch. move_pages() empties them all.
	 */
	migrate(stack, 0);
	advise(stack + COLD_OFFSET, COLD_PAGES * PAGE, MADV_PAGEOUT);
}

static void act(const char *action, char *stack, int round)
{
	if (!strcmp(action, "merge"))
		advise(stack, STACK, MADV_MERGEABLE);
	else if (!strcmp(action, "swap"))
		page_out(stack);
	else if (!strcmp(action, "drop-text"))
		advise(descend, PAGE, MADV_DONTNEED);
	else if (!strcmp(action, "migrate"))
		migrate(stack, round % 2);
}

int main(int argc, char **argv)
{
	char *stacks = mmap(NULL, THREADS * STACK + HUGE_PAGE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_attr_t attributes;
	pthread_t id;

	if (argc != 4 || stacks == MAP_FAILED)
		errx(2, "usage: server_stack SECONDS DEPTH ACTION");
	depth = atol(argv[2]);
	stacks += -(unsigned long)stacks % HUGE_PAGE;
	advise(stacks, THREADS * STACK, strcmp(argv[3], "huge") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
	pthread_barrier_init(&ready, NULL, THREADS + 1);
	pthread_attr_init(&attributes);
	for (int n = 0; n < THREADS; n++) {
		pthread_attr_setstack(&attributes, stacks + n * STACK, STACK);
		if (pthread_create(&id, &attributes, thread, NULL))
			errx(1, "pthread_create");
	}
	pthread_barrier_wait(&ready);
	for (int round = 0; round < 2 * atoi(argv[1]) || spins < MIN_SPINS; round++) {
		for (int n = 0; n < THREADS; n++)
			act(argv[3], stacks + n * STACK, round);
		usleep(500000);
	}
	_exit(0);
}
