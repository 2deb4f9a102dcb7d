/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * How a helper gives the module frame rules, through /dev/lbr_callstack.
 *
 * One process with CAP_SYS_ADMIN has the device open at a time; closing it
 * drops every rule. read() returns whole &struct lbrcs_miss records, and
 * poll() tells when there is one. An answer takes three steps:
 *
 * 1. LBRCS_IOC_BEGIN, which names the process's mappings as they are now;
 * 2. look at /proc/PID;
 * 3. LBRCS_IOC_ADD, as often as needed.
 */
#ifndef _UAPI_LBR_CALLSTACK_H
#define _UAPI_LBR_CALLSTACK_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* The release. The module, the tool, DKMS and the packages all take it from here. */
#define LBRCS_VERSION		"0.2.0"

#define LBRCS_DEVICE		"lbr_callstack"

/* Rules are given and dropped for whole pages of code. */
#define LBRCS_PAGE_SIZE		4096
/* The most rules in one LBRCS_IOC_ADD. */
#define LBRCS_MAX_RULES		65536
/* The largest frame that a rule can describe. */
#define LBRCS_MAX_CFA_OFFSET	(1U << 30)

/* The thread runs 32-bit code: its stack has words of four bytes. */
#define LBRCS_MISS_32BIT	(1U << 0)

/**
 * struct lbrcs_miss - a chain needed a page of code that has no rules yet
 * @tid: the thread, in the PID namespace of the process that opened the device
 * @flags: LBRCS_MISS_*
 * @address: the address that was looked up; for a return address, one less
 * @sp: the stack pointer of that frame. The thread has run on since, but its
 *	outer frames are likely to lie above this still.
 */
struct lbrcs_miss {
	__s32 tid;
	__u32 flags;
	__u64 address;
	__u64 sp;
};

/**
 * enum lbrcs_base - what the caller's stack pointer, the CFA, is found from
 * @LBRCS_BASE_NONE: no plain rule describes this code; do not ask again
 * @LBRCS_BASE_SP: the stack pointer plus &lbrcs_rule.cfa_offset
 * @LBRCS_BASE_BP: the frame pointer plus &lbrcs_rule.cfa_offset
 * @LBRCS_BASE_ROOT: there is no caller
 */
enum lbrcs_base {
	LBRCS_BASE_NONE,
	LBRCS_BASE_SP,
	LBRCS_BASE_BP,
	LBRCS_BASE_ROOT,
};

/* Values of &lbrcs_rule.bp_slot that name no slot. */
#define LBRCS_BP_UNCHANGED	0
#define LBRCS_BP_UNKNOWN	255

/**
 * struct lbrcs_rule - where the caller's frame lies
 * @start: the rule holds from here to the next rule or to the end of the page
 * @cfa_offset: from 4 to LBRCS_MAX_CFA_OFFSET and a multiple of 4. The return
 *	address is the word below the CFA. 0 without a base register.
 * @base: an &enum lbrcs_base
 * @bp_slot: the caller's frame pointer is saved this many words below the CFA
 *	(2 or more), or LBRCS_BP_*. 0 without a base register.
 * @reserved: 0
 */
struct lbrcs_rule {
	__u64 start;
	__u32 cfa_offset;
	__u8 base;
	__u8 bp_slot;
	__u16 reserved;
};

/**
 * struct lbrcs_ticket - a process's executable mappings at one moment
 * @tid: any of its threads; set by the caller
 * @reserved: 0
 * @space: set by LBRCS_IOC_BEGIN. No two address spaces ever get the same.
 * @generation: set by LBRCS_IOC_BEGIN; rises with each executable mapping
 */
struct lbrcs_ticket {
	__s32 tid;
	__u32 reserved;
	__u64 space;
	__u64 generation;
};

/**
 * struct lbrcs_answer - rules for some pages, in place of any they had
 * @ticket: from LBRCS_IOC_BEGIN
 * @rules: the address of an array of &struct lbrcs_rule. Their starts rise,
 *	and the first in each page starts with the page.
 * @nr_rules: from 1 to LBRCS_MAX_RULES
 * @reserved: 0
 */
struct lbrcs_answer {
	struct lbrcs_ticket ticket;
	__u64 rules;
	__u32 nr_rules;
	__u32 reserved;
};

/*
 * A call that fails changes nothing.
 *
 * ESRCH	the thread is gone, or is a kernel thread
 * ESTALE	since the ticket, the thread has called exec or one of the pages
 *		may have been mapped anew. Take a new ticket.
 * EINVAL	a field breaks the terms above
 * E2BIG	more than LBRCS_MAX_RULES
 * ENOSPC	the module parameter max_rules_kb is used up
 */
#define LBRCS_IOC_BEGIN		_IOWR(0xb9, 0xc0, struct lbrcs_ticket)
#define LBRCS_IOC_ADD		_IOW(0xb9, 0xc1, struct lbrcs_answer)

#endif /* _UAPI_LBR_CALLSTACK_H */
