// SPDX-License-Identifier: GPL-2.0
/*
 * Calls a BPF helper at each getsid() while a command runs. It opens no perf event.
 *
 *	bpf_client stack COMMAND...	bpf_get_stack(), for the user's stack
 *	bpf_client snapshot COMMAND...	bpf_get_branch_snapshot()
 *
 * Then it prints the words that each call gave, a line each, in hexadecimal.
 */
#define _GNU_SOURCE
#include <err.h>
#include <linux/bpf.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS	30
#define SIZE	(WORDS * 8)
#define MAX_CALLS 4096

static struct bpf_insn code[64];
static int length;

static void emit(int operation, int to, int from, int offset, int value)
{
	code[length++] = (struct bpf_insn){ operation, to, from, offset, value };
}

static void set(int to, int value)
{
	emit(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value);
}

static void point_at_buffer(int to)
{
	emit(BPF_ALU64 | BPF_MOV | BPF_X, to, BPF_REG_10, 0, 0);
	emit(BPF_ALU64 | BPF_ADD | BPF_K, to, 0, 0, -SIZE);
}

static void leave(void)
{
	set(BPF_REG_0, 0);
	emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

static void assemble(bool snapshot, int queue)
{
	/* The tracepoint's second argument is the number of the system call. */
	emit(BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_2, BPF_REG_1, 8, 0);
	emit(BPF_JMP | BPF_JEQ | BPF_K, BPF_REG_2, 0, 2, SYS_getsid);
	leave();

	for (int offset = -SIZE; offset; offset += 8)
		emit(BPF_ST | BPF_MEM | BPF_DW, BPF_REG_10, 0, offset, 0);
	point_at_buffer(snapshot ? BPF_REG_1 : BPF_REG_2);
	set(snapshot ? BPF_REG_2 : BPF_REG_3, SIZE);
	set(snapshot ? BPF_REG_3 : BPF_REG_4, snapshot ? 0 : BPF_F_USER_STACK);
	emit(BPF_JMP | BPF_CALL, 0, 0, 0,
	     snapshot ? BPF_FUNC_get_branch_snapshot : BPF_FUNC_get_stack);

	emit(BPF_LD | BPF_IMM | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, queue);
	emit(0, 0, 0, 0, 0);
	point_at_buffer(BPF_REG_2);
	set(BPF_REG_3, 0);
	emit(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_map_push_elem);

	/* An empty subprogram, which the kernel compiles and names apart from the rest. */
	emit(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 2);
	leave();
	leave();
}

static int bpf(int command, union bpf_attr *attr)
{
	int result = syscall(SYS_bpf, command, attr, sizeof(*attr));

	if (result < 0 && command != BPF_MAP_LOOKUP_AND_DELETE_ELEM)
		err(1, "BPF command %d", command);
	return result;
}

int main(int argc, char **argv)
{
	static union bpf_attr create, load, attach, pop;
	__u64 words[WORDS];
	int status;
	pid_t child;

	if (argc < 3 || (strcmp(argv[1], "stack") && strcmp(argv[1], "snapshot")))
		errx(2, "usage: bpf_client stack|snapshot COMMAND...");
	/* Before Linux 5.11, maps count as locked memory. */
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });

	create.map_type = BPF_MAP_TYPE_QUEUE;
	create.value_size = SIZE;
	create.max_entries = MAX_CALLS;
	pop.map_fd = bpf(BPF_MAP_CREATE, &create);
	pop.value = (__u64)words;

	assemble(!strcmp(argv[1], "snapshot"), pop.map_fd);
	load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	load.insns = (__u64)code;
	load.insn_cnt = length;
	load.license = (__u64)"GPL";
	attach.raw_tracepoint.prog_fd = bpf(BPF_PROG_LOAD, &load);
	attach.raw_tracepoint.name = (__u64)"sys_enter";
	bpf(BPF_RAW_TRACEPOINT_OPEN, &attach);

	if (posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) ||
	    waitpid(child, &status, 0) < 0 || status)
		errx(1, "%s failed", argv[2]);

	while (!bpf(BPF_MAP_LOOKUP_AND_DELETE_ELEM, &pop)) {
		for (int i = 0; i < WORDS; i++) {
			if (words[i])
				printf("%llx ", words[i]);
		}
		putchar('\n');
	}
	return 0;
}
