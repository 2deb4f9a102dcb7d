// SPDX-License-Identifier: GPL-2.0
/* The chain builder as it ships, in one object for KUnit and the fuzzer. */

#include "../callstack/chain/by_link.c"
#include "../callstack/chain/by_record.c"
#include "../callstack/chain/by_rule.c"
#include "../callstack/chain/by_signal.c"
#include "../callstack/chain/chain.c"
#include "../callstack/chain/code.c"
#include "../callstack/chain/evidence.c"
#include "../callstack/chain/memory.c"
#include "../callstack/chain/plain.c"
#include "../callstack/chain/records.c"
#include "../callstack/chain/stale.c"
