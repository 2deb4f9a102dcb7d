// SPDX-License-Identifier: GPL-2.0
/*
 * CFI of every shape that the parser knows, and of some that it must refuse.
 * It is never run, and needs no C library. A symbol named expect_KIND_* marks
 * an address whose row is of that kind.
 */

#ifdef __x86_64__
#define SP	"7"
#define BP	"6"
#define IP	"16"
#define WORD	"8"
#define SHIFT	"3"
#else
#define SP	"4"
#define BP	"5"
#define IP	"8"
#define WORD	"4"
#define SHIFT	"2"
#endif

/* The flag R keeps the linker from discarding the section. */
#define KEPT(code)	asm(".section .text.shapes, \"axR\";" code "; .text")
#define SHAPE(name, cfi) \
	KEPT(".cfi_startproc; nop;" cfi "; expect_" #name ": .skip 32, 0x90; .cfi_endproc")

/* DWARF register 3 is %rbx or %ebx. The numbers below 3 are scratch registers. */
SHAPE(reg_plain, ".cfi_def_cfa_offset 4 * " WORD "; .cfi_offset 3, -2 * " WORD);
SHAPE(reg_other_base, ".cfi_def_cfa 1, 64");
SHAPE(reg_negative, ".cfi_def_cfa 3, -64");
SHAPE(reg_factored, ".cfi_escape 0x13, 0x7c, 0x11, 3, 2, 0x05, " BP ", 3");
SHAPE(reg_restored, ".cfi_offset 3, -32; nop; .cfi_restore 3");
SHAPE(reg_restored_extended, ".cfi_offset 3, -32; nop; .cfi_escape 0x06, 3");
SHAPE(reg_same_value, ".cfi_offset " BP ", -32; nop; .cfi_same_value " BP);
SHAPE(reg_in_register, ".cfi_register 3, 1");
SHAPE(reg_undefined, ".cfi_undefined " BP);
SHAPE(reg_computed_register, ".cfi_escape 0x16, 3, 1, 0x30");
SHAPE(reg_args_size, ".cfi_escape 0x2e, 16");
SHAPE(reg_sp_is_cfa, ".cfi_val_offset " SP ", 0");
SHAPE(reg_far, ".skip 100; .cfi_def_cfa_offset 32; .skip 300; .cfi_def_cfa_offset 48");
SHAPE(reg_remembered, ".rept 4; .cfi_remember_state; .cfi_adjust_cfa_offset 16; nop; .endr;"
		      ".rept 4; .cfi_restore_state; nop; .endr");
SHAPE(reg_vfork, ".cfi_def_cfa_offset 0; .cfi_register " IP ", 2");
SHAPE(reg_longjmp, ".cfi_def_cfa 0, 0; .cfi_register " SP ", 1; .cfi_register " IP ", 2;"
		   ".cfi_offset 3, -16");
SHAPE(reg_expression, ".cfi_escape 0x0f, 2, 0x73, 24");
SHAPE(reg_plt, ".cfi_escape 0x0f, 11, 0x70 + " SP ", " WORD ", 0x70 + " IP ", 0;"
	       ".cfi_escape 0x3f, 0x1a, 0x39, 0x2a, 0x30 + " SHIFT ", 0x24, 0x22");
SHAPE(deref_realigned, ".cfi_escape 0x0f, 3, 0x70 + " BP ", 0x78, 0x06;"
		       ".cfi_escape 0x10, 3, 2, 0x70 + " BP ", 0x70");
SHAPE(deref_saved, ".cfi_escape 0x0f, 5, 0x70 + " SP ", 40, 0x06, 0x23, 8;"
		   ".cfi_escape 0x10, 3, 2, 0x70 + " SP ", 16");
SHAPE(deref_indexed, ".cfi_escape 0x0f, 10, 0x70 + " SP ", 8, 0x71, 0, 0x30 + " WORD ";"
		     ".cfi_escape 0x1e, 0x22, 0x06, 0x23, 8");
SHAPE(root_thread, ".cfi_undefined " IP);
SHAPE(reg_signal, ".cfi_signal_frame");
SHAPE(none_return_elsewhere, ".cfi_offset " IP ", -32");
SHAPE(none_sp_in_memory, ".cfi_offset " SP ", -32");
SHAPE(none_vector_base, ".cfi_def_cfa 21, 8");
SHAPE(none_two_loads, ".cfi_escape 0x0f, 4, 0x70 + " SP ", 8, 0x06, 0x06");
SHAPE(none_endless_loop, ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
SHAPE(none_huge_offset, ".cfi_escape 0x0e, 0x88, 0x80, 0x80, 0x80, 0x10");
SHAPE(none_endless_number, ".cfi_escape 0x0e; .rept 12; .cfi_escape 0x80; .endr; .cfi_escape 0");
SHAPE(none_nothing_remembered, ".cfi_escape 0x0b");
SHAPE(none_remembered_too_deep, ".rept 5; .cfi_remember_state; .endr");
KEPT("expect_none_no_fde: nop");

#ifdef UNKNOWN_OPCODE
SHAPE(none_unknown_opcode, ".cfi_escape 0x3f");
#endif

#ifdef LONG_FDES
SHAPE(reg_long_args_size, ".rept 20000; .cfi_escape 0x2e, 0; .endr");
SHAPE(reg_long_restores, ".rept 300; nop; .cfi_restore 3; .cfi_restore " BP "; .endr");
SHAPE(reg_long_remembered, ".cfi_remember_state; .rept 700; nop; .cfi_adjust_cfa_offset 8; .endr;"
			   ".cfi_restore_state; .rept 300; nop; .cfi_adjust_cfa_offset 8; .endr");
SHAPE(deref_long_expression, ".cfi_escape 0x0f, 3, 0x70 + " BP ", 0x78, 0x06;"
			     ".rept 300; nop; .cfi_offset 3, -32; .endr");
SHAPE(reg_long_operand, ".cfi_escape 0x16, 1, 0x80, 8; .rept 1024; .cfi_escape 0x96; .endr");
/* As in a function that pushes arguments for a thousand calls, and has as many epilogues. */
SHAPE(reg_long_calls, ".rept 1000; nop; .cfi_adjust_cfa_offset 8; .cfi_remember_state;"
	"nop; .cfi_rel_offset 3, 0; nop; .cfi_restore_state; .endr");
#endif

#ifdef MANY_FDES
/* In two sections by turns, so that their order is not that of their addresses. */
asm(".rept 10000; .irp part, a, b; .section .text.\\part, \"axR\";"
	".cfi_startproc; nop; .cfi_def_cfa_offset 32; nop; .cfi_endproc; .endr; .endr; .text");
#endif

#ifdef NO_LIBRARY
__attribute__((noipa)) void external(void *first, void *second)
{
	asm volatile("" : : "r"(first), "r"(second));
}
#else
void external(void *first, void *second);
#endif

#ifdef DISCARDED
/* Large, so that its FDE would cover other code if it were taken to start at address 0. */
__attribute__((visibility("hidden"))) void discarded(void)
{
	asm volatile(".skip 20000");
}
#endif

__attribute__((section("far_text"), noipa)) void far_away(void)
{
	char buffer[64];

	external(buffer, 0);
}

void entry(int size)
{
	char aligned[64] __attribute__((aligned(64)));

	external(aligned, __builtin_alloca(size));
	far_away();
}
