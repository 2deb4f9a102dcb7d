// SPDX-License-Identifier: GPL-2.0
/*
 * These hooks stay in place for as long as the module is loaded. ftrace waits for
 * every CPU's worker when it removes one, which a real-time task can hold up for
 * ever, and placing it again for the next perf_event_open() would wait as long.
 * While nobody wants stacks, each hook only finds a hash bucket empty.
 *
 * Unmapping needs no hook: see &lbrcs_space.maps. All run in process context, and
 * must not sleep.
 */

#include <linux/compat.h>
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <asm/syscall.h>

#include "background.h"
#include "mm_hooks.h"
#include "prefetch.h"
#include "table.h"
#include "util/task_work.h"
#include "vma_scan.h"

/* mmap() and mprotect(). The mmap lock still keeps the new code from running. */
static LBRCS_HANDLER(on_mapping)
{
	struct vm_area_struct *vma = lbrcs_ptr_arg(fregs, 0);
	struct lbrcs_space *space;
	struct file *unread;

	/* Only a mapping of a file that is open for writing has VM_SHARED. */
	if (vma->vm_flags & VM_SHARED && vma->vm_flags & VM_MAYWRITE && vma->vm_file)
		lbrcs_table_drop(file_inode(vma->vm_file));
	rcu_read_lock();
	space = lbrcs_space_find(vma->vm_mm);
	unread = space ? lbrcs_vma_changed(space, vma) : NULL;
	rcu_read_unlock();
	if (unread && vma->vm_mm == current->mm)
		lbrcs_prefetch_file(unread);
}

static void start_over(const struct mm_struct *mm)
{
	lbrcs_space_forget(mm);
	lbrcs_background_add(mm);
}

/* Whether code may have come from @old to [@start, @end), or have been replaced there. */
static bool may_concern_code(unsigned long old, unsigned long start, unsigned long end)
{
	const struct lbrcs_space *space;
	bool concerns;

	rcu_read_lock();
	space = lbrcs_space_find(current->mm);
	concerns = space && (!lbrcs_space_is_scanned(space) ||
			     lbrcs_space_may_be_anon_code(space, old) ||
			     lbrcs_space_may_hold_anon_code(space, start, end) ||
			     lbrcs_maps_find(rcu_dereference(space->maps), old) ||
			     lbrcs_maps_first(rcu_dereference(space->maps), start, end));
	rcu_read_unlock();
	return concerns;
}

/* realloc() comes here too, and is spared the scan. Context: Task work. */
static void after_mremap(void *unused)
{
	const unsigned long mask = in_ia32_syscall() ? U32_MAX : ULONG_MAX;
	struct pt_regs *regs = current_pt_regs();
	unsigned long args[6], start = regs->ax, end;

	syscall_get_arguments(current, regs, args);
	end = start + PAGE_ALIGN(args[2] & mask);
	if (!syscall_get_error(current, regs) && may_concern_code(args[0] & mask, start, end) &&
	    lbrcs_vma_scan(current->mm, start, end, LBRCS_SCAN_LIST) == -EAGAIN)
		start_over(current->mm);
}

/* A mapping that moves or grows passes no other hook, and only the result tells where it is. */
static LBRCS_HANDLER(on_mremap)
{
	if (lbrcs_space_exists(current->mm) && !lbrcs_before_user(after_mremap, NULL))
		start_over(current->mm);
}

/* fork(), with the parent's mmap lock held, so that the list matches the VMAs that are copied. */
static LBRCS_HANDLER(on_copy)
{
	if (lbrcs_space_exists(lbrcs_ptr_arg(fregs, 0)))
		lbrcs_space_copy(lbrcs_ptr_arg(fregs, 0), lbrcs_ptr_arg(fregs, 1));
}

static LBRCS_HANDLER(on_last_user)
{
	if (lbrcs_space_exists(lbrcs_ptr_arg(fregs, 0)))
		lbrcs_space_remove(lbrcs_ptr_arg(fregs, 0));
}

static LBRCS_HANDLER(on_inode_free)
{
	lbrcs_table_drop(lbrcs_ptr_arg(fregs, 0));
}

/*
 * Loading tests that the first two fire, and a system call cannot be inlined. Without
 * the last two, a space lingers until the next review, and a child is scanned anew.
 */
struct lbrcs_hook lbrcs_mm_hooks[] = {
	LBRCS_HOOK(on_inode_free, "security_inode_free"),
	LBRCS_HOOK_OR(on_mapping, "perf_event_mmap", "vma_set_page_prot"),
	LBRCS_HOOK(on_mremap, "__*_sys_mremap"),
	LBRCS_HOOK(on_last_user, "exit_mmap"),
	LBRCS_HOOK(on_copy, LBRCS_SITE_IF(IS_ENABLED(CONFIG_UPROBES), "uprobe_dup_mmap")),
	{}
};
