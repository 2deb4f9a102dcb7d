// SPDX-License-Identifier: GPL-2.0
/* Finds the table of each executable VMA, and where the table's addresses lie in it. */

#include <linux/hugetlb.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "address_space.h"
#include "vma_scan.h"

/* How many VMAs may lie between moved text and the next mapping of its file. */
#define MAX_MOVED_PIECES	4

static const struct lbrcs_segment *segments_end(const struct lbrcs_table *table)
{
	return table->elf.segments + table->elf.nr_segments;
}

bool lbrcs_tables_in_use __read_mostly;

/**
 * struct scan - the state of one call of lbrcs_vma_scan()
 * @change: the mappings found so far
 * @missing: the first table that is not loaded; its file is not pinned
 * @nr_pending: how many mappings lack theirs
 */
struct scan {
	struct lbrcs_maps_change change;
	struct lbrcs_origin missing;
	unsigned int nr_pending;
};

/* The contents of a file that is mapped shared and writable can change at any time. */
static bool maps_stable_file(struct vm_area_struct *vma)
{
	struct file *file = vma->vm_file;

	return file && S_ISREG(file_inode(file)->i_mode) && file->f_mode & FMODE_CAN_READ &&
	       !(vma->vm_flags & (VM_IO | VM_PFNMAP)) && !is_vm_hugetlb_page(vma) &&
	       !mapping_writably_mapped(file->f_mapping);
}

static bool is_vdso(const struct vm_area_struct *vma)
{
	const mm_context_t *context = &vma->vm_mm->context;

	/* The context still names a vDSO that has been unmapped. */
	return !vma->vm_file && vma->vm_ops && context->vdso_image &&
	       vma->vm_start == (__force unsigned long)context->vdso;
}

/* A reference to the table of @origin if it has CFI, or NULL. Notes one that is not loaded. */
static struct lbrcs_table *find_table(struct scan *scan, struct lbrcs_origin origin,
				      struct lbrcs_mapping *mapping)
{
	struct lbrcs_table_key key;
	struct lbrcs_table *table;

	lbrcs_origin_key(&origin, &key);
	table = lbrcs_table_find(&key);
	if (table && lbrcs_table_has_cfi(table))
		return table;
	lbrcs_table_put(table);
	mapping->pending = !table;
	if (mapping->pending && !scan->nr_pending++)
		scan->missing = origin;
	return NULL;
}

static u64 file_offset(const struct vm_area_struct *vma)
{
	return (u64)vma->vm_pgoff << PAGE_SHIFT;
}

static bool maps_part_of(const struct vm_area_struct *vma, const struct lbrcs_segment *segment)
{
	return segment->offset < file_offset(vma) + (vma->vm_end - vma->vm_start) &&
	       file_offset(vma) < segment->offset + segment->size;
}

/* The bias, if @vma is there for the sake of @segment. */
static unsigned long bias_for(const struct vm_area_struct *vma, const struct lbrcs_segment *segment)
{
	return vma->vm_start - file_offset(vma) - (segment->address - segment->offset);
}

/* Whether the VMA at the address of @segment, given @bias, maps that part of the same file. */
static bool is_in_place(const struct vm_area_struct *vma, const struct lbrcs_segment *segment,
			unsigned long bias)
{
	const struct vm_area_struct *there = vma_lookup(vma->vm_mm, segment->address + bias);

	return there && there->vm_file == vma->vm_file && bias_for(there, segment) == bias;
}

static unsigned int segments_in_place(const struct vm_area_struct *vma,
				      const struct lbrcs_table *table, unsigned long bias)
{
	const struct lbrcs_segment *segment;
	unsigned int nr = 0;

	for (segment = table->elf.segments; segment < segments_end(table); segment++)
		nr += is_in_place(vma, segment, bias);
	return nr;
}

/*
 * Sets the bias of a VMA that maps the file itself. lld and mold let segments
 * share a page of the file, so the VMA may hold parts of several. Then the
 * file's other VMAs decide.
 */
static bool place_file(const struct vm_area_struct *vma, const struct lbrcs_table *table,
		       unsigned long *bias)
{
	const struct lbrcs_segment *segment, *best = NULL;

	for (segment = table->elf.segments; segment < segments_end(table); segment++) {
		if (!segment->executable || !maps_part_of(vma, segment))
			continue;
		if (!best || segments_in_place(vma, table, bias_for(vma, segment)) >
			     segments_in_place(vma, table, *bias)) {
			best = segment;
			*bias = bias_for(vma, segment);
		}
	}
	return best;
}

/* Sets the bias, if the file that @later maps would have its code where @vma is. */
static bool place_moved(const struct vm_area_struct *vma, const struct vm_area_struct *later,
			const struct lbrcs_table *table, unsigned long *bias)
{
	const struct lbrcs_segment *segment, *code = NULL;

	for (segment = table->elf.segments; segment < segments_end(table); segment++) {
		if (segment->executable)
			code = segment;
		if (!code || !maps_part_of(later, segment) ||
		    segment->executable != !!(later->vm_flags & VM_EXEC))
			continue;
		*bias = bias_for(later, segment);
		if (code->address + *bias < vma->vm_end &&
		    vma->vm_start < code->address + *bias + code->size)
			return true;
	}
	return false;
}

/*
 * A program that moves its text onto huge pages leaves its data where it was.
 * Whether the text really is the file's is for the checksums to tell, when a
 * rule is looked up: it may not even have been copied yet.
 */
static void describe_moved(struct scan *scan, struct vm_area_struct *vma,
			   struct lbrcs_mapping *mapping)
{
	struct vm_area_struct *later = vma;
	struct lbrcs_origin origin = {};
	struct lbrcs_table *table;
	unsigned long bias;
	unsigned int n;

	for (n = 0; n < MAX_MOVED_PIECES && !origin.file; n++) {
		later = find_vma(vma->vm_mm, later->vm_end);
		if (!later)
			return;
		if (maps_stable_file(later) && !(later->vm_flags & VM_MAYSHARE))
			origin.file = later->vm_file;
	}
	table = origin.file ? find_table(scan, origin, mapping) : NULL;
	if (table && place_moved(vma, later, table, &bias)) {
		origin.with_sums = true;
		mapping->table = find_table(scan, origin, mapping);
		mapping->bias = bias;
	}
	lbrcs_table_put(table);
}

static void name_mapping(const struct vm_area_struct *vma, struct lbrcs_mapping *mapping)
{
	struct name_snapshot snapshot;

	if (!vma->vm_file) {
		strscpy(mapping->name, is_vdso(vma) ? "[vdso]" : "[anon]", sizeof(mapping->name));
		return;
	}
	take_dentry_name_snapshot(&snapshot, vma->vm_file->f_path.dentry);
	strscpy(mapping->name, snapshot.name.name, sizeof(mapping->name));
	release_dentry_name_snapshot(&snapshot);
}

static void describe(struct scan *scan, struct vm_area_struct *vma, struct lbrcs_mapping *mapping)
{
	struct lbrcs_origin origin = {};
	struct lbrcs_table *table;

	if (is_vdso(vma))
		origin.vdso = vma->vm_mm->context.vdso_image;
	else if (maps_stable_file(vma))
		origin.file = vma->vm_file;
	*mapping = (struct lbrcs_mapping){
		.start = vma->vm_start,
		.end = vma->vm_end,
		.generated = !origin.vdso && !origin.file,
	};
	name_mapping(vma, mapping);
	if (!READ_ONCE(lbrcs_tables_in_use))
		return;

	table = mapping->generated ? NULL : find_table(scan, origin, mapping);
	if (table && place_file(vma, table, &mapping->bias)) {
		mapping->table = table;
		mapping->inode = origin.file ? file_inode(origin.file) : NULL;
		return;
	}
	lbrcs_table_put(table);
	if (!table && !mapping->pending)
		describe_moved(scan, vma, mapping);
}

static struct vm_area_struct *next_executable(struct vma_iterator *vmi, unsigned long end)
{
	struct vm_area_struct *vma;

	for_each_vma_range(*vmi, vma, end) {
		/* To read a device's memory may have an effect. */
		if (vma->vm_flags & VM_EXEC && !(vma->vm_flags & (VM_IO | VM_PFNMAP)))
			return vma;
	}
	return NULL;
}

/**
 * lbrcs_vma_scan() - update the list of mappings for the VMAs that overlap a range
 * @mm: the address space
 * @start: the first address of the range
 * @end: the address after its last
 * @missing: if not NULL and a table is not loaded, set to the first such. The
 *	caller must then fput() its file, if it has one.
 *
 * Context: Process context, with the mmap lock held for reading. May sleep, but
 * reads no file.
 * Return: how many mappings lack their table, or a negative error.
 */
int lbrcs_vma_scan(struct mm_struct *mm, unsigned long start, unsigned long end,
		   struct lbrcs_origin *missing)
{
	VMA_ITERATOR(vmi, mm, start);
	const gfp_t gfp = GFP_KERNEL | __GFP_NOWARN;
	struct scan scan = { .change = { .start = start, .end = end } };
	struct lbrcs_maps_change *change = &scan.change;
	struct vm_area_struct *vma;
	unsigned int room = 0;
	int err;

	mmap_assert_locked(mm);
	/* One too many, so that the list is refused. */
	while (room <= LBRCS_MAX_MAPPINGS && next_executable(&vmi, end))
		room++;
	change->mappings = kvmalloc_array(room, sizeof(*change->mappings), gfp);
	if (!change->mappings)
		return -ENOMEM;

	vma_iter_init(&vmi, mm, start);
	while (change->nr < room && (vma = next_executable(&vmi, end))) {
		describe(&scan, vma, &change->mappings[change->nr++]);
		change->start = min(change->start, vma->vm_start);
		change->end = max(change->end, vma->vm_end);
		cond_resched();
	}
	err = lbrcs_space_change(mm, change, gfp);
	while (change->nr--)
		lbrcs_table_put(change->mappings[change->nr].table);
	kvfree(change->mappings);
	if (err)
		return err;

	if (missing && scan.nr_pending) {
		*missing = scan.missing;
		if (missing->file)
			get_file(missing->file);
	}
	return scan.nr_pending;
}
