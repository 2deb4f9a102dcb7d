// SPDX-License-Identifier: GPL-2.0
/* The debug store: PEBS records and the branch trace store (BTS). */
#include "pmu.h"

#define IA32_PEBS_ENABLE	0x3f1
#define PEBS_DATA_CFG		0x3f2
#define IA32_DS_AREA		0x600

/* Before adaptive PEBS these bits of IA32_PEBS_ENABLE select memory events. */
#define ENABLE_MEMORY_EVENTS	(MAKE_64BIT_MASK(32, 4) | BIT_ULL(63))

#define CFG_MEMORY		BIT_ULL(0)
#define CFG_GPRS		BIT_ULL(1)
#define CFG_XMM			BIT_ULL(2)
#define CFG_LBR			BIT_ULL(3)
#define CFG_LBR_ENTRIES_SHIFT	24
#define CFG_BITS		(MAKE_64BIT_MASK(0, 4) | MAKE_64BIT_MASK(CFG_LBR_ENTRIES_SHIFT, 8))
#define RECORD_SIZE_SHIFT	48

/* Offsets in the management area, and in each of its two buffer descriptions. */
#define AREA_BTS		0
#define AREA_PEBS		32
#define AREA_RESET		64
#define BUFFER_BASE		0
#define BUFFER_INDEX		8
#define BUFFER_MAXIMUM		16
#define BUFFER_THRESHOLD	24

/* Basic, memory, general and XMM register groups, and the most LBR entries one can ask for. */
#define RECORD_WORDS		(4 + 4 + 18 + 32 + 3 * 256)

struct record {
	uint64_t word[RECORD_WORDS];
	unsigned int words;
};

static void put(struct record *record, uint64_t value)
{
	record->word[record->words++] = cpu_to_le64(value);
}

static void put_zeros(struct record *record, unsigned int words)
{
	while (words--)
		put(record, 0);
}

/* These go through the guest's page tables but never fault: an unmapped word reads as 0. */
static uint64_t load(struct pmu *pmu, uint64_t address)
{
	uint64_t value = 0;

	cpu_memory_rw_debug(env_cpu(pmu->env), address, &value, sizeof(value), false);
	return le64_to_cpu(value);
}

static void store(struct pmu *pmu, uint64_t address, uint64_t value)
{
	value = cpu_to_le64(value);
	cpu_memory_rw_debug(env_cpu(pmu->env), address, &value, sizeof(value), true);
}

/* Append to the buffer described at @offset. A full one wraps if @circular, else drops. */
static void append(struct pmu *pmu, unsigned int offset, struct record *record, bool circular)
{
	uint64_t buffer = pmu->ds.area + offset;
	uint64_t index = load(pmu, buffer + BUFFER_INDEX);
	uint64_t maximum = load(pmu, buffer + BUFFER_MAXIMUM);
	size_t size = record->words * sizeof(record->word[0]);

	if (circular && index + size > maximum)
		index = load(pmu, buffer + BUFFER_BASE);
	if (index + size > maximum)
		return;

	cpu_memory_rw_debug(env_cpu(pmu->env), index, record->word, size, true);
	store(pmu, buffer + BUFFER_INDEX, index + size);
	if (!circular && index + size >= load(pmu, buffer + BUFFER_THRESHOLD)) {
		pmu->counters.status |= STATUS_BUFFER;
		counters_request_pmi(pmu);
	}
}

static uint64_t time_stamp(CPUX86State *env)
{
	return cpu_get_tsc(env) + env->tsc_offset;
}

/* Formats 1 to 3, each of which extends the one before. */
static void build_fixed(struct pmu *pmu, unsigned int counter, struct record *record)
{
	static const int order[] = { R_EAX, R_EBX, R_ECX, R_EDX, R_ESI, R_EDI, R_EBP, R_ESP };
	CPUX86State *env = pmu->env;

	put(record, cpu_compute_eflags(env));
	put(record, env->eip);
	for (size_t i = 0; i < CPU_NB_REGS; i++)
		put(record, env->regs[i < ARRAY_SIZE(order) ? order[i] : i]);
	put(record, BIT_ULL(counter));
	/* Data address, data source and latency. */
	put_zeros(record, 3);
	if (pmu->part->pebs_format >= 2) {
		put(record, pmu->ds.eventing_ip);
		/* TSX abort information. */
		put_zeros(record, 1);
	}
	if (pmu->part->pebs_format >= 3)
		put(record, time_stamp(env));
}

static void put_lbr_group(struct pmu *pmu, unsigned int entries, struct record *record)
{
	for (unsigned int age = 0; age < entries; age++) {
		const struct lbr_entry *entry = lbr_by_age(pmu, age);

		if (age >= pmu->lbr.depth) {
			put_zeros(record, 3);
			continue;
		}
		put(record, entry->from);
		put(record, entry->to);
		put(record, entry->info);
	}
}

static void build_adaptive(struct pmu *pmu, unsigned int counter, struct record *record)
{
	uint64_t groups = counters_adaptive(pmu, counter) ? pmu->ds.pebs_data_cfg : 0;
	CPUX86State *env = pmu->env;

	put(record, groups);
	put(record, pmu->ds.eventing_ip);
	put(record, BIT_ULL(counter));
	put(record, time_stamp(env));
	if (groups & CFG_MEMORY)
		put_zeros(record, 4);
	if (groups & CFG_GPRS) {
		put(record, cpu_compute_eflags(env));
		put(record, env->eip);
		for (int i = 0; i < CPU_NB_REGS; i++)
			put(record, env->regs[i]);
	}
	if (groups & CFG_XMM) {
		for (int i = 0; i < CPU_NB_REGS; i++) {
			put(record, env->xmm_regs[i].ZMM_Q(0));
			put(record, env->xmm_regs[i].ZMM_Q(1));
		}
	}
	if (groups & CFG_LBR)
		put_lbr_group(pmu, (groups >> CFG_LBR_ENTRIES_SHIFT) + 1, record);
	record->word[0] |= cpu_to_le64(record->words * sizeof(uint64_t) << RECORD_SIZE_SHIFT);
}

/* Write a record for each PEBS counter that the last instruction overflowed, and reload it. */
void pebs_write_records(struct pmu *pmu)
{
	while (pmu->ds.pebs_due) {
		unsigned int counter = pmu_take_bit(&pmu->ds.pebs_due);
		unsigned int slot = counter < PMU_FIXED ? counter :
							  PMU_MAX_GENERAL + counter - PMU_FIXED;
		uint64_t *value = &pmu->counters.value[counter];
		struct record record;

		record.words = 0;
		if (pmu_adaptive_pebs(pmu))
			build_adaptive(pmu, counter, &record);
		else
			build_fixed(pmu, counter, &record);
		append(pmu, AREA_PEBS, &record, false);

		*value += load(pmu, pmu->ds.area + AREA_RESET + slot * sizeof(uint64_t));
		*value &= PMU_COUNTER_MASK;
	}
}

bool bts_enabled(const struct pmu *pmu)
{
	uint64_t off = pmu->ring == PMU_USER ? DEBUGCTL_BTS_OFF_USR : DEBUGCTL_BTS_OFF_OS;
	uint64_t on = DEBUGCTL_TR | DEBUGCTL_BTS;

	return (pmu->lbr.debugctl & (on | off)) == on;
}

void bts_record(struct pmu *pmu, uint64_t from, uint64_t to)
{
	struct record record;

	record.words = 0;
	put(&record, from);
	put(&record, to);
	put_zeros(&record, 1);
	append(pmu, AREA_BTS, &record, !(pmu->lbr.debugctl & DEBUGCTL_BTINT));
}

static uint64_t pebs_enable_bits(const struct pmu *pmu)
{
	if (pmu_adaptive_pebs(pmu))
		return part_counters(pmu->part);
	return MAKE_64BIT_MASK(0, pmu->part->general) | ENABLE_MEMORY_EVENTS;
}

enum msr_result ds_msr(struct pmu *pmu, struct msr_access *access)
{
	struct pmu_debug_store *ds = &pmu->ds;
	enum msr_result result;

	switch (access->index) {
	case IA32_DS_AREA:
		return msr_plain(access, &ds->area, UINT64_MAX);
	case IA32_PEBS_ENABLE:
		result = msr_plain(access, &ds->pebs_enable, pebs_enable_bits(pmu));
		ds->pebs_counters = ds->pebs_enable;
		if (!pmu_adaptive_pebs(pmu))
			ds->pebs_counters &= ~ENABLE_MEMORY_EVENTS;
		return result;
	case PEBS_DATA_CFG:
		if (!pmu_adaptive_pebs(pmu))
			return MSR_FAULT;
		return msr_plain(access, &ds->pebs_data_cfg, CFG_BITS);
	default:
		return MSR_UNKNOWN;
	}
}
