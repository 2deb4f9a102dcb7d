// SPDX-License-Identifier: GPL-2.0
/*
 * A libFuzzer target for the chain builder. The input runs the simulated
 * program for a while, and then overwrites registers, records, code and stack.
 */

#include <assert.h>

#include "../program.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

struct input {
	u16 traits;
	u8 seed, steps, max, flags;
	u16 hole;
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
		return PROGRAM_CODE + damage->value % PROGRAM_CODE_SIZE;
	case 1:
		return program.sample.sp + (__s16)damage->value;
	case 2:
		return program.truth[damage->value % program.nr_true];
	case 3:
		return LBRCS_MARKER | (program.sample.sp + (__s16)damage->value);
	case 4:
		return (u64)(s32)damage->value << (damage->shape / 6);
	default:
		return damage->value;
	}
}

static void inflict(const struct damage *damage)
{
	struct lbrcs_sample *sample = &program.sample;
	u64 *registers[] = { &sample->ip, &sample->sp, &sample->bp, &sample->dx,
			     &sample->ret_in_register, &sample->thread_stack, sample->main_stack,
			     sample->main_stack + 1 };
	u64 value = shaped(damage), at = sample->sp - PROGRAM_STACKS + 4 * damage->where;
	unsigned int record = damage->where % LBRCS_MAX_RECORDS, copies;

	switch (damage->what % 6) {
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
		memcpy(&program.code[damage->where % (PROGRAM_CODE_SIZE - 4)], &damage->value, 4);
		break;
	default:
		copies = damage->what % 6 == 4 ? 64 * damage->what : 1;
		for (; copies-- && at < PROGRAM_STACKS_SIZE - 8; at += 8)
			memcpy(&program.stacks[at], &value, 8);
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	const struct lbrcs_chain *chain = &program.chain;
	unsigned int n, callers = 0;
	struct damage damage;
	struct input input;

	if (size < sizeof(input))
		return -1;
	memcpy(&input, data, sizeof(input));
	program_start(&program, input.traits, input.seed);
	for (n = 0; n < 4U * input.steps; n++)
		program_step(&program);
	program_observe(&program);

	program.sample.careful = input.flags & 1;
	program.sample.at_entry = input.flags & 2;
	if (input.flags & 4)
		program.hole = round_down(program.sample.sp + input.hole, LBRCS_PAGE_SIZE);
	for (n = sizeof(input); n + sizeof(damage) <= size; n += sizeof(damage)) {
		memcpy(&damage, data + n, sizeof(damage));
		inflict(&damage);
	}

	/* Past its end, the room for the chain must stay as it is. */
	n = 1 + input.max % (PROGRAM_MAX_CHAIN - 1);
	program_build_chain(&program, n);
	assert(!program.ips[n] && !program.sites[n]);
	assert(chain->nr >= 1 && chain->nr <= n && chain->nr_confirmed <= chain->nr);
	assert(chain->ips[0] == program.sample.ip && chain->end < LBRCS_ENDS);
	for (n = 1; n < chain->nr; n++)
		assert(is_user(chain->ips[n]));
	for (n = 1; n < chain->nr_confirmed; n++)
		assert(!(chain->sites[n] >> 56));
	for (n = 0; n < LBRCS_SOURCES; n++)
		callers += chain->frames[n];
	assert(callers == chain->nr - 1);
	assert(program.bytes_read <= LBRCS_BUDGET / LBRCS_COST_READ * WINDOW);
	return 0;
}
