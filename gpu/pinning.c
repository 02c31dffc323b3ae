#include "gpu/pinning.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "gpu/mapping.h"

/* Locking commits a whole segment and takes milliseconds, which a few small copies do not repay. */
#define COPIED_MIN TFS_MIB

#define EVERY_GPU TFS_HOST

struct tfs_pin {
	struct tfs_pin *next;
	int gpu;
	uint64_t copied; /* counted until locking has been tried */
	char *locked;	 /* or NULL */
};

void tfs_pinning_init(struct tfs_pinning *pinning, void *view, void *fill, uint64_t size,
		      uint64_t segment_size)
{
	pthread_mutex_lock(&pinning->lock);
	pinning->view = view;
	pinning->fill = fill;
	pinning->segment_size = segment_size;
	pinning->pins = calloc(size / segment_size, sizeof(struct tfs_pin *));
	pinning->size = pinning->pins ? size - size % segment_size : 0;
	pthread_mutex_unlock(&pinning->lock);
}

/* With an old size of 0, mremap() maps shared pages a second time. */
static char *lock_segment(int gpu, char *segment, size_t size)
{
	char *second = mremap(segment, 0, size, MREMAP_MAYMOVE);

	if (second == MAP_FAILED)
		return NULL;
	madvise(second, size, MADV_DONTFORK);
	if (!tfs_gpu_pin(gpu, second, size, NULL))
		return second;
	munmap(second, size);
	return NULL;
}

static struct tfs_pin *find_or_add(struct tfs_pin **link, int gpu)
{
	while (*link && (*link)->gpu != gpu)
		link = &(*link)->next;
	if (!*link && (*link = calloc(1, sizeof(**link))))
		(*link)->gpu = gpu;
	return *link;
}

/* Where locking fails, the driver stages the copies itself. */
static uint64_t locate(struct tfs_pinning *pinning, int gpu, uint64_t offset, void **at,
		       uint64_t size)
{
	uint64_t within = offset % pinning->segment_size;
	struct tfs_pin *pin = find_or_add(&pinning->pins[offset / pinning->segment_size], gpu);

	size = tfs_min(size, pinning->segment_size - within);
	if (pin && pin->copied < COPIED_MIN && (pin->copied += size) >= COPIED_MIN)
		pin->locked =
			lock_segment(gpu, pinning->fill + offset - within, pinning->segment_size);
	if (pin && pin->locked)
		*at = pin->locked + within;
	return size;
}

uint64_t tfs_pinning_locate(struct tfs_pinning *pinning, int gpu, void **at, uint64_t size)
{
	if (!pinning)
		return size;
	pthread_mutex_lock(&pinning->lock);

	/* An address below a window wraps around, to an offset beyond it. */
	uint64_t offset = tfs_min((uintptr_t)*at - (uintptr_t)pinning->view,
				  (uintptr_t)*at - (uintptr_t)pinning->fill);

	if (offset < pinning->size)
		size = locate(pinning, gpu, offset, at, size);
	pthread_mutex_unlock(&pinning->lock);
	return size;
}

/* Unlocking can wait for a GPU, so the pins leave the table first, and other copies go on. */
static void drop(struct tfs_pinning *pinning, uint64_t start, uint64_t end, int gpu)
{
	struct tfs_pin *dropped = NULL, *pin;

	pthread_mutex_lock(&pinning->lock);
	for (uint64_t at = start; at < tfs_min(end, pinning->size); at += pinning->segment_size) {
		for (struct tfs_pin **link = &pinning->pins[at / pinning->segment_size];
		     (pin = *link);) {
			if (gpu != EVERY_GPU && pin->gpu != gpu) {
				link = &pin->next;
				continue;
			}
			*link = pin->next;
			pin->next = dropped;
			dropped = pin;
		}
	}
	pthread_mutex_unlock(&pinning->lock);
	while ((pin = dropped)) {
		dropped = pin->next;
		if (pin->locked) {
			tfs_gpu_unpin(pin->gpu, pin->locked);
			munmap(pin->locked, pinning->segment_size);
		}
		free(pin);
	}
}

void tfs_pinning_drop_segment(struct tfs_pinning *pinning, uint64_t offset)
{
	drop(pinning, offset, offset + 1, EVERY_GPU);
}

void tfs_pinning_drop_gpu(struct tfs_pinning *pinning, int gpu)
{
	drop(pinning, 0, UINT64_MAX, gpu);
}

void tfs_pinning_finish(struct tfs_pinning *pinning)
{
	drop(pinning, 0, UINT64_MAX, EVERY_GPU);
	free(pinning->pins);
	pinning->pins = NULL;
	pinning->size = 0;
}
