/* SPDX-License-Identifier: GPL-2.0 */
/* What tables_library.c takes from the program that loads it. */
#ifndef SELFTESTS_TABLES_LIBRARY_H
#define SELFTESTS_TABLES_LIBRARY_H

void dive(void);

#endif
