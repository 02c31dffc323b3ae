#include "common/slab.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/list.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define IS_SANITIZED
#endif
#endif

#if defined(IS_SANITIZED) || defined(__SANITIZE_ADDRESS__)

/* The sanitizer finds overruns, late uses and leaks only in what malloc() gave. */
void *tfs_slab_alloc(size_t size)
{
	assert(size <= TFS_SLAB_RECORD_MAX);
	return tfs_alloc(size);
}

void tfs_slab_free(void *record)
{
	free(record);
}

#else

#define GRAIN 16
#define SLAB_SIZE (32 * TFS_KIB) /* and its alignment */
#define SLABS_PER_MAPPING 64

/* Empty slabs that are kept, since fresh pages cost more than all else that a record does. */
#define SPARES_MAX (32 * TFS_MIB / SLAB_SIZE)

struct slab {
	struct tfs_list link; /* among those with room for its size, or among the spares */
	void **freed;	      /* a chain through the first word of each */
	uint32_t record_size, capacity, used;
	uint32_t touched; /* how many records, from the first, have ever been given out */
	_Alignas(64) char records[];
};

static struct tfs_list with_room[TFS_SLAB_RECORD_MAX / GRAIN + 1];
static struct tfs_list spares = { &spares, &spares };
static size_t spare_count;

/*
 * The addresses of slabs that have no pages under them. They do not come from malloc(), which gives
 * back only the top of its heap: one late record would keep the memory of all that went before it.
 */
static struct tfs_buf unbacked;

static void map_slabs(void)
{
	char *start = mmap(NULL, (SLABS_PER_MAPPING + 1) * SLAB_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED)
		tfs_out_of_memory();
	start += -(uintptr_t)start % SLAB_SIZE;
	for (size_t i = SLABS_PER_MAPPING; i--;)
		tfs_buf_append(&unbacked, &(void *){ start + i * SLAB_SIZE }, sizeof(void *));
}

static void *take_unbacked(void)
{
	void *slab;

	if (!unbacked.size)
		map_slabs();
	unbacked.size -= sizeof(slab);
	memcpy(&slab, unbacked.data + unbacked.size, sizeof(slab));
	return slab;
}

/* A page that is larger than a slab holds others too, and so stays. */
static void give_back(void *slab)
{
	if ((size_t)getpagesize() <= SLAB_SIZE)
		madvise(slab, SLAB_SIZE, MADV_DONTNEED);
	tfs_buf_append(&unbacked, &slab, sizeof(slab));
}

static void add_slab(struct tfs_list *list, uint32_t record_size)
{
	void *memory = tfs_list_pop(&spares, struct slab, link);

	if (memory)
		spare_count--;
	else
		memory = take_unbacked();

	struct slab *slab = memory;

	*slab = (struct slab){ .record_size = record_size,
			       .capacity = (SLAB_SIZE - sizeof(*slab)) / record_size };
	tfs_list_init(list);
	tfs_list_append(list, &slab->link);
}

void *tfs_slab_alloc(size_t size)
{
	assert(size <= TFS_SLAB_RECORD_MAX);

	uint32_t record_size = (uint32_t)tfs_round_up(tfs_max(size, 1), GRAIN);
	struct tfs_list *list = &with_room[record_size / GRAIN];

	if (!list->next || tfs_list_is_empty(list))
		add_slab(list, record_size);

	struct slab *slab = tfs_container_of(list->next, struct slab, link);
	void *record = slab->freed;

	if (record)
		slab->freed = *slab->freed;
	else
		record = slab->records + (size_t)slab->touched++ * record_size;
	if (++slab->used == slab->capacity)
		tfs_list_remove(&slab->link);
	return tfs_zero(record, size);
}

void tfs_slab_free(void *record)
{
	if (!record)
		return;

	struct slab *slab = (void *)((char *)record - (uintptr_t)record % SLAB_SIZE);

	if (slab->used-- == slab->capacity)
		tfs_list_append(&with_room[slab->record_size / GRAIN], &slab->link);
	*(void **)record = slab->freed;
	slab->freed = record;
	if (slab->used)
		return;
	tfs_list_remove(&slab->link);
	if (spare_count == SPARES_MAX) {
		give_back(slab);
		return;
	}
	tfs_list_insert_after(&spares, &slab->link);
	spare_count++;
}

#endif
