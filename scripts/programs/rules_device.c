// SPDX-License-Identifier: GPL-2.0
/*
 *	rules_device GROUP RULES_BYTES_FILE
 *
 * Plays the helper, badly. Prints a line for each case of GROUP: its name, the
 * name of its errno or "ok", and the memory that rules take afterwards.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../include/uapi/lbr_callstack.h"

#define PAGE		LBRCS_PAGE_SIZE
#define PAGES		64
#define CODE		(PROT_READ | PROT_EXEC)
/* Private mappings would merge with their neighbours, which then count as new too. */
#define ANONYMOUS	(MAP_SHARED | MAP_ANONYMOUS)

static struct lbrcs_rule rules[LBRCS_MAX_RULES + 1];
static struct lbrcs_answer answer;
static int device, usage;
static char *code;

static long bytes_used(void)
{
	char bytes[32] = "";

	if (pread(usage, bytes, sizeof(bytes) - 1, 0) < 0)
		err(1, "read rules_bytes");
	return atol(bytes);
}

static void report(const char *name, int result)
{
	const char *outcome = result < 0 ? strerrorname_np(errno) : "ok";

	printf("%s %s %ld\n", name, outcome, bytes_used());
}

/* Memory may be freed after a grace period. The test's time limit bounds the wait. */
static void report_when_below(const char *name, long bytes)
{
	while (bytes_used() >= bytes)
		usleep(10000);
	report(name, 0);
}

static int begin(pid_t tid)
{
	answer.ticket = (struct lbrcs_ticket){ .tid = tid };
	return ioctl(device, LBRCS_IOC_BEGIN, &answer.ticket);
}

static int add(void)
{
	return ioctl(device, LBRCS_IOC_ADD, &answer);
}

/* A sound answer for @tid: @count rules, @step bytes apart, from page @first of the code. */
static void prepare(pid_t tid, int first, int count, int step)
{
	for (int i = 0; i < count; i++) {
		rules[i] = (struct lbrcs_rule){
			.start = (unsigned long)code + first * PAGE + i * step,
			.cfa_offset = 16 + i % 2 * 8,
			.base = LBRCS_BASE_SP,
		};
	}
	answer = (struct lbrcs_answer){ .rules = (unsigned long)rules, .nr_rules = count };
	if (begin(tid))
		err(1, "LBRCS_IOC_BEGIN");
}

/* Four rules in two pages, spoilt by the statements given. */
#define TRY(name, ...)					\
	do {						\
		prepare(getpid(), 0, 4, PAGE / 2);	\
		__VA_ARGS__;				\
		report(name, add());			\
	} while (0)

static void malformed(void)
{
	TRY("no_rules", answer.nr_rules = 0);
	TRY("too_many", answer.nr_rules = LBRCS_MAX_RULES + 1);
	TRY("bad_pointer", answer.rules = 8);
	TRY("answer_reserved", answer.reserved = 1);
	TRY("ticket_reserved", answer.ticket.reserved = 1);
	TRY("rule_reserved", rules[3].reserved = 1);
	TRY("first_not_at_page", rules[0].start++);
	TRY("later_not_at_page", rules[2].start++);
	TRY("equal_starts", rules[3].start = rules[2].start);
	TRY("falling_starts", rules[3].start = rules[0].start);
	TRY("unknown_base", rules[3].base = LBRCS_BASE_ROOT + 1, rules[3].cfa_offset = 0);
	TRY("zero_offset", rules[3].cfa_offset = 0);
	TRY("odd_offset", rules[3].cfa_offset = 18);
	TRY("huge_offset", rules[3].cfa_offset = LBRCS_MAX_CFA_OFFSET + 4);
	TRY("bp_in_return_slot", rules[3].bp_slot = 1);
	TRY("root_with_offset", rules[3].base = LBRCS_BASE_ROOT);
	TRY("none_with_slot", rules[3] = (struct lbrcs_rule){ rules[3].start, .bp_slot = 2 });
	report("unknown_ioctl", ioctl(device, _IO(0xb9, 0xff)));
	report("short_read", read(device, rules, sizeof(struct lbrcs_miss) - 1));
	report("empty_read", read(device, rules, sizeof(struct lbrcs_miss)));
	TRY("sound", rules[3].cfa_offset = LBRCS_MAX_CFA_OFFSET, rules[3].bp_slot = 2);
}

static void map_anew(int page, int protection)
{
	if (mmap(code + page * PAGE, PAGE, protection, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		err(1, "mmap");
}

static void make_executable(int page)
{
	map_anew(page, PROT_READ);
	mprotect(code + page * PAGE, PAGE, CODE);
}

static void move_here(int page)
{
	mremap(code + (PAGES - 1) * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
	       code + page * PAGE);
}

static void drop_rules(const char *name, int page)
{
	long before = bytes_used();

	map_anew(page, CODE);
	report_when_below(name, before);
}

static void stale(void)
{
	TRY("mapped_anew", map_anew(1, CODE));
	TRY("made_executable", make_executable(1));
	TRY("moved_here", move_here(1));
	TRY("other_space", answer.ticket.space++);
	TRY("mapped_elsewhere", map_anew(9, CODE));
	drop_rules("one_page_dropped", 0);
	drop_rules("both_pages_dropped", 1);
	report("kernel_thread", begin(2));
	report("no_thread", begin(-1));
}

static int to_child[2], from_child[2];

/* A child that runs cat when told to. */
static pid_t start_child(void)
{
	pid_t child;
	char byte;

	if (pipe(to_child) || pipe(from_child))
		err(1, "pipe");
	child = fork();
	if (!child) {
		dup2(to_child[0], STDIN_FILENO);
		dup2(from_child[1], STDOUT_FILENO);
		closefrom(STDERR_FILENO + 1);
		if (read(STDIN_FILENO, &byte, 1) == 1)
			execlp("cat", "cat", NULL);
		_exit(0);
	}
	return child;
}

static void end_child(void)
{
	close(to_child[1]);
	wait(NULL);
}

static void lifetime(void)
{
	pid_t child = start_child();
	char echo;

	prepare(child, 0, 1024, 16);
	report("before_exit", add());
	end_child();
	report_when_below("after_exit", 1);
	report("answer_after_exit", add());

	child = start_child();
	prepare(child, 0, 1024, 16);
	report("before_exec", add());
	if (write(to_child[1], "xx", 2) != 2 || read(from_child[0], &echo, 1) != 1)
		errx(1, "cat did not start");
	report_when_below("after_exec", 1);
	report("answer_after_exec", add());
	end_child();

	prepare(getpid(), 0, 1024, 16);
	report("before_close", add());
	report("second_open", open("/dev/" LBRCS_DEVICE, O_RDWR));
	close(device);
	report_when_below("after_close", 1);
}

static void fill(void)
{
	char name[16];

	for (int page = 0; page < PAGES; page++) {
		prepare(getpid(), page, PAGE / 4, 4);
		snprintf(name, sizeof(name), "page_%d", page);
		report(name, add());
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(1, "usage: rules_device malformed|stale|lifetime|fill RULES_BYTES_FILE");
	setlinebuf(stdout);
	usage = open(argv[2], O_RDONLY);
	code = mmap(NULL, PAGES * PAGE, CODE, ANONYMOUS, -1, 0);
	device = open("/dev/" LBRCS_DEVICE, O_RDWR | O_NONBLOCK);
	report("open", device);
	if (device < 0)
		return 0;

	if (!strcmp(argv[1], "malformed"))
		malformed();
	else if (!strcmp(argv[1], "stale"))
		stale();
	else if (!strcmp(argv[1], "lifetime"))
		lifetime();
	else
		fill();
	return 0;
}
