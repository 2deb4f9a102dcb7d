// SPDX-License-Identifier: GPL-2.0
/*
 * The contracts of reading a file. That of lbrcs_elf_read() promises what lbrcs_cfi_find()
 * requires. The others serve only to divide the proof, but for the first few.
 */
#include "cfi/elf_types.h"
#include "cfi_interfaces.h"

/* Assumed: the caller's four functions, once for each type, as the prover has no casts. */
#define FRESH(nr)	PURE; ensures \result == \null || (ARRAY(\result, nr) && \
			\separated(\result + (0 .. nr - 1), section))
/*@ requires ARRAY(to, nr); assigns to[0 .. nr - 1]; ensures \result <= 0; */
int source_bytes(u8 *to, u32 nr);
/*@ requires ARRAY(to, nr); assigns to[0 .. nr - 1]; ensures \result <= 0; */
int source_words(u64 *to, u32 nr);
/*@ FRESH(nr); */
u8 *source_data(struct lbrcs_cfi_section *section, u32 nr);
/*@ FRESH(nr); */
u64 *source_index(struct lbrcs_cfi_section *section, u32 nr);
/*@ FRESH(nr); */
struct lbrcs_cfi_state *source_checkpoints(struct lbrcs_cfi_section *section, u32 nr);
/*@ PURE; ensures \result <= 0; */
int source_yield(void);

#define lbrcs_source_read(file, kind, to, offset, nr)	source_##kind(to, nr)
#define lbrcs_source_alloc(file, section, member, nr)	source_##member(section, nr)
#define lbrcs_source_free(file, memory)			((void)(memory))
#define lbrcs_source_yield(file)			source_yield()

#include "cfi/elf.c"
#include "cfi/elf_checkpoints.c"
#include "cfi/elf_headers.c"
#include "cfi/elf_index.c"

#define FILE		requires \valid_read(file)
#define WORKS		requires \valid(file); assigns file->steps
#define ELF		requires \valid_read(elf)
#define HEADER(bytes)	requires INPUT(bytes, HEADER_SIZE)
#define HAS_DATA(s)	INPUT((s)->data, (s)->size)
#define HAS_INDEX(s)	INPUT((s)->index, (s)->nr)
#define HAS_CHECKPOINTS(s)	INPUT((s)->checkpoints, (s)->nr_checkpoints)
#define KEEPS(field)	ensures section->field == \old(section->field)
#define KEEPS_DATA	KEEPS(data); KEEPS(size)
#define KEEPS_INDEX	KEEPS(index); KEEPS(nr)
#define FREES_NOTHING	ensures \forall char *p; \block_length{Pre}(p) == \block_length{Post}(p)
#define BUILDS		requires \valid(file) && \valid(section) && \separated(file, section); \
			FREES_NOTHING

/*@ FILE; PURE; */
static inline bool lbrcs_elf_holds(const struct lbrcs_elf_file *file, u64 offset, u64 size);
/*@ FILE; requires ARRAY(to, nr); assigns to[0 .. nr - 1]; ensures \result <= 0; */
static inline int lbrcs_elf_bytes(const struct lbrcs_elf_file *file, u8 *to, u64 offset, u32 nr);
/*@ FILE; requires ARRAY(to, nr); assigns to[0 .. nr - 1]; ensures \result <= 0; */
static inline int lbrcs_elf_words(const struct lbrcs_elf_file *file, u64 *to, u64 offset, u32 nr);
/*@ WORKS; ensures \result <= 0; */
static inline int lbrcs_elf_work(struct lbrcs_elf_file *file, int steps);

/*@ requires 2 <= size32 && 2 <= size64 && INPUT(bytes, HEADER_SIZE);
 *  requires at32 + size32 <= HEADER_SIZE && at64 + size64 <= HEADER_SIZE; PURE;
 */
static inline u64 field(const u8 *bytes, bool is32, unsigned int at32, unsigned int size32,
			unsigned int at64, unsigned int size64);
/*@ ELF; PURE; ensures \result < LBRCS_MAX_SEGMENTS; */
int lbrcs_elf_segment(const struct lbrcs_elf *elf, u64 address);
/*@ HEADER(header); PURE; */
static bool is_x86_program(const u8 *header);
/*@ FILE; requires \valid(elf) && \valid(found); assigns SEGMENT_LIST(elf), *found; */
static int read_segment(const struct lbrcs_elf_file *file, u64 offset, struct lbrcs_elf *elf,
			struct lbrcs_elf_headers *found);
/*@ FILE; HEADER(header); requires \valid(elf) && \valid(found);
 *  assigns SEGMENT_LIST(elf), *found;
 */
static int read_segments(const struct lbrcs_elf_file *file, const u8 *header, struct lbrcs_elf *elf,
			 struct lbrcs_elf_headers *found);
/*@ HEADER(section); PURE; */
static struct lbrcs_extent extent_of(const u8 *section, bool is32);
/*@ HEADER(section); PURE; */
static bool may_hold_cfi(const u8 *section, bool is32);
/*@ FILE; requires \valid(found); assigns *found; */
static int note_section(const struct lbrcs_elf_file *file, u64 offset, bool is32,
			struct lbrcs_extent names, struct lbrcs_elf_headers *found);
/*@ FILE; HEADER(header); requires \valid(found); assigns *found; */
static int read_sections(const struct lbrcs_elf_file *file, const u8 *header, bool is32,
			 struct lbrcs_elf_headers *found);
/*@ FILE; requires \valid(elf) && \valid(found);
 *  assigns SEGMENT_LIST(elf), elf->cfi.is32, *found;
 */
int lbrcs_elf_read_headers(const struct lbrcs_elf_file *file, struct lbrcs_elf *elf,
			   struct lbrcs_elf_headers *found);

/*
 * The prover cannot name memory that a call allocates. So a function that fills such memory
 * has no list of what it changes, and says what it keeps.
 */

/*@ FILE; requires \valid(section); assigns section->index, section->nr;
 *  ensures section->nr == 0;
 */
static void drop_index(const struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section);
/*@ requires ARRAY(index, nr); assigns index[0 .. nr - 1]; */
static int convert(u64 *index, u32 nr, u64 code, u64 fde);
/*@ BUILDS; KEEPS(nr_checkpoints); ensures \result >= 0 ==> HAS_INDEX(section); */
int lbrcs_elf_take_table(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section,
			 struct lbrcs_extent table);
/*@ requires ARRAY(index, nr) && place < nr; assigns index[0 .. nr - 1]; */
static void sift_down(u64 *index, u32 nr, u32 place, u64 entry);
/*@ requires ARRAY(index, nr); WORKS, index[0 .. nr - 1]; */
static int sort_index(struct lbrcs_elf_file *file, u64 *index, u32 nr);
/*@ requires \valid(dead); assigns *dead; */
static bool is_discarded(struct discarded *dead, u64 start, u64 size);
/*@ ELF; requires SECTION(section) && \valid(dead) && \valid(entry); assigns *dead, *entry; */
static int make_entry(const struct lbrcs_elf *elf, const struct lbrcs_cfi_section *section,
		      u32 offset, struct discarded *dead, u64 *entry);
/*@ ELF; requires SECTION(section) && ARRAY(index, max) && max <= LBRCS_MAX_FDES;
 *  WORKS, index[0 .. max - 1]; ensures \result <= max;
 */
static int list_fdes(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		     const struct lbrcs_cfi_section *section, u64 *index, u32 max);
/*@ requires INPUT(index, nr); PURE; */
static bool is_sorted(const u64 *index, u32 nr);
/*@ ELF; requires HAS_DATA(section) && max <= LBRCS_MAX_FDES; BUILDS;
 *  KEEPS_DATA; KEEPS(nr_checkpoints); ensures \result == 0 ==> HAS_INDEX(section);
 */
int lbrcs_elf_index(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		    struct lbrcs_cfi_section *section, u32 max);

/*@ requires \valid(file) && \valid(section) && HAS_DATA(section) && ARRAY(all, max);
 *  requires section->nr_checkpoints <= max && \separated(all + (0 .. max - 1), section);
 *  assigns file->steps, section->nr_checkpoints, all[0 .. max - 1];
 *  ensures section->nr_checkpoints <= max;
 */
static int add_fde(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section, u32 offset,
		   struct lbrcs_cfi_state *all, u32 max);
/*@ requires HAS_DATA(section) && section->nr_checkpoints == 0; BUILDS;
 *  KEEPS_DATA; KEEPS_INDEX; ensures \result == 0 ==> HAS_CHECKPOINTS(section);
 */
int lbrcs_elf_checkpoints(struct lbrcs_elf_file *file, struct lbrcs_cfi_section *section, u32 max);

/*@ ELF; PURE; */
static struct lbrcs_extent rest_of_segment(const struct lbrcs_elf *elf, u64 address);
/*@ FILE; PURE; */
static int is_hole(const struct lbrcs_elf_file *file, u64 offset);
/*@ FILE; PURE; */
static int size_to_copy(const struct lbrcs_elf_file *file, struct lbrcs_extent extent);
/*@ FILE; requires \valid(section); FREES_NOTHING;
 *  KEEPS_INDEX; KEEPS(nr_checkpoints); ensures \result == 0 ==> HAS_DATA(section);
 */
static int copy_data(const struct lbrcs_elf_file *file, struct lbrcs_extent extent,
		     struct lbrcs_cfi_section *section);
/*@ requires SECTION(section); WORKS; ensures \result.end <= section->size; */
static struct census take_census(struct lbrcs_elf_file *file,
				 const struct lbrcs_cfi_section *section, bool exact);
/*@ ELF; requires HAS_INDEX(section) && section->nr_checkpoints == 0; BUILDS;
 *  ensures \result == 0 ==> COMPLETE(*section);
 */
static int read_section(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
			struct lbrcs_extent extent, bool exact, struct lbrcs_cfi_section *section);
/*@ requires INPUT(bytes, size); PURE; */
static struct eh_frame_hdr parse_hdr(const u8 *bytes, u32 size, struct lbrcs_extent header,
				     bool is32);
/*@ FILE; ELF; requires \valid(hdr); assigns *hdr; */
static int read_hdr(const struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
		    struct lbrcs_extent stated, struct eh_frame_hdr *hdr);
/*@ FILE; PURE; */
static int size_up_to(const struct lbrcs_elf_file *file, struct lbrcs_extent frames, u32 last);
/*@ ELF; requires section->nr == 0 && section->nr_checkpoints == 0; BUILDS;
 *  ensures \result == 0 ==> COMPLETE(*section);
 */
static int read_eh_frame(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
			 struct lbrcs_elf_headers headers, struct lbrcs_cfi_section *section);
/*@ ELF; requires \valid(file); FREES_NOTHING; ensures COMPLETE(\result.section); */
static struct outcome read_either(struct lbrcs_elf_file *file, const struct lbrcs_elf *elf,
				  struct lbrcs_elf_headers headers, bool is_debug);
/*@ requires \valid(to) && COMPLETE(section); assigns *to; ensures COMPLETE(*to); */
static void keep(struct lbrcs_cfi_section *to, struct lbrcs_cfi_section section);
/*@ requires \valid_read(source) && \valid(elf);
 *  ensures \result == 0 ==> COMPLETE(elf->cfi.eh_frame) && COMPLETE(elf->cfi.debug_frame);
 */
int lbrcs_elf_read(struct lbrcs_elf_source *source, struct lbrcs_elf *elf);
