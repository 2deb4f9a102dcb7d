// SPDX-License-Identifier: GPL-2.0
/* The walker as it ships, in one object. Its direct reads go to the simulated program. */

#include <linux/kernel.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include "program.h"

#undef user_access_begin
#undef user_access_end
#undef unsafe_get_user
#define user_access_begin(from, size)	program_access_begin((__force u64)(from), size)
#define user_access_end()		program_access_end()
#define unsafe_get_user(to, from, label)				\
	do {								\
		const typeof(from) at = (from);				\
		u64 got = 0;						\
									\
		if (!program_get_user((__force u64)at, &got, sizeof(*at)))	\
			goto label;					\
		(to) = got;						\
	} while (0)

#include "../callstack/code/call_site.c"
#include "../callstack/code/insn.c"
#include "../callstack/code/machine.c"
#include "../callstack/code/reader.c"
#include "../callstack/unwind/frame.c"
#include "../callstack/unwind/frame_pointer.c"
#include "../callstack/unwind/lbr_match.c"
#include "../callstack/unwind/own_rule.c"
#include "../callstack/unwind/query.c"
#include "../callstack/unwind/rule_cache.c"
#include "../callstack/unwind/search.c"
#include "../callstack/unwind/signal_frame.c"
#include "../callstack/unwind/sources.c"
#include "../callstack/unwind/stack_scan.c"
#include "../callstack/unwind/table_rule.c"
#include "../callstack/unwind/walker.c"
