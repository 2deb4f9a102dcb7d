// SPDX-License-Identifier: GPL-2.0
/* Copies this process's vDSO to the file that is named. Its section headers come last. */
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>

int main(int argc, char **argv)
{
	const ElfW(Ehdr) * image = (void *)getauxval(AT_SYSINFO_EHDR);
	FILE *file = argc == 2 ? fopen(argv[1], "w") : NULL;

	return !image || !file ||
	       !fwrite(image, image->e_shoff + image->e_shnum * image->e_shentsize, 1, file) ||
	       fclose(file);
}
