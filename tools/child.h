/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_CHILD_H
#define LBRCTL_CHILD_H

/*
 * Runs a command, passes signals on to it, and returns its wait status with
 * those signals still blocked. If it cannot be run, exits as a shell would.
 */
int child_run(char **argv);

/* Ends this process in the way that the child ended. */
_Noreturn void child_imitate(int wait_status);

#endif
