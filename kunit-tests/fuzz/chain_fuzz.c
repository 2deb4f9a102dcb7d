// SPDX-License-Identifier: GPL-2.0
/*
 * A libFuzzer target for the walker. The input runs the simulated program for a while. Then
 * it overwrites registers, records, rules, code and stack, and takes samples in between. They
 * share one cache, so what a damaged sample has left there is used by the next.
 */

#include <assert.h>
#include <err.h>

#include "../program.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

struct input {
	u32 traits;
	u8 seed, steps, max, warm_samples;
};

struct damage {
	u8 what, shape;
	u16 where;
	u32 value;
};

static struct program program;

/* Random bits are rarely an address of anything. */
static u64 shaped(const struct damage *damage)
{
	switch (damage->shape % 6) {
	case 0:
		return PROGRAM_CODE + damage->value % PROGRAM_IMAGE_SIZE;
	case 1:
		return program.sample.sp + (s16)damage->value;
	case 2:
		return program.truth[damage->value % program.nr_true];
	case 3:
		return LBRCS_MARKER | (program.sample.sp + (s16)damage->value);
	case 4:
		return (u64)(s32)damage->value << (damage->shape / 6);
	default:
		return damage->value;
	}
}

static void take_sample(unsigned int max)
{
	const struct lbrcs_chain *chain = &program.chain;
	unsigned int n, callers = 0;

	/* Past its end, the room for the chain must stay as it is. */
	program.ips[max] = 0;
	program.sites[max] = 0;
	program_walk(&program, max);
	if (program.fault)
		warnx("%s", program.fault);
	assert(!program.fault && !program.ips[max] && !program.sites[max]);
	assert(chain->ips[0] == program.sample.ip && program.found.nr_confirmed <= chain->nr);
	for (n = 1; n < chain->nr; n++)
		assert(lbrcs_is_user(chain->ips[n]));
	for (n = 1; chain->sites && n < chain->nr; n++)
		assert(!(chain->sites[n] >> 56));
	for (n = 0; n < LBRCS_SOURCES; n++)
		callers += program.found.frames[n];
	assert(callers < chain->nr);
}

static void set_conditions(const struct damage *damage)
{
	struct lbrcs_sample *sample = &program.sample;
	const u32 flags = damage->value;

	sample->at_entry = flags & BIT(0);
	sample->outdated = flags & BIT(1);
	sample->owns_cache = !(flags & (BIT(2) | BIT(3)));
	sample->cache = flags & BIT(3) ? NULL : &program.cache;
	sample->may_read = !(flags & BIT(4));
	sample->reads_code ^= !!(flags & BIT(5));
	program.wary = flags & BIT(6);
	program.wants_sites = flags & BIT(7);
	program.hole = flags & BIT(8) ? round_down(sample->sp + damage->where, LBRCS_PAGE_SIZE) : 0;
}

static void inflict(const struct damage *damage, unsigned int max)
{
	struct lbrcs_sample *sample = &program.sample;
	u64 *registers[] = { &sample->ip, &sample->sp, &sample->bp, &sample->thread_stack,
			     &sample->main_stack, &program.other_registers };
	u64 value = shaped(damage), at = sample->sp - PROGRAM_STACKS + 4 * damage->where;
	unsigned int record = damage->where % LBRCS_MAX_RECORDS, copies;

	switch (damage->what % 9) {
	case 0:
		*registers[damage->where % ARRAY_SIZE(registers)] = value;
		break;
	case 1:
		program.lbr.from[record] = value;
		program.lbr.nr = max(program.lbr.nr, record + 1);
		break;
	case 2:
		program.targets[record] = value;
		break;
	case 3:
		/* Close to a frame's address, as other code is seldom read. */
		at = program.truth[damage->shape % program.nr_true] - PROGRAM_CODE;
		at += (s8)damage->where;
		memcpy(&program.image[at % (PROGRAM_IMAGE_SIZE - 4)], &damage->value, 4);
		break;
	case 4:
		program.odd_address = program.truth[record % program.nr_true] - !!record;
		program.odd_rule = (struct lbrcs_rule){
			.kind = damage->shape % (LBRCS_RULE_SIGNAL + 1),
			.base = damage->what / 9 < LBRCS_REGS ? damage->what / 9 : LBRCS_SP,
			.offset = (s32)damage->value >> 16, .addend = (s8)damage->where,
			.index = min(damage->shape / 5, LBRCS_NO_REG),
			.ret = min(damage->where >> 8, LBRCS_NO_REG),
			.saved = { [0 ... LBRCS_SAVED_REGS - 1] = damage->value },
		};
		break;
	case 5:
		set_conditions(damage);
		break;
	case 6:
		take_sample(max);
		break;
	default:
		copies = damage->what % 9 == 7 ? 64 * damage->what : 1;
		for (; copies-- && at < PROGRAM_STACKS_SIZE - 8; at += 8)
			memcpy(&program.stacks[at], &value, 8);
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct damage damage;
	struct input input;
	unsigned int n, max;

	if (size < sizeof(input))
		return -1;
	memcpy(&input, data, sizeof(input));
	max = 1 + input.max % (PROGRAM_MAX_CHAIN - 1);
	program_start(&program, input.traits, input.seed);
	for (n = 0; n < 16U * input.steps; n++)
		program_step(&program);
	program_observe(&program);

	for (n = 0; n < input.warm_samples % 4; n++)
		take_sample(max);
	for (n = sizeof(input); n + sizeof(damage) <= size; n += sizeof(damage)) {
		memcpy(&damage, data + n, sizeof(damage));
		inflict(&damage, max);
	}
	take_sample(max);
	take_sample(max);
	return 0;
}
