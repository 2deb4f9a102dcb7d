// SPDX-License-Identifier: GPL-2.0
/*
 * Causes events of every kind, below left_outer() and right_outer() in turn.
 *
 *	sources all ROUNDS	a page fault, a system call, a sleep, a store to WATCHED
 *				and a call to probed() in each round
 *	sources timed ROUNDS	the same, and long enough for a clock on any host
 *	sources probes ROUNDS	the call alone
 *	sources faults ROUNDS	a system call, and a page fault one call deeper
 *	sources library ROUNDS	a page fault inside malloc(), and a system call by the C library
 *	sources waits ROUNDS	a thread on each side, waiting for the other
 */
#define _GNU_SOURCE
#include <err.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "work.h"

#define PAGE	4096
#define WATCHED	((char *)0x10000000)
#define TICKS	8000000	/* of the TSC: a few milliseconds */

static void (*action)(void);
static __thread int side;
static long rounds;
static unsigned long ticks;

/* Leaves no frame of the C library between the caller and the kernel. */
static inline __attribute__((always_inline)) void system_call(long number, long first)
{
#if __SIZEOF_POINTER__ == 4
	asm volatile("int $0x80" : "+a"(number) : "b"(first), "c"(0) : "memory");
#else
	asm volatile("syscall" : "+a"(number) : "D"(first), "S"(0) : "rcx", "r11", "memory");
#endif
}

static FRAME void touch(void)
{
	static long pages;

	WATCHED[++pages * PAGE] = 1;
}

static FRAME void enter(void)
{
	system_call(SYS_getsid, 0);
}

static FRAME void doze(void)
{
	struct timespec time = { .tv_nsec = 2000000 };

	system_call(SYS_nanosleep, (long)&time);
}

static FRAME void store(void)
{
	*WATCHED = 1;
}

/* The kernel emulates a probed push or call, and single-steps a move. */
void probed(void);
asm(".text\n"
#if __SIZEOF_POINTER__ == 4
"	.set saved, %ebx\n"
#else
"	.set saved, %rbx\n"
#endif
"	.type probed, @function\n"
"probed:	push saved\n"
"	mov $1, %ebx\n"
"	call callee\n"
"	pop saved\n"
"	ret\n"
"	.size probed, . - probed\n"
"	.type callee, @function\n"
"callee:	xor %eax, %eax\n"
"	ret\n"
"	.size callee, . - callee\n");

static FRAME void all(void)
{
	unsigned long long start;

	touch();
	enter();
	doze();
	store();
	probed();
	start = __builtin_ia32_rdtsc();
	do
		burn(100000);
	while (__builtin_ia32_rdtsc() - start < ticks);
}

static FRAME void probes(void)
{
	probed();
	burn(1);
}

static FRAME void faults(void)
{
	system_call(SYS_getsid, 0);
	touch();
	burn(1);
}

static FRAME void library(void)
{
	/* Each is a fresh mapping, on which malloc() writes a header. */
	void *volatile block = malloc(64 * PAGE);

	free(block);
	getsid(0);
	burn(1);
}

static FRAME void waits(void)
{
	static pthread_cond_t changed[] = { PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER };
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static int turn;

	pthread_mutex_lock(&lock);
	while (turn != side)
		pthread_cond_wait(&changed[side], &lock);
	turn = !side;
	pthread_mutex_unlock(&lock);
	pthread_cond_signal(&changed[!side]);
	burn(1);
}

DEFINE_PATH_WITH(left, action())
DEFINE_PATH_WITH(right, action())

static FRAME void *thread(void *unused)
{
	side = 1;
	right_outer(rounds);
	return unused;
}

int main(int argc, char **argv)
{
	const char *mode = argc == 3 ? argv[1] : "";
	pthread_t other;

	ticks = !strcmp(mode, "timed") ? TICKS : 0;
	action = ticks || !strcmp(mode, "all") ? all : !strcmp(mode, "probes") ? probes :
		 !strcmp(mode, "faults") ? faults : !strcmp(mode, "library") ? library :
		 !strcmp(mode, "waits") ? waits : NULL;
	if (!action)
		errx(2, "usage: sources all|timed|probes|faults|library|waits ROUNDS");
	rounds = atol(argv[2]);
	mallopt(M_MMAP_THRESHOLD, 32 * PAGE);
	if (mmap(WATCHED, (rounds + 1) * PAGE, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE, -1,
		 0) != WATCHED)
		err(1, "mmap");
	madvise(WATCHED, (rounds + 1) * PAGE, MADV_NOHUGEPAGE);

	if (action == waits) {
		if (pthread_create(&other, NULL, thread, NULL))
			errx(1, "cannot start a thread");
		left_outer(rounds);
		pthread_join(other, NULL);
		return 0;
	}
	for (long n = 0; n < rounds; n += 2) {
		left_outer(1);
		right_outer(1);
	}
	return 0;
}
