// SPDX-License-Identifier: GPL-2.0
/*
 * Decides which file's code a VMA holds. That takes the VMAs alone, and no table,
 * so it never sleeps and can be done in a hook.
 */

#include <linux/file.h>
#include <linux/hugetlb.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>

#include "loader.h"
#include "vma_scan.h"

/* How many mappings a scan lists, and how many VMAs it looks at, while it holds the mmap lock. */
#define BATCH_MAPPINGS	8
#define BATCH_VMAS	64

/* To read a device's memory may have an effect. */
static bool is_memory(const struct vm_area_struct *vma)
{
	return !(vma->vm_flags & (VM_IO | VM_PFNMAP));
}

/* The contents of a file that is mapped shared and writable can change at any time. */
static bool maps_stable_file(struct vm_area_struct *vma)
{
	struct file *file = vma ? vma->vm_file : NULL;

	return file && S_ISREG(file_inode(file)->i_mode) && file->f_mode & FMODE_READ &&
	       file->f_op->read_iter && is_memory(vma) && !is_vm_hugetlb_page(vma) &&
	       !mapping_writably_mapped(file->f_mapping);
}

static bool is_vdso(const struct vm_area_struct *vma)
{
	const mm_context_t *context = &vma->vm_mm->context;

	/* The context still names a vDSO that has been unmapped. */
	return !vma->vm_file && vma->vm_ops && context->vdso_image &&
	       vma->vm_start == (__force unsigned long)context->vdso;
}

static unsigned long bias_of(const struct vm_area_struct *vma)
{
	return vma->vm_start - (vma->vm_pgoff << PAGE_SHIFT);
}

/*
 * Servers copy their text onto huge pages, and put those in its place. So other
 * memory is taken for a file's code if it lies where the kernel loaded the program's
 * text, or fills a hole in a library's. Returns that file, or NULL.
 */
static struct file *find_moved(const struct vm_area_struct *vma, struct lbrcs_mapping *mapping)
{
	struct mm_struct *mm = vma->vm_mm;
	struct vm_area_struct *before, *after;

	if (vma->vm_start < mm->end_code && mm->start_code < vma->vm_end) {
		/* On overlayfs, mm->exe_file is not the file that the VMAs have. */
		after = vma_lookup(mm, mm->start_data);
		if (!maps_stable_file(after))
			return NULL;
		mapping->kind = LBRCS_MAP_MOVED;
		mapping->bias = mm->start_code;
		return after->vm_file;
	}
	before = vma_lookup(mm, vma->vm_start - 1);
	after = maps_stable_file(before) ? vma_lookup(mm, vma->vm_end) : NULL;
	if (!after || after->vm_file != before->vm_file || bias_of(after) != bias_of(before))
		return NULL;
	/* A file that has only ever been mapped as data must not be read. */
	if (!((before->vm_flags | after->vm_flags) & VM_EXEC) &&
	    !lbrcs_table_find(file_inode(before->vm_file)))
		return NULL;
	mapping->bias = bias_of(before);
	return before->vm_file;
}

static void set_name(struct lbrcs_mapping *mapping, const struct file *file)
{
	struct name_snapshot snapshot;

	if (!file) {
		strscpy(mapping->name, "[vdso]", sizeof(mapping->name));
		return;
	}
	/* Shared anonymous memory has a file too, which is called dev/zero. */
	if (mapping->kind == LBRCS_MAP_GENERATED &&
	    (!S_ISREG(file_inode(file)->i_mode) || !file_inode(file)->i_nlink)) {
		strscpy(mapping->name, LBRCS_ANON_NAME, sizeof(mapping->name));
		return;
	}
	take_dentry_name_snapshot(&snapshot, file->f_path.dentry);
	strscpy_pad(mapping->name, snapshot.name.name, sizeof(mapping->name));
	release_dentry_name_snapshot(&snapshot);
}

/*
 * Returns false if @vma is not to be listed. Otherwise sets @mapping, and @origin
 * to where its table comes from, which is nowhere for generated code.
 */
static __always_inline bool describe(struct lbrcs_space *space, struct vm_area_struct *vma,
				     struct lbrcs_mapping *mapping, struct lbrcs_origin *origin)
{
	*origin = (struct lbrcs_origin){};
	if (!is_memory(vma)) {
		/* The device may have taken the place of code, and must not be read as that. */
		lbrcs_space_drop_rules(space, vma->vm_start, vma->vm_end);
		return false;
	}
	if (!(vma->vm_flags & VM_EXEC))
		return false;
	*mapping = (struct lbrcs_mapping){ vma->vm_start, vma->vm_end, bias_of(vma) };
	if (is_vdso(vma)) {
		origin->vdso = vma->vm_mm->context.vdso_image;
		mapping->bias = vma->vm_start;
	} else {
		origin->file = maps_stable_file(vma) ? vma->vm_file : find_moved(vma, mapping);
	}
	mapping->key = lbrcs_origin_key(origin);

	if (!mapping->key && !vma->vm_file) {
		lbrcs_space_add_anon_code(space, vma->vm_start, vma->vm_end);
		return false;
	}
	/* Shared memory is listed, as the page tables lack its pages until they are touched. */
	if (!mapping->key) {
		mapping->kind = LBRCS_MAP_GENERATED;
		mapping->key = file_inode(vma->vm_file);
	}
	set_name(mapping, origin->file ?: vma->vm_file);
	return true;
}

/* Whether @listed has the file of @vma at the same place, and covers it. */
static bool has_same_bytes(const struct lbrcs_mapping *listed, const struct vm_area_struct *vma)
{
	return listed->start <= vma->vm_start && vma->vm_end <= listed->end && vma->vm_file &&
	       listed->key == file_inode(vma->vm_file) && listed->bias == bias_of(vma) &&
	       is_memory(vma);
}

/**
 * lbrcs_vma_changed() - update a list for a VMA that is new, or has a new protection
 * @space: the space of @vma
 * @vma: the VMA
 *
 * Context: Process context, under RCU and with the mmap lock held. Does not sleep.
 * Return: the file of @vma if it is code whose table is yet to be read, else NULL.
 */
struct file *lbrcs_vma_changed(struct lbrcs_space *space, struct vm_area_struct *vma)
{
	struct lbrcs_mapping mapping;
	struct lbrcs_maps_change change = { vma->vm_start, vma->vm_end, &mapping };
	const struct lbrcs_mapping *listed;
	struct lbrcs_origin origin;
	bool unchanged;

	change.nr = describe(space, vma, &mapping, &origin);
	listed = lbrcs_maps_first(rcu_dereference(space->maps), change.start, change.end);
	/* A file's code stays listed while it is writable, so that a JIT's flips cost nothing. */
	unchanged = listed ? has_same_bytes(listed, vma) : !change.nr;
	if (listed && change.nr)
		unchanged &= listed->kind == mapping.kind && !strcmp(listed->name, mapping.name);
	if (!unchanged)
		lbrcs_space_change(space, &change);

	if (!origin.file || origin.file != vma->vm_file || !READ_ONCE(lbrcs_tables_in_use))
		return NULL;
	return lbrcs_table_touch(mapping.key) == LBRCS_TABLE_READING ? origin.file : NULL;
}

/* Lists the first VMAs in the range of @change, and shortens that to what has been done. */
static int scan_batch(struct lbrcs_space *space, struct lbrcs_maps_change *change,
		      struct lbrcs_origin *origins, bool pin_files)
{
	const unsigned long end = change->end;
	struct vm_area_struct *vma = find_vma(space->mm, change->start);
	unsigned int seen = 0;

	for (; vma && vma->vm_start < end; vma = find_vma(space->mm, vma->vm_end)) {
		if (change->nr == BATCH_MAPPINGS || seen++ == BATCH_VMAS) {
			change->end = vma->vm_start;
			break;
		}
		if (!describe(space, vma, &change->mappings[change->nr], &origins[change->nr]))
			continue;
		if (pin_files && origins[change->nr].file)
			get_file(origins[change->nr].file);
		change->start = min(change->start, vma->vm_start);
		change->end = max(change->end, vma->vm_end);
		change->nr++;
	}
	return lbrcs_space_change(space, change);
}

/*
 * The mmap lock is never waited for, as a hung page fault can hold it up for ever.
 * It is held with preemption off, or a real-time task could be left waiting for it
 * while a less urgent one keeps the scan off the CPU.
 */
static int try_batch(struct mm_struct *mm, struct lbrcs_maps_change *change,
		     struct lbrcs_origin *origins, bool pin_files)
{
	struct lbrcs_space *space;
	int err = -ESRCH;

	rcu_read_lock();
	preempt_disable();
	space = lbrcs_space_find(mm);
	if (space && mmget_not_zero(mm)) {
		err = -EAGAIN;
		if (mmap_read_trylock(mm)) {
			err = scan_batch(space, change, origins, pin_files);
			mmap_read_unlock(mm);
		}
		mmput_async(mm);
	}
	preempt_enable();
	rcu_read_unlock();
	return err;
}

/**
 * lbrcs_vma_scan() - update a list for the VMAs that overlap a range
 * @mm: an address space that the caller keeps from being freed
 * @start: the first address of the range
 * @end: the address after its last, or %ULONG_MAX
 * @how: what to do about tables
 *
 * Context: Process context. May sleep, but waits for no I/O and for no other task.
 * Return: 0; -EAGAIN if the mmap lock was busy; or another error, if the space has no list.
 */
int lbrcs_vma_scan(struct mm_struct *mm, unsigned long start, unsigned long end,
		   enum lbrcs_scan how)
{
	struct lbrcs_mapping mappings[BATCH_MAPPINGS];
	struct lbrcs_origin origins[BATCH_MAPPINGS];
	unsigned int n;
	int err = 0;

	while (start < end && !err) {
		struct lbrcs_maps_change change = { start, end, mappings };

		err = try_batch(mm, &change, origins, how != LBRCS_SCAN_LIST);
		for (n = 0; n < change.nr && how != LBRCS_SCAN_LIST; n++) {
			if (mappings[n].kind != LBRCS_MAP_GENERATED)
				lbrcs_load(&origins[n], how == LBRCS_SCAN_URGENT);
			if (origins[n].file)
				fput(origins[n].file);
		}
		start = change.end;
		cond_resched();
	}
	return err;
}
