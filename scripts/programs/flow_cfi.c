// SPDX-License-Identifier: GPL-2.0
/* Frames whose CFI is unusual, wrong or missing. flow_depth.h puts each in a stack. */
#include "flow_depth.h"

odd_frame miscounted_16, miscounted_32, miscounted_48, miscounted_64, miscounted_80, miscounted_96,
	miscounted_112, miscounted_128, cfa_saver, rbx_framer, stack_switcher, bare, bare_varying,
	bare_scheduled, prober, opaque;
typeof(void (odd_frame *function, long rounds)) hopper, hop_without_link;

#define DEFINE_ASM(name, body)							\
	asm(".pushsection .text; .type " #name ", @function\n"			\
	    #name ": " body "\n"						\
	    ".size " #name ", . - " #name "; .popsection")

/* About a tenth of the samples fall in the unusual frame itself. */
#define WORK	"mov $100, %ecx; 1: dec %ecx; jnz 1b\n"	\
		"call inward\n"				\
		"mov $25, %ecx; 1: dec %ecx; jnz 1b\n"

#define ENTER(reg)	".cfi_startproc; push %" #reg "\n"			\
			".cfi_def_cfa_offset 16; .cfi_offset %" #reg ", -16\n"
#define RETURN(reg)	".cfi_def_cfa %rsp, 16; pop %" #reg "\n"		\
			".cfi_def_cfa_offset 8; .cfi_restore %" #reg "; ret; .cfi_endproc"

/* The CFI leaves out the room that is made for locals. */
#define DEFINE_MISCOUNTED(size)							\
	DEFINE_ASM(miscounted_##size, ENTER(r12)				\
		   "sub $" #size ", %rsp\n" WORK "add $" #size ", %rsp\n" RETURN(r12))

DEFINE_MISCOUNTED(16);
DEFINE_MISCOUNTED(32);
DEFINE_MISCOUNTED(48);
DEFINE_MISCOUNTED(64);
DEFINE_MISCOUNTED(80);
DEFINE_MISCOUNTED(96);
DEFINE_MISCOUNTED(112);
DEFINE_MISCOUNTED(128);

/* For these two locals together, GCC aligns the stack and copies the return address. */
static FRAME void realigner(long size)
{
	_Alignas(64) char aligned[64];
	char varying[size];

	keep(aligned);
	keep(varying);
	burn(100);
	inward();
	burn(25);
}

/* As in cryptographic assembly. The escape says that the CFA is *(%rsp + 40) + 16. */
DEFINE_ASM(cfa_saver, ENTER(rbp)
	   "mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
	   "sub $96, %rsp; and $-64, %rsp; mov %rax, 40(%rsp)\n"
	   ".cfi_escape 0x0f, 5, 0x77, 40, 0x06, 0x23, 16\n"
	   "mov %rdi, %rbp\n" WORK "mov 40(%rsp), %rsp\n" RETURN(rbp));

/* As in the dynamic linker's resolver. */
DEFINE_ASM(rbx_framer, ENTER(rbx)
	   "mov %rsp, %rbx; .cfi_def_cfa_register %rbx\n"
	   "sub %rdi, %rsp; and $-64, %rsp\n" WORK "mov %rbx, %rsp\n" RETURN(rbx));

asm(".lcomm spare_stack, 65536");

DEFINE_ASM(stack_switcher, ENTER(rbp)
	   "mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
	   "lea spare_stack + 65536(%rip), %rax; and $-16, %rax; mov %rax, %rsp\n"
	   WORK "mov %rbp, %rsp\n" RETURN(rbp));

DEFINE_ASM(bare,
	   "push %r12; push %rbp; push %rbx; sub $80, %rsp; mov %rdi, %rbp\n"
	   WORK "add $80, %rsp; pop %rbx; pop %rbp; pop %r12; ret");

/* Where its push alone would put the return address, it has that of a dead call of itself. */
DEFINE_ASM(bare_varying,
	   "push %r12; mov %rsp, %r12; sub %rdi, %rsp; lea 2f(%rip), %rax; mov %rax, 8(%rsp)\n"
	   WORK "mov %r12, %rsp; pop %r12; ret\n"
	   "call bare_varying; 2: ud2");

/* As compilers do, it has other work and an early way out among its pushes. */
DEFINE_ASM(bare_scheduled,
	   "endbr64; test %rdi, %rdi; jz 3f; push %r12; mov $1, %r12d; push %rbp\n"
	   "lea 8(%rdi, %rdi, 2), %rbp; push %rbx; xor %ebx, %ebx; sub $208, %rsp\n"
	   WORK "add $208, %rsp; pop %rbx; pop %rbp; pop %r12; 3: ret");

/* It touches each page of a large frame in a loop, and its CFI tells of that only afterwards. */
DEFINE_ASM(prober, ENTER(rbx)
	   "lea -0x40000(%rsp), %r11\n"
	   "3: sub $4096, %rsp; orq $0, (%rsp); cmp %r11, %rsp; jne 3b\n"
	   ".cfi_adjust_cfa_offset 0x40000; call inward; add $0x40000, %rsp\n" RETURN(rbx));

/* No reading can follow it from its entry, or to its return. Only the LBR knows its caller. */
DEFINE_ASM(opaque,
	   "lea 3f(%rip), %rax; jmp *%rax; 3: lea -104(%rsp), %rsp; mov %rbp, 96(%rsp)\n"
	   WORK "lea 4f(%rip), %rax; jmp *%rax; 4: mov 96(%rsp), %rbp; add $104, %rsp; ret");

/*
 * It leaves its stack and makes no frame, as Go does to call C. No reading can tell how it gets
 * back, so only its caller's link leads to the old stack. The second has no link to offer.
 */
DEFINE_ASM(hopper,
	   "mov %rsp, %rax; not %rax; lea spare_stack + 65536(%rip), %rsp; and $-16, %rsp\n"
	   "push %rax; push %rax; mov %rdi, %rax; mov %rsi, %rdi; call *%rax\n"
	   "pop %rax; not %rax; mov %rax, %rsp; ret");
DEFINE_ASM(hop_without_link, "push %rbp; xor %ebp, %ebp; call hopper; pop %rbp; ret");

DEFINE_PATH(early)
DEFINE_PATH(late)

static FRAME void hop(long rounds)
{
	hopper(late_outer, rounds);
	burn(1);
}

/* To be built with frame pointers. */
static FRAME void hops(long rounds)
{
	hop_without_link(early_outer, rounds / 4);
	hop(rounds);
	burn(1);
}

static FRAME void direct_caller(long size)
{
	bare_scheduled(size);
	burn(1);
}

DEFINE_SCENARIO(wrong_cfi, miscounted_16, miscounted_32, miscounted_48, miscounted_64,
		miscounted_80, miscounted_96, miscounted_112, miscounted_128)
DEFINE_SCENARIO(realigned, realigner)
DEFINE_SCENARIO(cfa_in_frame, cfa_saver)
DEFINE_SCENARIO(cfa_in_rbx, rbx_framer)
DEFINE_SCENARIO(other_stack, stack_switcher)
DEFINE_SCENARIO(no_cfi, bare)
DEFINE_SCENARIO(no_cfi_direct, direct_caller)
DEFINE_SCENARIO(no_cfi_varying, bare_varying)
DEFINE_SCENARIO(probing_loop, prober)
DEFINE_SCENARIO(opaque_code, opaque)

DEFINE_MAIN(SCENARIO(wrong_cfi), SCENARIO(realigned), SCENARIO(cfa_in_frame), SCENARIO(cfa_in_rbx),
	    SCENARIO(other_stack), SCENARIO(no_cfi), SCENARIO(no_cfi_direct),
	    SCENARIO(no_cfi_varying), SCENARIO(probing_loop), SCENARIO(opaque_code),
	    SCENARIO(hops))
