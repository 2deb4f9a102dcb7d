// SPDX-License-Identifier: GPL-2.0
/*
 * Follows the executable mappings of address spaces. A hook must not sleep, so
 * it only drops the rules of a range, while the mmap lock still keeps new code
 * there from running. The task lists the range again, and waits for its tables,
 * before it returns to user mode.
 *
 * All hooks run in process context, and all but the last two under the mmap lock.
 */

#include <linux/compat.h>
#include <linux/mm.h>
#include <linux/sched/task_stack.h>

#include "background.h"
#include "loader.h"
#include "mm_hooks.h"
#include "quota.h"
#include "util/ftrace_hooks.h"
#include "util/task_work.h"

/* Context: The task, on its way to user mode or to its end. */
static void load_range(unsigned long start, unsigned long end)
{
	if (current->mm)
		lbrcs_load(current->mm, start, end, LBRCS_READ_TIMEOUT);
}

/**
 * lbrcs_load_before_user() - have a range ready before a task runs user code again
 * @task: the current task, or its child that has not run yet
 * @space: the space that the range is in
 * @start: the first address of the range, or 0 for all
 * @end: the address after its last, or %ULONG_MAX for all
 *
 * Context: Process context, under RCU.
 */
void lbrcs_load_before_user(struct task_struct *task, struct lbrcs_space *space,
			    unsigned long start, unsigned long end)
{
	if (task->mm == space->mm) {
		WRITE_ONCE(space->account, lbrcs_account_of(current_cred()));
		if (lbrcs_before_user(task, load_range, start, end))
			return;
	}
	lbrcs_background_add(space);
}

/* What [@start, @end) holds is changing. With @executable, it will be code or has been. */
static void range_changes(struct mm_struct *mm, unsigned long start, unsigned long end,
			  bool executable)
{
	const struct lbrcs_maps_change removal = { .start = start, .end = end };
	const struct lbrcs_mapping *mapping = NULL;
	const struct lbrcs_exec_maps *maps;
	struct lbrcs_space *space;
	bool has_table = false;

	rcu_read_lock();
	space = lbrcs_space_find(mm);
	maps = space ? rcu_dereference(space->maps) : NULL;
	while ((mapping = lbrcs_maps_next(maps, mapping, start, end))) {
		executable = true;
		has_table |= !!mapping->table;
	}
	if (has_table && lbrcs_space_change(mm, &removal, GFP_NOWAIT | __GFP_NOWARN)) {
		start = 0;
		end = ULONG_MAX;
	}
	if (space && executable)
		lbrcs_load_before_user(current, space, start, end);
	rcu_read_unlock();
}

/* mmap() and mprotect(). */
static LBRCS_HANDLER(on_mapping)
{
	const struct vm_area_struct *vma = lbrcs_ptr_arg(fregs, 0);

	/* Only a mapping of a file that is open for writing has VM_SHARED. */
	if (vma->vm_file && vma->vm_flags & VM_SHARED && vma->vm_flags & VM_MAYWRITE)
		lbrcs_tables_outdate(file_inode(vma->vm_file));
	range_changes(vma->vm_mm, vma->vm_start, vma->vm_end, vma->vm_flags & VM_EXEC);
}

/* An mremap() that moves the mapping. */
static LBRCS_HANDLER(on_mapping_moved)
{
	const struct vm_area_struct **vma = lbrcs_ptr_arg(fregs, 0);
	const unsigned long start = lbrcs_arg(fregs, 1);

	range_changes((*vma)->vm_mm, start, start + lbrcs_arg(fregs, 2),
		      (*vma)->vm_flags & VM_EXEC);
}

/* Every kind of unmapping, and the merging of VMAs. */
static LBRCS_HANDLER(on_vma_free)
{
	const struct vm_area_struct *vma = lbrcs_ptr_arg(fregs, 0);

	if (vma->vm_flags & VM_EXEC)
		range_changes(vma->vm_mm, vma->vm_start, vma->vm_end, false);
}

/* A mapping that grows in place passes no other hook. */
static LBRCS_HANDLER(on_mremap)
{
	const struct pt_regs *regs = current_pt_regs();
	const unsigned long address = in_ia32_syscall() ? (u32)regs->bx : regs->di;
	struct lbrcs_space *space;

	rcu_read_lock();
	space = lbrcs_space_find(current->mm);
	if (space && lbrcs_maps_find(rcu_dereference(space->maps), address))
		lbrcs_load_before_user(current, space, address, address + 1);
	rcu_read_unlock();
}

static LBRCS_HANDLER(on_last_user)
{
	const struct mm_struct *mm = lbrcs_ptr_arg(fregs, 0);

	rcu_read_lock();
	if (lbrcs_space_find(mm))
		lbrcs_space_remove(mm);
	rcu_read_unlock();
}

static struct lbrcs_hook hooks[] = {
	LBRCS_HOOK(on_last_user, "exit_mmap"),
	LBRCS_HOOK(on_vma_free, "vm_area_free"),
	LBRCS_HOOK(on_mapping, "perf_event_mmap"),
	LBRCS_HOOK(on_mapping_moved, "copy_vma"),
	LBRCS_HOOK(on_mremap, "__*_sys_mremap"),
	{}
};

/* Finds the sites, which takes far longer than to place the hooks. Context: Process context. */
int lbrcs_mm_hooks_init(void)
{
	return lbrcs_hooks_find(hooks);
}

/* Context: Process context, once the hooks are removed. */
void lbrcs_mm_hooks_exit(void)
{
	lbrcs_hooks_forget(hooks);
}

int lbrcs_mm_hooks_place(void)
{
	return lbrcs_hooks_place(hooks);
}

void lbrcs_mm_hooks_remove(void)
{
	lbrcs_hooks_remove(hooks);
}
