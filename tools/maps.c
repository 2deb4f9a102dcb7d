// SPDX-License-Identifier: GPL-2.0
/* Reads /proc/TID/maps. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "maps.h"

static void add_region(struct maps *maps, const char *line)
{
	struct region region = { };
	struct mapping *mapping = &region.mapping;
	int name = 0;

	if (sscanf(line, "%llx-%llx %*s %llx %*s %*u %n", &mapping->start, &mapping->end,
		   &region.offset, &name) != 3 || !name)
		return;
	/* [vsyscall], which is not the process's own. */
	if ((__s64)mapping->start < 0)
		return;
	if (line[name] == '/')
		mapping->image.kind = IMAGE_FILE;
	else if (!strcmp(line + name, "[vdso]\n"))
		mapping->image.kind = IMAGE_VDSO;

	if (maps->count == maps->capacity) {
		maps->capacity = 2 * maps->capacity + 64;
		maps->regions = reallocarray(maps->regions, maps->capacity, sizeof(region));
		if (!maps->regions)
			_exit(EXIT_FAILURE);
	}
	maps->regions[maps->count++] = region;
}

void maps_read(struct maps *maps, pid_t tid)
{
	static char buffer[LBRCS_PAGE_SIZE];
	char path[32], *line = NULL;
	size_t size;
	FILE *file;

	maps->count = 0;
	snprintf(path, sizeof(path), "/proc/%d/maps", tid);
	file = fopen(path, "r");
	if (!file)
		return;
	/* stdio would ask for a quarter of what the kernel gives at a time. */
	setvbuf(file, buffer, _IOFBF, sizeof(buffer));

	while (getline(&line, &size, file) > 0) {
		const char *space = strchr(line, ' ');

		if (space && strnlen(space, 4) == 4 && space[3] == 'x')
			add_region(maps, line);
	}
	free(line);
	fclose(file);
}

static int compare_address(const void *key, const void *element)
{
	const struct region *region = element;
	const __u64 *address = key;

	return *address < region->mapping.start ? -1 : *address >= region->mapping.end;
}

struct region *maps_find(const struct maps *maps, __u64 address)
{
	/* Most words on a stack are small numbers or point into it. */
	if (!maps->count || address < maps->regions[0].mapping.start ||
	    address >= maps->regions[maps->count - 1].mapping.end)
		return NULL;
	return bsearch(&address, maps->regions, maps->count, sizeof(*maps->regions),
		       compare_address);
}
