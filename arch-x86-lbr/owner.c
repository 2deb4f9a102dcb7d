// SPDX-License-Identifier: GPL-2.0
/* Takes a CPU's LBR when it is free, keeps it recording, and gives it back. */

#include <linux/hardirq.h>
#include <linux/lockdep.h>
#include <linux/percpu.h>
#include <linux/smp.h>
#include <linux/string.h>

#include "entries.h"
#include "layout.h"
#include "msr.h"
#include "owner.h"

/* Suppress ring 0, conditional branches, jumps and far branches; call-stack mode. */
#define SELECT_USER_CALL_STACK	0x3c5
#define SELECT_CALL_STACK	0x200
/* Enabled in ring 3, call-stack mode, relative and indirect calls, returns. */
#define CTL_USER_CALL_STACK	0x38000d

/* A freeze makes the LBR miss calls and returns, and in ring 0 it stands still anyway. */
#define DEBUGCTL_FREEZE		DEBUGCTLMSR_FREEZE_LBRS_ON_PMI

enum lbr_state {
	LBR_FREE,	/* not ours; the registers hold anything */
	LBR_STOPPED,	/* ours, off, and still holding the last calls */
	LBR_RECORDING,
};

/**
 * struct lbr_owner - the module's hold on one CPU's LBR
 * @state: how far it goes
 * @rival: who took the LBR or kept us from it last; read by sysfs from any CPU
 * @driver_users: the in-tree driver's events that use the LBR now
 * @driver_stack_gone: the driver's last event was not in call-stack mode
 * @mirror_valid: the LBR has stayed on, and recorded nothing, since @mirror was read
 * @mirror_partial: there may be entries after those in @mirror
 * @paused: the enable bit was cleared while the CPU was in the kernel, so no
 *	call has been missed. Set from any context.
 * @evict: a tracer started in NMI context, where it could not be made room for
 * @skew: what to add to TOS to get &lbrcs_records.top
 * @floor: below which other tasks' entries are left, or %LBR_NO_FLOOR
 * @mirror: the entries, so that a restore writes only those that differ
 * @found: the registers as they were when we took them
 * @found.control: SELECT, or architectural LBR's CTL
 * @found.freeze: DEBUGCTL's freeze bit
 * @found.tos: legacy LBR's TOS
 * @found.image: architectural LBR's entries, if they were a call stack
 *
 * Written by its own CPU alone, with IRQs off and, unless said above, outside
 * NMI context. lbrcs_lbr_rewrite() is the exception that lbr.h allows.
 */
struct lbr_owner {
	enum lbr_state state;
	enum lbrcs_rival rival;
	unsigned int driver_users;
	bool driver_stack_gone;
	bool mirror_valid;
	bool mirror_partial;
	bool paused;
	bool evict;
	unsigned int skew;
	int floor;
	struct lbrcs_records mirror;
	struct {
		u64 control;
		u64 freeze;
		u64 tos;
		struct lbr_image image;
	} found;
};

static DEFINE_PER_CPU(struct lbr_owner, lbr_owner);

/* Set once, before any hook is placed. */
static const struct lbrcs_lbr_client *lbr_client __read_mostly;

void lbrcs_owner_init(const struct lbrcs_lbr_client *client)
{
	lbr_client = client;
}

unsigned int lbrcs_lbr_depth(void)
{
	return lbrcs_layout.depth;
}

/* Others change DEBUGCTL too, so it is never cached, and never written in an NMI. */
static void change_debugctl(u64 clear, u64 set)
{
	u64 old = lbr_rdmsr(MSR_IA32_DEBUGCTLMSR), new = (old & ~clear) | set;

	if (new != old)
		lbr_wrmsr(MSR_IA32_DEBUGCTLMSR, new);
}

bool lbrcs_owner_is_enabled(void)
{
	if (lbrcs_layout.architectural)
		return lbr_rdmsr(MSR_ARCH_LBR_CTL) == CTL_USER_CALL_STACK;
	return lbr_rdmsr(MSR_IA32_DEBUGCTLMSR) & DEBUGCTLMSR_LBR;
}

bool lbrcs_owner_is_recording(void)
{
	return this_cpu_read(lbr_owner.state) == LBR_RECORDING;
}

/*
 * While the LBR is off, a deep C-state may clear its registers, and a hypervisor
 * may take them back. Then it has recorded the kernel for a moment.
 */
static void enable(struct lbr_owner *lbr)
{
	lbr->paused = false;
	lbr->mirror_valid = false;
	if (lbrcs_layout.architectural) {
		lbr_wrmsr(MSR_ARCH_LBR_CTL, CTL_USER_CALL_STACK);
		return;
	}
	lbr_wrmsr(MSR_LBR_SELECT, SELECT_USER_CALL_STACK);
	change_debugctl(DEBUGCTL_FREEZE, DEBUGCTLMSR_LBR);
	if (unlikely(lbr_rdmsr(MSR_LBR_SELECT) != SELECT_USER_CALL_STACK)) {
		lbr_wrmsr(MSR_LBR_SELECT, SELECT_USER_CALL_STACK);
		lbrcs_entries_wipe();
	}
}

static void disable(void)
{
	if (lbrcs_layout.architectural)
		lbr_wrmsr(MSR_ARCH_LBR_CTL, 0);
	else
		change_debugctl(DEBUGCTLMSR_LBR, 0);
}

/* Asking the registers also finds users that are older than the module. */
static enum lbrcs_rival take(struct lbr_owner *lbr)
{
	u64 debugctl;

	if (lbr->driver_users)
		return LBRCS_RIVAL_PERF;
	if (lbrcs_layout.excludes_pt && (lbr_rdmsr(MSR_IA32_RTIT_CTL) & RTIT_CTL_TRACEEN))
		return LBRCS_RIVAL_PT;
	debugctl = lbr_rdmsr(MSR_IA32_DEBUGCTLMSR);
	if (debugctl & DEBUGCTLMSR_TR)
		return LBRCS_RIVAL_BTS;

	if (lbrcs_layout.architectural) {
		lbr->found.control = lbr_rdmsr(MSR_ARCH_LBR_CTL);
		if (lbr->found.control & ARCH_LBR_CTL_LBREN)
			return LBRCS_RIVAL_OTHER;
		/*
		 * When its last task comes back, the driver skips the restore,
		 * unless it finds the LBR cleared. It may not check that for
		 * arch LBR, so save its entries.
		 */
		lbr->found.image.nr = 0;
		if (!lbr->driver_stack_gone)
			lbrcs_entries_read_image(&lbr->found.image);
		if (debugctl & DEBUGCTL_FREEZE)
			change_debugctl(DEBUGCTL_FREEZE, 0);
	} else {
		if (debugctl & DEBUGCTLMSR_LBR)
			return LBRCS_RIVAL_OTHER;
		lbr->found.control = lbr_rdmsr(MSR_LBR_SELECT);
		lbr->found.tos = lbr_rdmsr(MSR_LBR_TOS);
	}
	lbr->found.freeze = debugctl & DEBUGCTL_FREEZE;

	lbrcs_entries_wipe();
	lbr->floor = LBR_NO_FLOOR;
	lbr->state = LBR_STOPPED;
	return LBRCS_RIVAL_NONE;
}

/**
 * lbrcs_lbr_release() - give the LBR back as it was found, with none of our records
 *
 * Context: IRQs off, not NMI.
 */
void lbrcs_lbr_release(void)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	lockdep_assert_irqs_disabled();
	WRITE_ONCE(lbr->rival, LBRCS_RIVAL_NONE);
	if (lbr->state == LBR_FREE)
		return;
	WRITE_ONCE(lbr->state, LBR_FREE);

	if (lbrcs_layout.architectural) {
		lbr_wrmsr(MSR_ARCH_LBR_CTL, lbr->found.control);
		if (lbr->found.freeze)
			change_debugctl(0, lbr->found.freeze);
	} else {
		change_debugctl(DEBUGCTLMSR_LBR, lbr->found.freeze);
		lbr_wrmsr(MSR_LBR_SELECT, lbr->found.control);
		lbr_wrmsr(MSR_LBR_TOS, lbr->found.tos);
	}
	lbrcs_entries_wipe();
	lbrcs_entries_write_image(&lbr->found.image);
}

static void give_way(struct lbr_owner *lbr)
{
	if (lbr->state == LBR_RECORDING)
		lbr_client->lost();
	lbrcs_lbr_release();
}

/* Whether the LBR has recorded all the user code that ran since the restore. */
static bool is_intact(const struct lbr_owner *lbr)
{
	return lbr->state == LBR_RECORDING && !READ_ONCE(lbr->evict) &&
	       (lbrcs_owner_is_enabled() || READ_ONCE(lbr->paused));
}

/**
 * lbrcs_lbr_peek() - read the calls without changing anything
 * @records: where to
 *
 * Context: IRQs off; see lbr.h for NMIs.
 * Return: false if recording stopped unnoticed. @records is then empty.
 */
bool lbrcs_lbr_peek(struct lbrcs_records *records)
{
	const struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	if (!is_intact(lbr)) {
		records->nr = 0;
		return false;
	}
	lbrcs_entries_read(records, LBRCS_MAX_RECORDS, lbr->floor);
	records->top += lbr->skew;
	return true;
}

/**
 * lbrcs_lbr_source() - read one call, at the least cost
 * @index: its place in what lbrcs_lbr_peek() would return
 * @position: -1, or what the last call has left if the LBR has not changed since
 *
 * Context: IRQs off; see lbr.h for NMIs.
 * Return: its address, or 0 if there is none. It is stale if recording stopped unnoticed.
 */
u64 lbrcs_lbr_source(unsigned int index, int *position)
{
	return lbrcs_entries_source(index, position, this_cpu_read(lbr_owner.floor));
}

/**
 * lbrcs_lbr_target() - where a call went
 * @index: its place in what lbrcs_lbr_peek() returns
 *
 * Context: IRQs off; see lbr.h for NMIs.
 * Return: a hint only. Targets are not saved, so until lbrcs_lbr_clear_targets()
 * a call that was restored has that of some other call, maybe another task's.
 */
u64 lbrcs_lbr_target(unsigned int index)
{
	return lbrcs_entries_target(index);
}

/**
 * lbrcs_lbr_clear_targets() - clear the targets of the calls that may have been restored
 * @restored: what was passed to the last restore
 *
 * Context: As for lbrcs_lbr_rewrite().
 */
void lbrcs_lbr_clear_targets(const struct lbrcs_records *restored)
{
	unsigned int n, old = restored->nr;
	struct lbrcs_records now;
	u32 which = 0;

	/* Those that are left are the oldest entries, in the order in which they were restored. */
	lbrcs_entries_read(&now, LBRCS_MAX_RECORDS, this_cpu_read(lbr_owner.floor));
	for (n = now.nr; n--;) {
		while (old && restored->from[old - 1] != now.from[n])
			old--;
		if (!old--)
			break;
		which |= BIT(n);
	}
	lbrcs_entries_clear_targets(which);
}

/* Whether the LBR holds no entry but the current task's. Context: IRQs off. */
bool lbrcs_owner_is_clean(void)
{
	return this_cpu_read(lbr_owner.floor) == LBR_NO_FLOOR;
}

static void read_mirror(struct lbr_owner *lbr, bool few)
{
	lbrcs_entries_read(&lbr->mirror, few ? LBRCS_FEW_RECORDS : LBRCS_MAX_RECORDS, lbr->floor);
	lbr->mirror_partial = lbr->floor != LBR_NO_FLOOR ||
			      (few && lbr->mirror.nr == LBRCS_FEW_RECORDS);
}

/**
 * lbrcs_lbr_save() - read the calls, ahead of a restore or a stop
 * @records: where to
 * @few: read only the newest %LBRCS_FEW_RECORDS
 *
 * Context: IRQs off, not NMI. They stay off until that restore or stop.
 * Return: false if recording stopped unnoticed. @records is then empty.
 */
bool lbrcs_lbr_save(struct lbrcs_records *records, bool few)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);
	unsigned int n;

	lockdep_assert_irqs_disabled();
	if (!is_intact(lbr)) {
		records->nr = 0;
		lbrcs_lbr_release();
		return false;
	}

	read_mirror(lbr, few);
	lbr->mirror_valid = true;
	/* A copy of a fixed size needs no loop. */
	memcpy(records->from, lbr->mirror.from, LBRCS_FEW_RECORDS * sizeof(records->from[0]));
	for (n = LBRCS_FEW_RECORDS; n < lbr->mirror.nr; n++)
		records->from[n] = lbr->mirror.from[n];
	records->nr = lbr->mirror.nr;
	records->top = lbr->mirror.top + lbr->skew;
	return true;
}

static void write_calls(struct lbr_owner *lbr, const struct lbrcs_records *records, bool few)
{
	if (!lbr->mirror_valid)
		read_mirror(lbr, few);
	lbr->mirror_valid = false;
	if (!lbrcs_layout.architectural)
		lbr->skew = records->top - lbr->mirror.top;

	if (lbr->mirror_partial && few && !lbrcs_layout.architectural) {
		WRITE_ONCE(lbr->floor, lbrcs_entries_cover(lbr->mirror.top, records));
		return;
	}
	if (lbr->mirror_partial)
		lbrcs_entries_doubt_rest(&lbr->mirror);
	lbrcs_entries_replace(&lbr->mirror, records);
	WRITE_ONCE(lbr->floor, LBR_NO_FLOOR);
}

/**
 * lbrcs_lbr_rewrite() - change the calls of an LBR that is recording
 * @records: what it shall hold
 *
 * Context: IRQs off; see lbr.h for NMIs.
 */
void lbrcs_lbr_rewrite(const struct lbrcs_records *records)
{
	write_calls(this_cpu_ptr(&lbr_owner), records, false);
}

/**
 * lbrcs_lbr_push() - add a record to an LBR that is recording
 * @from: its value, as in &lbrcs_records.from
 *
 * Context: IRQs off, not NMI, and not between a save and a restore.
 */
void lbrcs_lbr_push(u64 from)
{
	lockdep_assert_irqs_disabled();
	lbrcs_entries_push(from);
}

/**
 * lbrcs_lbr_restore() - record on top of the given calls, if the LBR can be had
 * @records: what it shall hold
 * @few: the restore is to be cheap, even if calls that are made below the oldest
 *	of @records then cannot be read
 *
 * Context: IRQs off, not NMI, and not while perf has the PMU disabled: the
 * registers would then show no sign of a user older than the module.
 * Return: false if a rival has it.
 */
bool lbrcs_lbr_restore(const struct lbrcs_records *records, bool few)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	lockdep_assert_irqs_disabled();
	if (unlikely(READ_ONCE(lbr->evict))) {
		WRITE_ONCE(lbr->evict, false);
		lbrcs_lbr_release();
	}
	if (lbr->state == LBR_FREE) {
		WRITE_ONCE(lbr->rival, take(lbr));
		if (lbr->rival)
			return false;
	}

	if (lbr->state == LBR_STOPPED || READ_ONCE(lbr->paused))
		enable(lbr);
	write_calls(lbr, records, few);
	WRITE_ONCE(lbr->state, LBR_RECORDING);
	return true;
}

/**
 * lbrcs_lbr_resume() - go on recording after a pause
 *
 * Context: IRQs off, not NMI.
 * Return: false if calls were missed. The LBR has then been released.
 */
bool lbrcs_lbr_resume(void)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	lockdep_assert_irqs_disabled();
	if (!is_intact(lbr)) {
		lbrcs_lbr_release();
		return false;
	}
	if (READ_ONCE(lbr->paused))
		enable(lbr);
	return true;
}

/**
 * lbrcs_lbr_stop() - stop recording, but keep the LBR for the next restore
 *
 * Context: IRQs off, not NMI.
 */
void lbrcs_lbr_stop(void)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	lockdep_assert_irqs_disabled();
	if (lbr->state == LBR_RECORDING) {
		WRITE_ONCE(lbr->state, LBR_STOPPED);
		disable();
	}
}

/**
 * lbrcs_lbr_rival() - who has a CPU's LBR, as far as the module has noticed
 * @cpu: which CPU
 *
 * Context: Any.
 * Return: the rival, if any.
 */
enum lbrcs_rival lbrcs_lbr_rival(int cpu)
{
	const struct lbr_owner *lbr = per_cpu_ptr(&lbr_owner, cpu);

	return READ_ONCE(lbr->driver_users) ? LBRCS_RIVAL_PERF : READ_ONCE(lbr->rival);
}

/* Whether lbrcs_lbr_release() has nothing to do on @cpu. Context: Any. */
bool lbrcs_lbr_is_released(int cpu)
{
	const struct lbr_owner *lbr = per_cpu_ptr(&lbr_owner, cpu);

	return READ_ONCE(lbr->state) == LBR_FREE && !READ_ONCE(lbr->rival);
}

/**
 * lbrcs_lbr_ignore_firmware() - stop an LBR that firmware has left recording
 * @unused: for on_each_cpu()
 *
 * The driver turns it on either in call-stack mode or with the freeze bit.
 *
 * Context: IRQs off, not NMI, at loading and whenever the CPU has been powered up.
 */
void lbrcs_lbr_ignore_firmware(void *unused)
{
	if (!lbrcs_layout.depth || lbrcs_layout.architectural ||
	    this_cpu_read(lbr_owner.driver_users))
		return;
	if ((lbr_rdmsr(MSR_IA32_DEBUGCTLMSR) & (DEBUGCTLMSR_LBR | DEBUGCTL_FREEZE)) ==
	    DEBUGCTLMSR_LBR && !(lbr_rdmsr(MSR_LBR_SELECT) & SELECT_CALL_STACK))
		disable();
}

/* The same for every CPU. Context: Process context. */
void lbrcs_owner_ignore_firmware(void)
{
	on_each_cpu(lbrcs_lbr_ignore_firmware, NULL, true);
}

/* The driver is about to schedule in an event that uses the LBR. IRQs off. */
void lbrcs_owner_driver_add(bool call_stack)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	give_way(lbr);
	lbr->driver_stack_gone = !call_stack;
	WRITE_ONCE(lbr->driver_users, lbr->driver_users + 1);
}

/* The driver is scheduling out such an event, which may be older than the module. IRQs off. */
void lbrcs_owner_driver_del(bool call_stack)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	lbr->driver_stack_gone = !call_stack;
	if (lbr->driver_users)
		WRITE_ONCE(lbr->driver_users, lbr->driver_users - 1);
	if (!lbr->driver_users) {
		WRITE_ONCE(lbr->rival, LBRCS_RIVAL_NONE);
		lbr_client->attention();
	}
}

/* BTS, or an Intel PT that excludes the LBR, is about to start. IRQs off, maybe NMI. */
void lbrcs_owner_tracer_starts(void)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	if (READ_ONCE(lbr->state) == LBR_FREE)
		return;
	if (in_nmi())
		WRITE_ONCE(lbr->evict, true);
	else
		give_way(lbr);
	lbr_client->attention();
}

/* Recording was switched off since the CPU left user mode. IRQs off, maybe NMI. */
void lbrcs_owner_paused(void)
{
	struct lbr_owner *lbr = this_cpu_ptr(&lbr_owner);

	if (READ_ONCE(lbr->state) == LBR_FREE)
		return;
	WRITE_ONCE(lbr->paused, true);
	lbr_client->attention();
}
