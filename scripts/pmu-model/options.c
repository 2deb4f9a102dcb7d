// SPDX-License-Identifier: GPL-2.0
/* The pmu-* properties of -cpu. scripts/testbed/qemu.py holds their names and defaults. */
#include "pmu.h"
#include "qapi/error.h"
#include "qapi/visitor.h"

struct pmu_options pmu_options;

static void set_part(Object *cpu, const char *name, Error **errp)
{
	pmu_options.part = part_find(name);
	if (!pmu_options.part)
		error_setg(errp, "no PMU model is called '%s'", name);
}

static void set_number(Object *cpu, Visitor *visitor, const char *name, void *field, Error **errp)
{
	visit_type_uint32(visitor, name, field, errp);
}

static void add_number(ObjectClass *class, const char *name, uint32_t *field)
{
	object_class_property_add(class, name, "uint32", NULL, set_number, NULL, field);
}

void pmu_add_properties(ObjectClass *class)
{
	object_class_property_add_str(class, "pmu-part", NULL, set_part);
	add_number(class, "pmu-lbr", &pmu_options.lbr);
	add_number(class, "pmu-defect", &pmu_options.defect);
	add_number(class, "pmu-freeze", &pmu_options.freeze);
	add_number(class, "pmu-skid", &pmu_options.skid);
	add_number(class, "pmu-seed", &pmu_options.seed);
	add_number(class, "pmu-zero-calls", &pmu_options.drop_zero_calls);
	add_number(class, "pmu-idle-clears", &pmu_options.idle_clears);
	add_number(class, "pmu-db-clears", &pmu_options.db_clears);
	add_number(class, "pmu-host-resets", &pmu_options.host_resets);
	add_number(class, "pmu-boots-recording", &pmu_options.boots_recording);
	add_number(class, "pmu-lines", &pmu_options.lines);
}
