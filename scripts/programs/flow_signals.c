// SPDX-License-Identifier: GPL-2.0
/* A signal handler returns without having been called. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "flow.h"

#define ALTERNATE_SIZE	(64 * 1024)

DEFINE_PATH(work)
DEFINE_PATH(first)
DEFINE_PATH(second)

static pid_t self;
static volatile sig_atomic_t timer_set;
static long handled;

/* Unlike raise(), it is interrupted in a function whose name is known. */
static FRAME void send(int number)
{
	long result = SYS_kill;

	asm volatile("syscall" : "+a"(result) : "D"(self), "S"(number) : "rcx", "r11", "memory");
}

static void handle(int number, void (*handler)(int), int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	self = getpid();
	check(!sigaction(number, &action, NULL), "sigaction");
}

static FRAME void first_handler(int number)
{
	first_outer(4);
	if (number == SIGUSR2)
		send(SIGURG);
	burn(200);
}

static FRAME void second_handler(int number)
{
	second_outer(4);
	burn(number);
}

static FRAME void signalled(int number, long rounds)
{
	for (; rounds > 0; rounds -= 10) {
		send(number);
		work_outer(4);
	}
}

static FRAME void signal_loop(long rounds)
{
	handle(SIGUSR1, first_handler, 0);
	signalled(SIGUSR1, rounds);
	burn(1);
}

static FRAME void signal_nested(long rounds)
{
	handle(SIGUSR2, first_handler, 0);
	handle(SIGURG, second_handler, SA_SIGINFO);
	signalled(SIGUSR2, rounds);
	burn(1);
}

/* The alternate stack is far away at first, and then just above the interrupted frames. */
static FRAME void signal_alternate(long rounds)
{
	char above[ALTERNATE_SIZE];
	void *places[] = { malloc(ALTERNATE_SIZE), above };

	handle(SIGUSR2, first_handler, SA_ONSTACK);
	handle(SIGURG, second_handler, SA_ONSTACK);
	for (int n = 0; n < 2; n++) {
		stack_t stack = { .ss_sp = places[n], .ss_size = ALTERNATE_SIZE };

		check(!sigaltstack(&stack, NULL), "sigaltstack");
		signalled(SIGUSR2, rounds / 2);
	}
}

static FRAME void timer_handler(int number)
{
	first_outer(100);
	handled += 100;
	timer_set = number != SIGALRM;
}

static FRAME void set_timer(void)
{
	static const struct itimerval soon = { .it_value.tv_usec = 50 };

	timer_set = 1;
	check(!setitimer(ITIMER_REAL, &soon, NULL), "setitimer");
}

/* The signal comes at any instruction. */
static FRAME void signal_timer(long rounds)
{
	handle(SIGALRM, timer_handler, 0);
	for (; rounds > handled; rounds -= 10) {
		if (!timer_set)
			set_timer();
		work_outer(10);
	}
	while (timer_set)
		;
}

static FRAME void empty_handler(int number)
{
	handled += number == SIGUSR1;
}

/* A signal a round and nothing else, so that samples fall on the way in and out. */
static FRAME void signal_edges(long rounds)
{
	handle(SIGUSR1, empty_handler, 0);
	while (handled < rounds)
		send(SIGUSR1);
}

static FRAME void signal_storm(long rounds)
{
	signal_edges(rounds);
	work_outer(ROUNDS);
	burn(1);
}

/* Returns on behalf of the function that has faulted at its first instruction. */
static FRAME void fault_handler(int number, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	first_outer(10);
	handled += number == info->si_signo;
	registers[REG_RIP] = *(greg_t *)registers[REG_RSP];
	registers[REG_RSP] += sizeof(greg_t);
}

static FRAME void call_null(void)
{
	static void (*volatile null)(void);

	null();
	burn(1);
}

static FRAME void null_calls(long rounds)
{
	const struct sigaction action = { .sa_sigaction = fault_handler, .sa_flags = SA_SIGINFO };

	check(!sigaction(SIGSEGV, &action, NULL), "sigaction");
	for (; rounds > 0; rounds -= 10)
		call_null();
}

DEFINE_MAIN(SCENARIO(signal_loop), SCENARIO(signal_nested), SCENARIO(signal_alternate),
	    SCENARIO(signal_timer), SCENARIO(signal_edges), SCENARIO(signal_storm),
	    SCENARIO(null_calls))
