// SPDX-License-Identifier: GPL-2.0
/* The conversation with the module. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <syslog.h>
#include <unistd.h>

#include "cfi.h"
#include "child.h"
#include "clock.h"
#include "device.h"
#include "given.h"
#include "lbrctl.h"

#define DEVICE_PATH		"/dev/" LBRCS_DEVICE
#define MODULE_PATH		"/sys/module/lbr_callstack"
#define WARNING_INTERVAL_MS	60000

static int device;
static struct lbrcs_rule *outgoing;

int device_open(void)
{
	int error;

	device = open(DEVICE_PATH, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (device >= 0)
		return device;

	error = errno;
	if (access(MODULE_PATH, F_OK))
		errx(EXIT_NOT_LOADED, "the module is not loaded; see 'lbrctl status'");
	if (error == EBUSY)
		errx(EXIT_FAILURE, "another helper is running: " DEVICE_PATH " is busy");
	errno = error;
	if (error == EACCES || error == EPERM)
		err(EXIT_FAILURE, "serving needs root, with CAP_SYS_ADMIN: " DEVICE_PATH);
	err(EXIT_FAILURE, "cannot open " DEVICE_PATH);
}

void device_init(void)
{
	outgoing = child_hidden_memory(MAX_PAGE_RULES * sizeof(*outgoing));
}

/* Makes an ioctl, and returns 0 or a negative errno. */
static int call(unsigned long command, void *argument)
{
	static __u64 quiet_until;

	if (!ioctl(device, command, argument))
		return 0;
	if (errno != ENOSPC || clock_ms() < quiet_until)
		return -errno;
	quiet_until = clock_ms() + WARNING_INTERVAL_MS;
	syslog(LOG_WARNING, "the module has no room for more rules; raise %s",
	       MODULE_PATH "/parameters/max_rules_kb");
	return -ENOSPC;
}

bool device_next_miss(struct lbrcs_miss *miss, struct lbrcs_ticket *ticket)
{
	if (read(device, miss, sizeof(*miss)) != sizeof(*miss))
		return false;
	*ticket = (struct lbrcs_ticket){ .tid = miss->tid };
	return !call(LBRCS_IOC_BEGIN, ticket);
}

bool device_answer(const struct lbrcs_ticket *ticket, __u64 page, const struct lbrcs_rule *rules,
		   size_t count)
{
	struct lbrcs_answer answer = {
		.ticket = *ticket,
		.rules = (unsigned long)outgoing,
		.nr_rules = count,
	};
	int error;

	/* The module checks all else, but cannot know which page a parser was asked for. */
	for (size_t i = 0; i < count; i++) {
		if (rules[i].start >= LBRCS_PAGE_SIZE)
			return false;
		outgoing[i] = rules[i];
		outgoing[i].start += page;
	}
	error = call(LBRCS_IOC_ADD, &answer);
	if (!error)
		given_note(ticket, page);
	/* After any other failure the module asks again, if the page still matters. */
	return error != -EINVAL;
}

void device_answer_none(const struct lbrcs_ticket *ticket, __u64 page)
{
	device_answer(ticket, page, &(struct lbrcs_rule){ .base = LBRCS_BASE_NONE }, 1);
}
