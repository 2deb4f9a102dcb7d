/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LBRCTL_MISSES_H
#define LBRCTL_MISSES_H

#include <poll.h>
#include <stdbool.h>

/* @device is what device_open() returned. */
void misses_init(int device);

/* Says what to wait for. Returns whether a time limit is running. */
bool misses_prepare_poll(struct pollfd *wait);

/* Takes a miss, or the inspector's findings about the last one. */
void misses_after_poll(const struct pollfd *wait);

#endif
