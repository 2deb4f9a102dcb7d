// SPDX-License-Identifier: GPL-2.0
/* Stacks that cannot be read, or that make a search or a look-up of a rule long. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "flow.h"

#define PAGE		4096
#define AREA		(1024 * 1024)
#define SITES		32
#define LOOK_ALIKES	(32 * 1024)

DEFINE_PATH(work)

static const char *sites[SITES];
static int nr_sites;
static jmp_buf landing;

/* Makes SITES nested calls from as many sites, and leaves them by a jump. */
static FRAME void nest_0(void)
{
	longjmp(landing, 1);
}

#define DEFINE_NEST(name, next)						\
	static FRAME void name(void)					\
	{								\
		sites[nr_sites++ % SITES] = __builtin_return_address(0);\
		next();							\
		burn(1);						\
	}
#define DEFINE_8(name, next)							\
	static void name##h(void);							\
	DEFINE_NEST(name##a, next) DEFINE_NEST(name##b, name##a)		\
	DEFINE_NEST(name##c, name##b) DEFINE_NEST(name##d, name##c)		\
	DEFINE_NEST(name##e, name##d) DEFINE_NEST(name##f, name##e)		\
	DEFINE_NEST(name##g, name##f) DEFINE_NEST(name##h, name##g)

DEFINE_8(nest_1, nest_0)
DEFINE_8(nest_2, nest_1h)
DEFINE_8(nest_3, nest_2h)
DEFINE_8(nest_4, nest_3h)

static FRAME void fill_lbr(void)
{
	if (!setjmp(landing))
		nest_4h();
}

static char *map(int protection, int flags)
{
	char *area = mmap(NULL, AREA, protection, flags | MAP_ANONYMOUS, -1, 0);

	check(area != MAP_FAILED, "mmap");
	return area;
}

/* Works for 50 rounds with @stack in the stack pointer and in the frame pointer. */
static FRAME __attribute__((optimize("omit-frame-pointer"))) void astray(const void *stack)
{
	unsigned long turns = 25000;

	asm volatile("mov %%rsp, %%rbx; mov %1, %%rsp; mov %1, %%rbp\n"
		     "1: dec %0; jnz 1b\n"
		     "mov %%rbx, %%rsp" : "+r"(turns) : "r"(stack) : "rbx", "rbp", "cc");
}

/* Null, odd, not canonical, the kernel's, and the last words of user space and of all. */
static FRAME void bad_stack_pointer(long rounds)
{
	const unsigned long values[] = { 0, 0x1001, 0xdead000000000000, 0xffffffff81000000,
					 0x7fffffffeff8, -8UL };

	for (; rounds > 0; rounds -= 50) {
		fill_lbr();
		astray((void *)values[below(sizeof(values) / sizeof(values[0]))]);
	}
}

/* A few pages that can be searched, and then none. The first sample, which is cold, falls here. */
static FRAME void code_as_stack(long rounds)
{
	for (; rounds > 0; rounds -= 50) {
		fill_lbr();
		astray(work_outer);
	}
}

/* Forbidden, never touched, gone, and with every other page there. */
static FRAME void unmapped_stack(long rounds)
{
	void *areas[] = { map(PROT_NONE, MAP_PRIVATE), map(PROT_READ, MAP_PRIVATE),
			  map(PROT_READ | PROT_WRITE, MAP_PRIVATE), map(PROT_READ, MAP_PRIVATE) };

	for (int offset = 0; offset < AREA; offset += 2 * PAGE)
		memset(areas[2] + offset, 1, 1);
	check(!munmap(areas[3], AREA), "munmap");
	for (; rounds > 0; rounds -= 50) {
		fill_lbr();
		astray(areas[below(4)] + PAGE - 64);
	}
}

/* A well-formed link in a mapping of physical memory: a page that the kernel reserves at boot. */
static FRAME void device_stack(long rounds)
{
	const void **link = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED,
				 open("/dev/mem", O_RDWR), 0x20000);

	check(link != MAP_FAILED, "/dev/mem");
	link[0] = NULL;
	link[1] = __builtin_return_address(0);
	for (; rounds > 0; rounds -= 50)
		astray(link);
}

/* harness/cases.py gives code at this address a name. */
#define GENERATED	((void *)0x10000000)

/* Maps a page of @file, or of memory if that is -1, and writes a function that calls %rdi there. */
static void *map_caller(void *address, int file)
{
	static const char code[16] = "\x50\xff\xd7\x58\xc3";	/* push; call *%rdi; pop; ret */
	const int flags = (address ? MAP_FIXED : 0) |
			  (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);

	address = mmap(address, PAGE, PROT_READ | PROT_WRITE | (file < 0 ? PROT_EXEC : 0), flags,
		       file, file < 0 ? 0 : 0x20000);
	check(address != MAP_FAILED, "mmap");
	return memcpy(address, code, sizeof(code));
}

DEFINE_PATH(mapped)
DEFINE_PATH(moved)

/*
 * Its caller's code is replaced by that page of physical memory, in two ways, and put back. All the
 * work is called from one place, so that the rule of this frame stays cached.
 */
static FRAME void replacer(void)
{
	void (*const works[])(long rounds) = { work_outer, mapped_outer, work_outer, moved_outer };
	const int device = open("/dev/mem", O_RDWR);
	void *elsewhere = map_caller(NULL, device);

	for (volatile int n = 0; n < 4; n++) {
		if (n == 3)
			check(mremap(elsewhere, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
				     GENERATED) == GENERATED, "mremap");
		else
			map_caller(GENERATED, n == 1 ? device : -1);
		works[n](3000);
	}
	map_caller(GENERATED, -1);
}

static FRAME void device_code(long rounds __attribute__((unused)))
{
	void (*caller)(void (*callee)(void)) = map_caller(GENERATED, -1);

	caller(replacer);
	burn(1);
}

static char *thread_stack;

/* Shared pages lose their mapping but not their contents, just as if swapped out. */
static FRAME void evictor(long rounds)
{
	char unused[2 * PAGE];
	char *start = (char *)((unsigned long)&unused[PAGE] & -PAGE);

	for (; rounds > 0; rounds -= 500) {
		check(!madvise(start, thread_stack + AREA - start, MADV_DONTNEED), "madvise");
		work_outer(500);
	}
}

static FRAME void *evicted_thread(void *rounds)
{
	descend(3, evictor, (long)rounds);
	return NULL;
}

static FRAME void swapped_out_stack(long rounds)
{
	pthread_attr_t attributes;
	pthread_t id;

	thread_stack = map(PROT_READ | PROT_WRITE, MAP_SHARED);
	check(!pthread_attr_init(&attributes) &&
	      !pthread_attr_setstack(&attributes, thread_stack, AREA) &&
	      !pthread_create(&id, &attributes, evicted_thread, (void *)rounds) &&
	      !pthread_join(id, NULL), "the thread");
}

/* Its 256 KB hold the return addresses of the stale records, and near misses of them. */
static FRAME void hoarder(long rounds)
{
	const char *words[LOOK_ALIKES];

	for (int part = 0; part < 3; part++) {
		fill_lbr();
		for (int n = 0; n < LOOK_ALIKES; n++)
			words[n] = sites[(part ? below(SITES) : n + 0U) % SITES] + part / 2;
		keep(words);
		for (long n = 0; n < rounds / 3; n += 20) {
			fill_lbr();
			burn(5000);
			work_outer(10);
		}
	}
}

static FRAME void look_alikes(long rounds)
{
	hoarder(rounds);
	burn(1);
}

static FRAME void jumper(long rounds)
{
	for (; rounds > 0; rounds -= 20) {
		fill_lbr();
		burn(10000);
	}
}

/* The chain is nearly as long as it may be, and is walked with care, or after long searches. */
static FRAME void deep_jumps(long rounds)
{
	descend(120, jumper, rounds);
	burn(1);
}

static FRAME void deep_look_alikes(long rounds)
{
	descend(120, hoarder, rounds);
	burn(1);
}

/* No two links are in one page, and each frame could hold a signal's. */
static FRAME void descend_far(int depth, long rounds)
{
	char room[5000];

	asm volatile("" : : "r"(room) : "memory");
	if (depth > 1)
		descend_far(depth - 1, rounds);
	else
		jumper(rounds);
	burn(1);
}

static FRAME void deep_large_frames(long rounds)
{
	descend_far(120, rounds);
	burn(1);
}

static FRAME void caller_of_kernel(long rounds)
{
	for (; rounds > 0; rounds -= 20) {
		long number = SYS_access;

		/* Samples in it are not judged, so it is not called every time. */
		if (rounds % 40)
			fill_lbr();
		asm volatile("syscall" : "+a"(number) : "D"("/proc/self/fd/0"), "S"(0)
			     : "rcx", "r11", "memory");
		burn(5000);
	}
}

/* The kernel's own frames are part of a sample's work. */
static FRAME void deep_system_calls(long rounds)
{
	descend(110, caller_of_kernel, rounds);
	burn(1);
}

#define DEFINE_RING(name, next)						\
	static FRAME __attribute__((aligned(PAGE))) void name(int depth, long rounds)	\
	{								\
		if (depth > 1)						\
			next(depth - 1, rounds);			\
		else							\
			jumper(rounds);					\
		burn(1);						\
	}

static void ring_b(int depth, long rounds), ring_c(int depth, long rounds);

DEFINE_RING(ring_a, ring_b)
DEFINE_RING(ring_b, ring_c)
DEFINE_RING(ring_c, ring_a)

/* No two of three frames in a row are in one mapping, so each needs a search among many. */
static FRAME void among(int mappings, long rounds)
{
	char *area = mmap(NULL, 2 * mappings * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(area != MAP_FAILED, "mmap");
	for (int n = 0; n < mappings; n++)
		check(!mprotect(area + 2 * n * PAGE, PAGE, PROT_READ | PROT_EXEC), "mprotect");
	check(!mprotect(ring_b, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC), "mprotect");
	ring_a(120, rounds);
	burn(1);
}

/* The module lists 16,384. */
static FRAME void many_mappings(long rounds)
{
	among(16000, rounds);
	burn(1);
}

static FRAME void too_many_mappings(long rounds)
{
	among(17000, rounds);
	burn(1);
}

/* Repeats @cfi, which changes nothing, before 20,000 addresses that each need a look-up. */
#define DEFINE_WORDY(name, next, times, cfi)					\
	asm(".pushsection .text; .type " #name ", @function\n"			\
	    #name ": .cfi_startproc; push %rax; .cfi_def_cfa_offset 16\n"	\
	    ".rept " #times "; nop; " cfi "; .endr\n"				\
	    ".skip 20000, 0x90; " next "\n"					\
	    "pop %rax; .cfi_def_cfa_offset 8; ret; .cfi_endproc\n"		\
	    ".size " #name ", . - " #name "; .popsection")

DEFINE_WORDY(wordy_offsets, "", 3000, ".cfi_def_cfa_offset 16");
DEFINE_WORDY(wordy_states, "call wordy_offsets", 3000, ".cfi_remember_state; .cfi_restore_state");
/* The CFA is the expression %rsp + 16, and %rbx is saved at the expression %rsp + 0. */
DEFINE_WORDY(wordy_expressions, "call wordy_states", 3000,
	     ".cfi_escape 0x0f, 2, 0x77, 16, 0x10, 3, 2, 0x77, 0; .cfi_def_cfa %rsp, 16");
/* The offset is 16, in as many bytes as a number may have. */
DEFINE_WORDY(wordy_numbers, "call wordy_expressions", 3000,
	     ".cfi_escape 0x0e, 0x90, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0");

typedef void assembly(void);
assembly wordy_numbers;

static FRAME void wordy_cfi(long rounds)
{
	for (; rounds > 0; rounds -= 100)
		wordy_numbers();
}

static FRAME void idle(long rounds)
{
	burn(rounds);
}

/* Works with no record of any caller left in the LBR. */
static FRAME __attribute__((used)) void forgetful(long rounds)
{
	descend(40, idle, 1);
	burn(rounds * 500);
}

/*
 * These two have no CFI. The first has the longest prologue that is decoded, and a frame
 * full of direct calls of itself, but for the one slot where that prologue would put one.
 */
asm(".pushsection .text; .type long_prologue, @function\n"
	"long_prologue: .rept 64; push %rax; .endr\n"
	"lea 1f(%rip), %rax; .rept 257; push %rax; .endr; movq $0, 512(%rsp)\n"
	"call forgetful; add $8 * (64 + 257), %rsp; ret\n"
	"call long_prologue; 1: ud2\n"
	".size long_prologue, . - long_prologue; .popsection");
/* The second recurses, with nearly 4 KB of arithmetic on %rsp before the call. */
asm(".pushsection .text; .type long_body, @function\n"
	"long_body: push %rax; jmp 1f; .rept 1000; add $8, %rsp; .endr\n"
	"1: dec %esi; jz 2f; call long_body; pop %rax; ret\n"
	"2: call forgetful; pop %rax; ret\n"
	".size long_body, . - long_body; .popsection");

/* Nor has this. The rules beyond each of its frames are tried out before they are followed. */
asm(".pushsection .text; .type gap, @function\n"
	"gap: push %rax; call between_gaps; pop %rax; ret\n"
	".size gap, . - gap; .popsection");

typedef void no_cfi(long rounds, int depth);
no_cfi long_prologue, long_body, gap;

static FRAME __attribute__((used)) void between_gaps(long rounds, int depth)
{
	if (depth == 1)
		forgetful(rounds);
	else if (depth % 10)
		between_gaps(rounds, depth - 1);
	else
		gap(rounds, depth - 1);
	burn(1);
}

static FRAME void many_gaps(long rounds)
{
	between_gaps(rounds, 110);
	burn(1);
}

static FRAME void decoy_calls(long rounds)
{
	long_prologue(rounds, 1);
	burn(1);
}

static FRAME void long_bodies(long rounds)
{
	long_body(rounds, 50);
	burn(1);
}

DEFINE_MAIN(SCENARIO(bad_stack_pointer), SCENARIO(unmapped_stack), SCENARIO(swapped_out_stack),
	    SCENARIO(look_alikes), SCENARIO(device_stack), SCENARIO(wordy_cfi),
	    SCENARIO(decoy_calls), SCENARIO(long_bodies), SCENARIO(code_as_stack),
	    SCENARIO(deep_jumps), SCENARIO(deep_look_alikes), SCENARIO(many_mappings),
	    SCENARIO(too_many_mappings), SCENARIO(deep_system_calls),
	    SCENARIO(deep_large_frames), SCENARIO(many_gaps), SCENARIO(device_code))
