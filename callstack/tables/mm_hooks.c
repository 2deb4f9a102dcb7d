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

static void start_over(struct lbrcs_space *space)
{
	lbrcs_space_forget(space);
	lbrcs_background_add(space);
}

/* Context: The task, on its way to user mode or to its end. */
static void after_mremap(void *unused)
{
	struct pt_regs *regs = current_pt_regs();
	const struct lbrcs_exec_maps *maps;
	unsigned long args[6], start, end;
	struct lbrcs_space *space;
	bool may_be_code = false;

	if (!current->mm || syscall_get_error(current, regs))
		return;
	syscall_get_arguments(current, regs, args);
	start = regs->ax;
	if (in_ia32_syscall()) {
		args[0] = (u32)args[0];
		args[2] = (u32)args[2];
	}
	end = start + PAGE_ALIGN(args[2]);

	/* realloc() comes here too, and is spared the scan. */
	rcu_read_lock();
	space = lbrcs_space_find(current->mm);
	if (space) {
		maps = rcu_dereference(space->maps);
		may_be_code = !lbrcs_space_is_scanned(space) || lbrcs_maps_first(maps, start, end) ||
			      lbrcs_maps_find(maps, args[0]) ||
			      lbrcs_space_may_be_anon_code(space, args[0]);
	}
	rcu_read_unlock();
	if (!may_be_code || lbrcs_vma_scan(current->mm, start, end, LBRCS_SCAN_LIST) != -EAGAIN)
		return;

	rcu_read_lock();
	space = lbrcs_space_find(current->mm);
	if (space)
		start_over(space);
	rcu_read_unlock();
}

/* A mapping that moves or grows passes no other hook, and only the result tells where it is. */
static LBRCS_HANDLER(on_mremap)
{
	struct lbrcs_space *space;

	rcu_read_lock();
	space = lbrcs_space_find(current->mm);
	if (space && !lbrcs_before_user(after_mremap, NULL))
		start_over(space);
	rcu_read_unlock();
}

/* fork(), with the parent's mmap lock held, so that the list matches the VMAs that are copied. */
static LBRCS_HANDLER(on_copy)
{
	const struct lbrcs_space *parent;

	rcu_read_lock();
	parent = lbrcs_space_find(lbrcs_ptr_arg(fregs, 0));
	if (parent)
		lbrcs_space_copy(parent, lbrcs_ptr_arg(fregs, 1));
	rcu_read_unlock();
}

static LBRCS_HANDLER(on_last_user)
{
	rcu_read_lock();
	lbrcs_space_remove(lbrcs_ptr_arg(fregs, 0));
	rcu_read_unlock();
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
	LBRCS_HOOK(on_mapping, "perf_event_mmap"),
	LBRCS_HOOK(on_mremap, "__*_sys_mremap"),
	LBRCS_HOOK(on_last_user, "exit_mmap"),
	LBRCS_HOOK(on_copy, LBRCS_SITE_IF(IS_ENABLED(CONFIG_UPROBES), "uprobe_dup_mmap")),
	{}
};
