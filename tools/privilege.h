/* SPDX-License-Identifier: GPL-2.0 */
/* One function for each kind of process. They return 0, or -1 and set errno. */
#ifndef LBRCTL_PRIVILEGE_H
#define LBRCTL_PRIVILEGE_H

int privilege_limit_main(void);
int privilege_limit_inspector(void);
int privilege_limit_parser(void);

#endif
