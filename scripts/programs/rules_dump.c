// SPDX-License-Identifier: GPL-2.0
/* Prints the rules that lbrctl derives for a file: offset, base, CFA offset and bp slot. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../tools/cfi.c"

int main(int argc, char **argv)
{
	static struct lbrcs_rule rules[MAX_PAGE_RULES];
	int file = argc == 2 ? open(argv[1], O_RDONLY) : -1;
	size_t size = lseek(file, 0, SEEK_END);
	void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
	struct cfi cfi;

	if (image == MAP_FAILED)
		err(1, "usage: rules_dump FILE");
	cfi_open(&cfi, image, size);
	for (__u64 page = 0; page < size; page += LBRCS_PAGE_SIZE) {
		size_t count = cfi_describe_page(&cfi, page, rules);

		for (size_t i = 0; i < count; i++)
			printf("%llu %u %u %u\n", page + rules[i].start, rules[i].base,
			       rules[i].cfa_offset, rules[i].bp_slot);
	}
	return 0;
}
