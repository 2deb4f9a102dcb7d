// SPDX-License-Identifier: GPL-2.0
/* What each of the helper's processes may do. */
#include <errno.h>
#include <grp.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "child.h"
#include "lbrctl.h"
#include "privilege.h"

/* To follow /proc/PID/map_files, to read another user's memory, and to read any binary. */
#define CAPS_TO_INSPECT	"cap_checkpoint_restore,cap_sys_ptrace,cap_dac_read_search"
/* To make a parser somebody else, and to end it then. */
#define CAPS_TO_CONFINE	"cap_setuid,cap_setgid,cap_kill"

#define NOBODY		65534
#define PARSER_HEAP	(256 << 20)

/* Made once, so that starting a parser costs little. */
static scmp_filter_ctx parser_filter;

static int keep_capabilities(const char *text)
{
	cap_t capabilities = cap_from_text(text);
	int result = cap_set_proc(capabilities);

	cap_free(capabilities);
	return result;
}

/* Converts libseccomp's kind of result. */
static int with_errno(int result)
{
	errno = -result;
	return result ? -1 : 0;
}

static int make_parser_filter(void)
{
	static const int plain[] = {
		SCMP_SYS(brk), SCMP_SYS(mremap), SCMP_SYS(munmap), SCMP_SYS(exit_group),
	};
	static const int on_socket[] = { SCMP_SYS(read), SCMP_SYS(write) };
	int result;

	parser_filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	result = seccomp_rule_add(parser_filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 2,
				  SCMP_A2(SCMP_CMP_EQ, PROT_READ | PROT_WRITE),
				  SCMP_A3(SCMP_CMP_EQ, MAP_PRIVATE | MAP_ANONYMOUS));
	for (size_t i = 0; i < ARRAY_SIZE(plain) && !result; i++)
		result = seccomp_rule_add(parser_filter, SCMP_ACT_ALLOW, plain[i], 0);
	for (size_t i = 0; i < ARRAY_SIZE(on_socket) && !result; i++)
		result = seccomp_rule_add(parser_filter, SCMP_ACT_ALLOW, on_socket[i], 1,
					  SCMP_A0(SCMP_CMP_EQ, CHILD_SOCKET));
	return with_errno(result);
}

int privilege_limit_main(void)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || make_parser_filter())
		return -1;
	return keep_capabilities(CAPS_TO_INSPECT "," CAPS_TO_CONFINE "=ep");
}

int privilege_limit_inspector(void)
{
	return keep_capabilities(CAPS_TO_INSPECT "=ep");
}

int privilege_limit_parser(void)
{
	const struct rlimit heap = { PARSER_HEAP, PARSER_HEAP }, none = { };

	if (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
	    setresuid(NOBODY, NOBODY, NOBODY) || keep_capabilities("="))
		return -1;
	/* The change of user has reset both. Other processes of that user must not attach. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || prctl(PR_SET_DUMPABLE, 0))
		return -1;
	if (setrlimit(RLIMIT_DATA, &heap) || setrlimit(RLIMIT_CORE, &none) ||
	    setrlimit(RLIMIT_FSIZE, &none) || setrlimit(RLIMIT_NOFILE, &none) ||
	    setrlimit(RLIMIT_NPROC, &none))
		return -1;
	return with_errno(seccomp_load(parser_filter));
}
