/* For LD_PRELOAD: counts allocations, in the 8 bytes of the file that TENSORFS_TEST_COUNT names. */
#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static _Atomic uint64_t before_start;
static _Atomic uint64_t *allocations = &before_start;

static void *malloc_for_openssl(size_t size, const char *file, int line)
{
	return real_malloc(size);
}

__attribute__((constructor)) static void map_count(void)
{
	const char *path = getenv("TENSORFS_TEST_COUNT");
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *shared = mmap(NULL, sizeof(*allocations), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (fd < 0 || shared == MAP_FAILED)
		abort();
	close(fd);
	allocations = shared;

	/* OpenSSL allocates for each record of TLS, which is not the daemon's to change. */
	if (!CRYPTO_set_mem_functions(malloc_for_openssl, NULL, NULL))
		abort();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved

EXPORTED void *malloc(size_t size)
{
	++*allocations;
	return real_malloc(size);
}

EXPORTED void *calloc(size_t count, size_t size)
{
	++*allocations;
	return real_calloc(count, size);
}

EXPORTED void *realloc(void *old, size_t size)
{
	++*allocations;
	return real_realloc(old, size);
}

EXPORTED int posix_memalign(void **out, size_t alignment, size_t size)
{
	++*allocations;
	*out = real_memalign(alignment, size);
	return *out ? 0 : ENOMEM;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
