// SPDX-License-Identifier: GPL-2.0
/* The chain builder as it ships, in one object for KUnit and the fuzzer. */

#include "../callstack/unwind/cfa.c"
#include "../callstack/unwind/chain.c"
#include "../callstack/unwind/evidence.c"
#include "../callstack/unwind/frame_pointer.c"
#include "../callstack/unwind/frame_rule.c"
#include "../callstack/unwind/frame_size.c"
#include "../callstack/unwind/lbr_match.c"
#include "../callstack/unwind/plain.c"
#include "../callstack/unwind/prologue.c"
#include "../callstack/unwind/records.c"
#include "../callstack/unwind/signal_frame.c"
#include "../callstack/unwind/stack_scan.c"
#include "../callstack/unwind/stale.c"
#include "../callstack/unwind/trial.c"
#include "../callstack/unwind/user_stack.c"
#include "../callstack/unwind/x86_insn.c"
