// SPDX-License-Identifier: GPL-2.0
/*
 * Opens perf events with user callchains in the ways that perf itself does not.
 *
 *	event_life modify fp|lbr COMMAND   move a breakpoint after COMMAND; print the result
 *	event_life refused FILE		   two threads ask for a CPU's event and are refused;
 *					   print the highest number that FILE held meanwhile
 *	event_life vetoed		   have an LSM refuse an event; print the error
 *	event_life loop N		   open and close an event N times
 *	event_life blocked COMMAND	   run COMMAND while an open waits for event_mutex
 *	event_life crowd N		   print the kernel instructions of one system call
 *					   that N events sample, on the emulated PMU, and a
 *					   bound on its microseconds
 */
#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "work.h"

#define PAGE		4096
#define TRACING		"/sys/kernel/tracing/"
#define REFUSALS	500
#define DEPTH		30
#define COST_LEAF	0x4c425200
#define COST_KERNEL	2

static long check(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static long read_number(int fd)
{
	char text[32] = "";

	check(pread(fd, text, sizeof(text) - 1, 0), "read");
	return atol(text);
}

static struct perf_event_attr attributes(int type, long config, bool lbr)
{
	return (struct perf_event_attr){
		.size = sizeof(struct perf_event_attr),
		.type = type,
		.config = config,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_CALLCHAIN | (lbr ? PERF_SAMPLE_BRANCH_STACK : 0),
		.branch_sample_type =
			lbr * (PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK),
		.exclude_kernel = 1,
		.exclude_callchain_kernel = 1,
	};
}

/* An event that never happens. */
static struct perf_event_attr silent(bool lbr)
{
	return attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS, lbr);
}

static int open_event(struct perf_event_attr attr, pid_t pid, int cpu)
{
	return syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

static void modify(bool lbr, const char *command)
{
	struct perf_event_attr attr = attributes(PERF_TYPE_BREAKPOINT, 0, lbr);
	static volatile long watched[2];
	uint64_t hits;
	int fd;

	attr.sample_max_stack = 8;
	attr.bp_type = HW_BREAKPOINT_W;
	attr.bp_len = sizeof(*watched);
	attr.bp_addr = (uintptr_t)&watched[0];
	fd = check(open_event(attr, 0, -1), "perf_event_open");
	if (system(command))
		errx(1, "%s failed", command);
	attr.bp_addr = (uintptr_t)&watched[1];
	check(ioctl(fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &attr), "modify");
	watched[1] = 1;
	check(read(fd, &hits, sizeof(hits)), "read");
	printf("%lu hit\n", hits);
}

static void *be_refused(void *file)
{
	int fd = check(open(file, O_RDONLY), file);
	long most = 0, now;

	for (int i = 0; i < REFUSALS; i++) {
		if (open_event(silent(false), -1, 0) >= 0 || errno != EACCES)
			err(1, "the open was not refused with EACCES");
		now = read_number(fd);
		if (now > most)
			most = now;
	}
	return (void *)most;
}

static void refused(char *file)
{
	void *mine, *theirs;
	pthread_t other;

	pthread_create(&other, NULL, be_refused, file);
	mine = be_refused(file);
	pthread_join(other, &theirs);
	printf("%ld\n", (long)(mine > theirs ? mine : theirs));
}

/* The bytes that follow a type in BTF. */
static size_t btf_extra(const struct btf_type *type)
{
	const size_t members = BTF_INFO_VLEN(type->info);

	switch (BTF_INFO_KIND(type->info)) {
	case BTF_KIND_INT:
	case BTF_KIND_VAR:
	case BTF_KIND_DECL_TAG:
		return 4;
	case BTF_KIND_ARRAY:
		return 12;
	case BTF_KIND_ENUM:
	case BTF_KIND_FUNC_PROTO:
		return 8 * members;
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
	case BTF_KIND_DATASEC:
	case BTF_KIND_ENUM64:
		return 12 * members;
	default:
		return 0;
	}
}

static int btf_function(const char *name)
{
	static char data[16 << 20] __attribute__((aligned(8)));
	const struct btf_header *header = (void *)data;
	FILE *file = fopen("/sys/kernel/btf/vmlinux", "r");
	const char *at, *end, *names;

	if (!file || !fread(data, 1, sizeof(data), file))
		err(1, "the kernel's BTF");
	at = data + header->hdr_len + header->type_off;
	end = at + header->type_len;
	names = data + header->hdr_len + header->str_off;
	for (int id = 1; at < end; id++) {
		const struct btf_type *type = (void *)at;

		if (BTF_INFO_KIND(type->info) == BTF_KIND_FUNC &&
		    !strcmp(names + type->name_off, name))
			return id;
		at += sizeof(*type) + btf_extra(type);
	}
	errx(1, "the kernel has no %s()", name);
}

static void vetoed(void)
{
	const struct bpf_insn code[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, -EPERM },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	static union bpf_attr load, attach;

	load.prog_type = BPF_PROG_TYPE_LSM;
	load.expected_attach_type = BPF_LSM_MAC;
	load.attach_btf_id = btf_function("bpf_lsm_perf_event_alloc");
	load.insns = (uintptr_t)code;
	load.insn_cnt = 2;
	load.license = (uintptr_t)"GPL";
	attach.raw_tracepoint.prog_fd = check(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)),
					      "load");
	check(syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof(attach)), "attach");
	puts(open_event(silent(true), -1, 0) < 0 ? strerror(errno) : "opened");
}

static void loop(long count)
{
	while (count--)
		close(check(open_event(silent(false), 0, -1), "perf_event_open"));
}

static long getsid_tracepoint(void)
{
	return read_number(check(open(TRACING "events/syscalls/sys_enter_getsid/id", O_RDONLY),
				 "sys_enter_getsid"));
}

/* The kernel reads what is written to this file with event_mutex held. */
static void *hold_event_mutex(void *page)
{
	check(write(check(open(TRACING "set_event_pid", O_WRONLY | O_APPEND), "set_event_pid"),
		    page, 1), "write");
	return NULL;
}

static _Atomic pid_t opener;

static void *open_tracepoint(void *id)
{
	opener = gettid();
	check(open_event(attributes(PERF_TYPE_TRACEPOINT, (long)id, true), 0, -1),
	      "perf_event_open");
	return NULL;
}

static bool waits_for_mutex(pid_t thread)
{
	char path[64], stack[PAGE] = "";
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/stack", thread);
	fd = check(open(path, O_RDONLY), path);
	check(read(fd, stack, sizeof(stack) - 1), path);
	close(fd);
	return strstr(stack, "perf_trace_init");
}

static void blocked(const char *command)
{
	static char blank[PAGE] __attribute__((aligned(PAGE))) = " ";
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_register range = { { (uintptr_t)page, PAGE },
					 UFFDIO_REGISTER_MODE_MISSING, 0 };
	struct uffdio_copy copy = { (uintptr_t)page, (uintptr_t)blank, PAGE, 0, 0 };
	const int faults = check(syscall(SYS_userfaultfd, O_CLOEXEC), "userfaultfd");
	struct uffdio_api api = { .api = UFFD_API };
	pthread_t holder, waiter;
	struct uffd_msg fault;

	check(ioctl(faults, UFFDIO_API, &api), "UFFDIO_API");
	check(ioctl(faults, UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
	pthread_create(&holder, NULL, hold_event_mutex, page);
	check(read(faults, &fault, sizeof(fault)), "read");
	pthread_create(&waiter, NULL, open_tracepoint, (void *)getsid_tracepoint());
	while (!opener || !waits_for_mutex(opener))
		usleep(10000);
	if (system(command))
		errx(1, "%s failed", command);
	check(ioctl(faults, UFFDIO_COPY, &copy), "UFFDIO_COPY");
	pthread_join(holder, NULL);
	pthread_join(waiter, NULL);
}

static uint64_t kernel_instructions(void)
{
	uint32_t low, high, unused;

	__cpuid_count(COST_LEAF, COST_KERNEL, low, unused, unused, high);
	return (uint64_t)high << 32 | low;
}

/* Without tables, frames that are large and vary in size have to be searched. */
static FRAME uint64_t call_below(int depth)
{
	char room[1024 + 64 * depth];
	uint64_t used;

	memset(room, 0, sizeof(room));
	asm volatile("xor %%eax, %%eax" : : "r"(room) : "rax", "memory");
	if (depth) {
		used = call_below(depth - 1);
		burn(1);
		return used;
	}
	used = kernel_instructions();
	syscall(SYS_getsid, 0);
	return kernel_instructions() - used;
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void crowd(long count)
{
	const long id = getsid_tracepoint();
	uint64_t used;
	long start;

	/* So that no page fault is left to come. */
	call_below(DEPTH);
	while (count--)
		check(open_event(attributes(PERF_TYPE_TRACEPOINT, id, false), 0, -1),
		      "perf_event_open");
	start = microseconds();
	used = call_below(DEPTH);
	printf("%lu %ld\n", used, microseconds() - start);
}

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[1], "modify"))
		modify(!strcmp(argv[2], "lbr"), argv[3]);
	else if (argc == 3 && !strcmp(argv[1], "refused"))
		refused(argv[2]);
	else if (argc == 2 && !strcmp(argv[1], "vetoed"))
		vetoed();
	else if (argc == 3 && !strcmp(argv[1], "loop"))
		loop(atol(argv[2]));
	else if (argc == 3 && !strcmp(argv[1], "blocked"))
		blocked(argv[2]);
	else if (argc == 3 && !strcmp(argv[1], "crowd"))
		crowd(atol(argv[2]));
	else
		errx(2, "usage: see event_life.c");
	return 0;
}
