// SPDX-License-Identifier: GPL-2.0
/*
 * A small "perf record" that starts at once.
 *
 *	sampler -o FILE [-a] [-i] -e FIELD=VALUE,... [-e ...] -- COMMAND...
 *
 * -a samples all CPUs while COMMAND runs, and -i leaves out its threads and
 * children. set_field() lists the fields. FILE is in perf's pipe format, which
 * "perf script" and "perf report" read. The exit status is COMMAND's, or 125.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAILURE		125
#define MAX_EVENTS	8
#define MAX_CPUS	1024
#define PAGE		4096

/* Records that only perf's files have, from its perf.data-file-format.txt. */
#define RECORD_ATTR		64
#define RECORD_EVENT_UPDATE	78
#define EVENT_UPDATE_NAME	2

/* Every general register but the four segment registers that x86-64 lacks. */
#define DWARF_REGISTERS	0xff0fffULL
#define DWARF_STACK	65528
/* In a sample it follows the header, the ID, the IP, the task, the time and the CPU. */
#define CALLCHAIN_OFFSET	48

struct event {
	struct perf_event_attr attr;
	char name[32];
	__u64 ids[MAX_CPUS];
};

static struct event events[MAX_EVENTS];
static int nr_events;

/* One ring for each online CPU; the entry after the last waits for COMMAND. */
static struct perf_event_mmap_page *rings[MAX_CPUS];
static struct pollfd waits[MAX_CPUS + 1];
static int nr_rings;
static size_t ring_size = 256 * PAGE;

static FILE *output;

static void emit(const void *data, size_t size)
{
	if (fwrite(data, 1, size, output) != size)
		err(FAILURE, "write");
}

static __u64 tracepoint_id(const char *name)
{
	char path[PATH_MAX];
	FILE *file;
	__u64 id;

	snprintf(path, sizeof(path), "/sys/kernel/tracing/events/%s/id", name);
	file = fopen(path, "r");
	if (!file || fscanf(file, "%llu", &id) != 1)
		err(FAILURE, "%s", path);
	fclose(file);
	return id;
}

static void set_field(struct event *event, const char *field, const char *text)
{
	struct perf_event_attr *attr = &event->attr;
	__u64 value = strtoull(text, NULL, 0);

	if (!strcmp(field, "name")) {
		snprintf(event->name, sizeof(event->name), "%s", text);
	} else if (!strcmp(field, "type")) {
		attr->type = value;
	} else if (!strcmp(field, "config")) {
		attr->config = value;
	} else if (!strcmp(field, "tracepoint")) {
		/* As in "sched/sched_switch". */
		attr->type = PERF_TYPE_TRACEPOINT;
		attr->config = tracepoint_id(text);
	} else if (!strcmp(field, "period")) {
		attr->sample_period = value;
	} else if (!strcmp(field, "precise")) {
		attr->precise_ip = value;
	} else if (!strcmp(field, "max_stack")) {
		attr->sample_max_stack = value;
	} else if (!strcmp(field, "exclude_kernel")) {
		attr->exclude_kernel = value;
	} else if (!strcmp(field, "exclude_user")) {
		attr->exclude_user = value;
	} else if (!strcmp(field, "exclude_callchain_kernel")) {
		attr->exclude_callchain_kernel = value;
	} else if (!strcmp(field, "exclude_callchain_user")) {
		attr->exclude_callchain_user = value;
	} else if (!strcmp(field, "like_perf")) {
		/* For a lone event: its samples hold no more than those of "perf record -g". */
		attr->sample_type &= ~(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_CPU);
	} else if (!strcmp(field, "branch")) {
		attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
		attr->branch_sample_type = value;
	} else if (!strcmp(field, "dwarf")) {
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attr->sample_regs_user = DWARF_REGISTERS;
		attr->sample_stack_user = DWARF_STACK;
		events[0].attr.mmap_data = 1;
		ring_size = 16384 * PAGE;
	} else if (!strcmp(field, "stack_size")) {
		/* After "dwarf", for a smaller copy. */
		attr->sample_stack_user = value;
	} else {
		errx(FAILURE, "unknown field: %s", field);
	}
}

static void add_event(char *spec)
{
	struct event *event = &events[nr_events];

	if (nr_events++ == MAX_EVENTS)
		errx(FAILURE, "more than %d events", MAX_EVENTS);
	event->attr.size = sizeof(event->attr);
	event->attr.sample_id_all = 1;
	event->attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
				  PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_CALLCHAIN;
	while (spec) {
		char *value = strsep(&spec, ",");
		const char *field = strsep(&value, "=");

		set_field(event, field, value ?: "1");
	}
}

/* Opens every event on @cpu, into one ring, unless it is offline or of another kind. */
static void open_cpu(pid_t pid, int cpu)
{
	for (int i = 0; i < nr_events; i++) {
		int fd = syscall(SYS_perf_event_open, &events[i].attr, pid, cpu, -1,
				 PERF_FLAG_FD_CLOEXEC);

		if (fd < 0 && (errno == ENODEV || errno == ENOENT) && !i)
			return;
		if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_ID, &events[i].ids[nr_rings]))
			err(FAILURE, "event %s on CPU %d", events[i].name, cpu);
		if (i) {
			if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, waits[nr_rings].fd))
				err(FAILURE, "sharing a ring");
			continue;
		}
		waits[nr_rings] = (struct pollfd){ .fd = fd, .events = POLLIN };
		rings[nr_rings] = mmap(NULL, PAGE + ring_size, PROT_READ | PROT_WRITE,
				       MAP_SHARED, fd, 0);
		if (rings[nr_rings] == MAP_FAILED)
			err(FAILURE, "mapping a ring");
	}
	nr_rings++;
}

static void emit_event(const struct event *event)
{
	size_t ids_size = nr_rings * sizeof(event->ids[0]);
	__u64 update[] = { EVENT_UPDATE_NAME, event->ids[0] };
	struct perf_event_header header = {
		.type = RECORD_ATTR,
		.size = sizeof(header) + sizeof(event->attr) + ids_size,
	};
	struct perf_event_attr attr = event->attr;

	/* From a pipe, "perf script" prints no addresses for a type that it does not know. */
	if (attr.type >= PERF_TYPE_MAX)
		attr.type = PERF_TYPE_RAW;
	emit(&header, sizeof(header));
	emit(&attr, sizeof(attr));
	emit(event->ids, ids_size);

	header.type = RECORD_EVENT_UPDATE;
	header.size = sizeof(header) + sizeof(update) + sizeof(event->name);
	emit(&header, sizeof(header));
	emit(update, sizeof(update));
	emit(event->name, sizeof(event->name));
}

static const void *ring_at(const struct perf_event_mmap_page *ring, __u64 position)
{
	return (const char *)ring + PAGE + position % ring_size;
}

static __u64 ring_word(const struct perf_event_mmap_page *ring, __u64 position)
{
	return *(const __u64 *)ring_at(ring, position);
}

static void emit_ring(const struct perf_event_mmap_page *ring, __u64 start, __u64 end)
{
	size_t size = end - start, to_end = ring_size - start % ring_size;

	emit(ring_at(ring, start), size < to_end ? size : to_end);
	if (size > to_end)
		emit(ring_at(ring, 0), size - to_end);
}

/* Where the size of a sample's stack copy is, or 0 if there is none to shorten. */
static __u64 find_stack(int cpu, __u64 record)
{
	__u64 id = ring_word(rings[cpu], record + 8), position = record + CALLCHAIN_OFFSET;
	__u64 type = 0;

	for (int i = 0; i < nr_events; i++) {
		if (events[i].ids[cpu] == id)
			type = events[i].attr.sample_type;
	}
	if (!(type & PERF_SAMPLE_STACK_USER) || type & PERF_SAMPLE_BRANCH_STACK)
		return 0;
	position += 8 + 8 * ring_word(rings[cpu], position);
	if (ring_word(rings[cpu], position) == PERF_SAMPLE_REGS_ABI_NONE)
		return 0;
	position += 8 + 8 * __builtin_popcountll(DWARF_REGISTERS);
	return ring_word(rings[cpu], position) ? position : 0;
}

/* Most of a stack copy is padding. It would make the file ten times larger. */
static __u64 emit_record(int cpu, __u64 record)
{
	const struct perf_event_mmap_page *ring = rings[cpu];
	struct perf_event_header header = *(const struct perf_event_header *)ring_at(ring, record);
	__u64 stack = header.type == PERF_RECORD_SAMPLE ? find_stack(cpu, record) : 0;
	__u64 end = record + header.size, used, size;

	if (!stack) {
		emit_ring(ring, record, end);
		return end;
	}
	used = ring_word(ring, end - 8);
	size = used ? (used + 7) / 8 * 8 : 8;
	header.size -= ring_word(ring, stack) - size;
	emit(&header, sizeof(header));
	emit_ring(ring, record + sizeof(header), stack);
	emit(&size, sizeof(size));
	emit_ring(ring, stack + 8, stack + 8 + size);
	emit(&used, sizeof(used));
	return end;
}

static void drain(int cpu)
{
	struct perf_event_mmap_page *ring = rings[cpu];
	__u64 head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);

	while (ring->data_tail < head)
		__atomic_store_n(&ring->data_tail, emit_record(cpu, ring->data_tail),
				 __ATOMIC_RELEASE);
}

/* The child runs @command once a byte arrives through *@gate. */
static pid_t fork_command(char **command, int *gate)
{
	int ends[2];
	pid_t pid;
	char go;

	if (pipe2(ends, O_CLOEXEC))
		err(FAILURE, "pipe");
	pid = fork();
	if (pid < 0)
		err(FAILURE, "fork");
	if (!pid) {
		close(ends[1]);
		if (read(ends[0], &go, 1) != 1)
			_exit(FAILURE);
		/* Addresses are random, even if the test's shell has that off. */
		personality(PER_LINUX);
		execvp(command[0], command);
		err(FAILURE, "%s", command[0]);
	}
	*gate = ends[1];
	return pid;
}

static void open_events(pid_t child, bool all_cpus, bool inherit)
{
	struct perf_event_attr *first = &events[0].attr;
	long cpus = sysconf(_SC_NPROCESSORS_CONF);

	first->watermark = 1;
	first->wakeup_watermark = ring_size / 4;
	first->mmap = 1;
	first->mmap2 = 1;
	first->comm = 1;
	first->comm_exec = 1;
	first->task = 1;
	for (int i = 0; i < nr_events && !all_cpus; i++) {
		events[i].attr.disabled = 1;
		events[i].attr.enable_on_exec = 1;
		events[i].attr.inherit = inherit;
	}
	for (int cpu = 0; cpu < cpus && cpu < MAX_CPUS; cpu++)
		open_cpu(all_cpus ? -1 : child, cpu);
	if (!nr_rings)
		errx(FAILURE, "no CPU has the event %s", events[0].name);
}

static void record_until_exit(pid_t child)
{
	/* A guest runs on while a write waits for a busy host, and the rings would overflow. */
	static char buffer[256 << 20];
	const __u64 header_size = 16;
	struct pollfd *end = &waits[nr_rings];

	setvbuf(output, buffer, _IOFBF, sizeof(buffer));
	emit("PERFILE2", 8);
	emit(&header_size, sizeof(header_size));
	for (int i = 0; i < nr_events; i++)
		emit_event(&events[i]);

	*end = (struct pollfd){ .fd = syscall(SYS_pidfd_open, child, 0), .events = POLLIN };
	if (end->fd < 0)
		err(FAILURE, "pidfd_open");
	while (!end->revents) {
		if (poll(waits, nr_rings + 1, -1) < 0)
			err(FAILURE, "poll");
		for (int i = 0; i < nr_rings; i++) {
			drain(i);
			if (waits[i].revents & POLLHUP)
				waits[i].fd = -1;
		}
	}
	if (fclose(output))
		err(FAILURE, "write");
}

int main(int argc, char **argv)
{
	bool all_cpus = false, inherit = true;
	int option, gate, status;
	pid_t child;

	while ((option = getopt(argc, argv, "+ae:io:")) != -1) {
		switch (option) {
		case 'a':
			all_cpus = true;
			break;
		case 'e':
			add_event(optarg);
			break;
		case 'i':
			inherit = false;
			break;
		case 'o':
			output = fopen(optarg, "we");
			if (!output)
				err(FAILURE, "%s", optarg);
			break;
		default:
			return FAILURE;
		}
	}
	if (!output || !nr_events || optind == argc)
		errx(FAILURE, "usage: sampler -o FILE [-a] [-i] -e FIELD=VALUE,... -- COMMAND...");

	child = fork_command(argv + optind, &gate);
	open_events(child, all_cpus, inherit);
	if (write(gate, "", 1) != 1)
		err(FAILURE, "starting the command");
	record_until_exit(child);
	if (waitpid(child, &status, 0) < 0)
		err(FAILURE, "waitpid");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
