/* SPDX-License-Identifier: GPL-2.0 */
/*
 * State shared by the files of the model. None of it is locked: virtual CPUs with a
 * PMU all run on one host thread, and those without touch only their own.
 */
#ifndef PMU_H
#define PMU_H

#include "qemu/osdep.h"
#include "hooks.h"

#define PMU_MAX_CPUS		64
#define PMU_MAX_GENERAL		8
#define PMU_MAX_FIXED		4
/* Counters are numbered as in IA32_PERF_GLOBAL_CTRL. */
#define PMU_FIXED		32
#define PMU_COUNTERS		(PMU_FIXED + PMU_MAX_FIXED)
#define PMU_COUNTER_MASK	MAKE_64BIT_MASK(0, 48)
#define PMU_MAX_DEPTH		32

#define DEBUGCTL_LBR		BIT_ULL(0)
#define DEBUGCTL_BTF		BIT_ULL(1)
#define DEBUGCTL_TR		BIT_ULL(6)
#define DEBUGCTL_BTS		BIT_ULL(7)
#define DEBUGCTL_BTINT		BIT_ULL(8)
#define DEBUGCTL_BTS_OFF_OS	BIT_ULL(9)
#define DEBUGCTL_BTS_OFF_USR	BIT_ULL(10)
#define DEBUGCTL_FREEZE_LBR	BIT_ULL(11)
#define DEBUGCTL_FREEZE_PERFMON	BIT_ULL(12)

#define STATUS_LBR_FROZEN	BIT_ULL(58)
#define STATUS_COUNTERS_FROZEN	BIT_ULL(59)
#define STATUS_BUFFER		BIT_ULL(62)

/* Sets of branch kinds. */
#define PMU_CALLS	(BIT(PMU_CALL) | BIT(PMU_INDIRECT_CALL))
#define PMU_JUMPS	(BIT(PMU_JCC) | BIT(PMU_JUMP) | BIT(PMU_INDIRECT_JUMP))
#define PMU_TAKEN	(PMU_CALLS | PMU_JUMPS | BIT(PMU_RETURN) | BIT(PMU_FAR))

enum pmu_ring { PMU_KERNEL, PMU_USER, PMU_RINGS };

/* As reported in IA32_PERF_CAPABILITIES. */
enum lbr_format {
	LBR_FLAGS = 3,
	LBR_FLAGS_TSX = 4,
	LBR_INFO = 5,
	LBR_TIME = 6,
	LBR_INFO_NO_TSX = 7,
	LBR_ARCH = 0x3f,
};

/* One kind of core. */
struct pmu_part {
	const char *name;
	uint32_t leaf_a[4];
	uint32_t leaf_1c[3];
	/* CPUID leaf 0x1a, on a hybrid part. */
	uint32_t core_type;
	/* What the odd-numbered CPUs of a hybrid part are. */
	const struct pmu_part *other_core;
	unsigned int general, fixed;
	enum lbr_format lbr_format;
	unsigned int lbr_depth;
	bool call_stack;
	unsigned int pebs_format;
	bool metrics;
	bool atom;
};

enum lbr_presence { LBR_PRESENT, LBR_ABSENT, LBR_DEAF };
enum lbr_defect { DEFECT_NONE, DEFECT_NO_PUSH, DEFECT_NO_POP, DEFECT_NO_CLEAR, DEFECT_NO_FILTER };
enum freeze_time { FREEZE_BY_PART, FREEZE_AT_OVERFLOW, FREEZE_AT_INTERRUPT };

/* Documentation/pmu-model.rst describes these. */
struct pmu_options {
	const struct pmu_part *part;
	enum lbr_presence lbr;
	enum lbr_defect defect;
	enum freeze_time freeze;
	uint32_t skid;
	uint32_t seed;
	uint32_t drop_zero_calls;
	uint32_t idle_clears;
	uint32_t db_clears;
	uint32_t host_resets;
	uint32_t boots_recording;
	uint32_t lines;
};

struct lbr_entry {
	uint64_t from, to, info;
};

struct pmu_lbr {
	/* A ring, also for the architectural LBR, whose entry 0 is at @tos. */
	struct lbr_entry entry[PMU_MAX_DEPTH];
	uint64_t tos, depth;
	uint64_t debugctl, select, ctl;
	/* The kinds of branch that @select or @ctl lets through. */
	unsigned int kinds;
	uint64_t last_record_time;
	/* A register was read or written in this time slice. */
	bool accessed;
};

struct pmu_counters {
	uint64_t value[PMU_COUNTERS];
	uint64_t select[PMU_MAX_GENERAL];
	uint64_t fixed_ctrl, global_ctrl, status;
	/* Derived from the above: which counters run, and on what. */
	uint64_t on_instructions[PMU_RINGS], on_branches[PMU_RINGS];
	unsigned int branch_kinds[PMU_COUNTERS];
	bool pmi_pending;
	/* @pmi_time starts at @skid_end, and moves on while the PMI cannot be delivered. */
	uint64_t pmi_time, skid_end;
};

struct pmu_debug_store {
	uint64_t area, pebs_enable, pebs_data_cfg;
	/* The bits of @pebs_enable that stand for counters. */
	uint64_t pebs_counters;
	/* Counters whose record is written at the next instruction boundary. */
	uint64_t pebs_due;
	uint64_t eventing_ip;
};

/* The subleaves of the cost leaf. */
enum cost_item {
	COST_LBR_READS,
	COST_LBR_WRITES,
	COST_KERNEL_INSTRUCTIONS,
	COST_USER_INSTRUCTIONS,
	COST_PMIS,
	COST_WORST_NMI_INSTRUCTIONS,
	COST_WORST_NMI_ACCESSES,
	COST_NMI_INSTRUCTIONS,
	COST_NMI_ACCESSES,
	COST_NMI_STRING_BYTES,
	COST_NMI_STACS,
	COST_TIMER_INSTRUCTIONS,
	COST_OTHER_STRING_BYTES,
	COST_NMI_DATA_LINES,
	COST_NMI_CODE_LINES,
	COST_ITEMS,
};

struct pmu_cost {
	uint64_t item[COST_ITEMS];
	bool in_nmi;
	/* Where the NMI struck, and the counts then. */
	uint64_t nmi_ip, nmi_sp, nmi_instructions, nmi_accesses;
	/* The cache lines that it has touched. */
	GHashTable *nmi_lines;
	/* A timer interrupt has struck, and interrupts have been off since. */
	bool in_timer;
};

struct pmu {
	CPUX86State *env;
	/* NULL on a CPU without a PMU, which still has cost counters and time slices. */
	const struct pmu_part *part;
	struct pmu_counters counters;
	struct pmu_lbr lbr;
	struct pmu_debug_store ds;
	struct pmu_cost cost;

	/* Instructions accounted for so far: the model's clock. */
	uint64_t time;
	uint64_t slice_end;
	/* The budget at @time. What has gone from it since ran in @ring. */
	int granted;
	enum pmu_ring ring;
	/* The kinds of branch that anything wants in @ring. */
	unsigned int wanted;
	/* The address of the first instruction after the latest budget stop. */
	uint64_t resume_ip;
	uint64_t interrupted_ip;
	/* Separate streams, so that using the LBR does not move the samples. */
	uint64_t skid_random, slice_random, predictor_random;
};

enum msr_result { MSR_UNKNOWN, MSR_DONE, MSR_FAULT };

/* One RDMSR or WRMSR. */
struct msr_access {
	uint32_t index;
	bool write;
	uint64_t value;
};

extern struct pmu_options pmu_options;
extern struct pmu pmu_cpus[PMU_MAX_CPUS];

static inline struct pmu *pmu_of(CPUX86State *env)
{
	return &pmu_cpus[env_cpu(env)->cpu_index];
}

static inline unsigned int pmu_version(const struct pmu *pmu)
{
	return pmu->part->leaf_a[0] & 0xff;
}

static inline bool pmu_adaptive_pebs(const struct pmu *pmu)
{
	return pmu->part->pebs_format >= 4;
}

/* A number below @limit, from a linear congruential generator's upper half. */
static inline uint32_t pmu_random(uint64_t *state, uint32_t limit)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (*state >> 32) * limit >> 32;
}

/* Remove the lowest bit from a non-empty set and return its number. */
static inline unsigned int pmu_take_bit(uint64_t *set)
{
	unsigned int bit = ctz64(*set);

	*set &= *set - 1;
	return bit;
}

/* parts.c */
const struct pmu_part *part_find(const char *name);
void part_cpuid(const struct pmu_part *part, uint32_t leaf, uint32_t subleaf, uint32_t *answer);
uint64_t part_capabilities(const struct pmu_part *part);
uint64_t part_counters(const struct pmu_part *part);

/* execution.c */
uint64_t pmu_now(const struct pmu *pmu);
void pmu_sync(struct pmu *pmu);
void pmu_plan(struct pmu *pmu);

/* registers.c */
enum msr_result msr_plain(struct msr_access *access, uint64_t *reg, uint64_t writable);
enum msr_result msr_constant(struct msr_access *access, uint64_t value);

/* counters.c */
void counters_reset(struct pmu *pmu);
enum msr_result counters_msr(struct pmu *pmu, struct msr_access *access);
bool counters_rdpmc(struct pmu *pmu, uint32_t index, uint64_t *value);
bool counters_adaptive(const struct pmu *pmu, unsigned int counter);
void counters_add_instructions(struct pmu *pmu, uint64_t count);
void counters_add_branch(struct pmu *pmu, enum pmu_branch kind, uint64_t from);
unsigned int counters_wanted(const struct pmu *pmu);
uint64_t counters_headroom(const struct pmu *pmu, bool at_boundary);
void counters_request_pmi(struct pmu *pmu);
void counters_deliver_pmi(struct pmu *pmu);

/* lbr.c */
void lbr_reset(struct pmu *pmu);
void lbr_clear(struct pmu *pmu);
void lbr_end_slice(struct pmu *pmu);
enum msr_result lbr_msr(struct pmu *pmu, struct msr_access *access);
struct lbr_entry *lbr_by_age(struct pmu *pmu, unsigned int age);
unsigned int lbr_wanted(const struct pmu *pmu, enum pmu_ring ring);
void lbr_record(struct pmu *pmu, enum pmu_branch kind, uint64_t from, uint64_t to,
		enum pmu_ring source);
bool lbr_call_stack_mode(const struct pmu *pmu);
void lbr_freeze(struct pmu *pmu);
void lbr_debug_exception(struct pmu *pmu);

/* debug-store.c */
enum msr_result ds_msr(struct pmu *pmu, struct msr_access *access);
void pebs_write_records(struct pmu *pmu);
bool bts_enabled(const struct pmu *pmu);
void bts_record(struct pmu *pmu, uint64_t from, uint64_t to);

/* cost.c */
bool cost_cpuid(struct pmu *pmu, uint32_t leaf, uint32_t subleaf, uint32_t *answer);
bool cost_profiling(const struct pmu *pmu);
void cost_add_instructions(struct pmu *pmu, uint64_t count);
void cost_interrupt(struct pmu *pmu, int vector);
void cost_far_branch(struct pmu *pmu);

#endif
