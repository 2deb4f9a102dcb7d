/* SPDX-License-Identifier: GPL-2.0 */
/* Tells what the code is at an address that is offered as a return address. */
#ifndef LBRCS_CALL_SITE_H
#define LBRCS_CALL_SITE_H

#include "text.h"

#define LBRCS_FUNCTION_ALIGN	16

/* From the least to the most like a return address. */
enum lbrcs_site {
	LBRCS_SITE_NONE,	/* no code */
	LBRCS_SITE_OTHER,	/* in a function, after no call */
	LBRCS_SITE_ENTRY,	/* the start of a function, as at the bottom of a fiber's stack */
	LBRCS_SITE_UNREADABLE,	/* paged out, or not yet mapped in a forked child */
	LBRCS_SITE_CALL,	/* after a call */
	LBRCS_SITE_SIGRETURN,	/* the code that ends a signal handler */
	LBRCS_SITE_SIGRETURN_OLD,	/* the same for a 32-bit handler without SA_SIGINFO */
};

/**
 * struct lbrcs_call - a call instruction
 * @ret: its return address, or 0 if it calls no function
 * @target: where it goes if it is direct, else 0
 */
struct lbrcs_call {
	u64 ret, target;
};

/* All: any context. */
bool lbrcs_ends_function(const u8 *end);
enum lbrcs_site lbrcs_site_at(struct lbrcs_text *text, u64 ret, u64 *target);
bool lbrcs_call_at(struct lbrcs_text *text, u64 address, struct lbrcs_call *call);
u64 lbrcs_stub_slot(struct lbrcs_text *text, u64 entry);
bool lbrcs_code_halts(struct lbrcs_text *text, u64 pc);

#endif /* LBRCS_CALL_SITE_H */
