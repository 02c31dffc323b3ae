/*
 * GPUs, through the driver API alone. The driver is the double on LD_LIBRARY_PATH, or NVIDIA's when
 * TENSORFS_TEST_GPU is "real". CUDA does not survive fork, so a case that wants a fork to use it
 * must start that fork before it touches a GPU itself.
 */
#ifndef TESTS_HARNESS_GPU_H
#define TESTS_HARNESS_GPU_H

#include "tests/harness/client.h"

#define GPU0 TENSORFS_GPU(0)
#define GPU1 TENSORFS_GPU(1)
#define ONE_GPU "--gpus 0 --gpu-memory 256M"
#define TWO_GPUS "--gpus 0,1 --gpu-memory 256M"

/* CUresult values to inject. */
enum {
	DRIVER_OUT_OF_MEMORY = 2,
	DRIVER_UNKNOWN_ERROR = 999
};

#define assert_gpu_pattern(tensor, size, seed) \
	check_gpu_pattern(PLACE(#tensor), (tensor), (size), (seed))

/* Call first in main. For the real driver it starts the program again without the doubles. */
void gpu_choose_driver(char **argv);

/* How many GPUs the driver shows. It does not start CUDA in this process. */
int gpu_count(void);

bool gpu_is_double(void);

/* These skip the case unless it can run. Neither starts CUDA in this process. */
void gpu_require(int count);
void gpu_require_double(const char *purpose);

/* The caller's own device memory, a uint8 vector, which lasts as long as the case. */
struct tensorfs_tensor gpu_bytes(uint32_t device, size_t size);

/* These write a pattern, or as many bytes as the tensor has, and wait for them to land. */
void gpu_write(const struct tensorfs_tensor *tensor, const void *bytes);
void gpu_fill(const struct tensorfs_tensor *tensor, unsigned seed);

/* A copy on the host, which lasts as long as the case. */
const void *gpu_read(const struct tensorfs_tensor *tensor);

/* Publishes a pattern in step 1 from the node's GPU pool, with no copy. On an edge key it sends. */
void gpu_put_pattern(struct tensorfs *fs, const char *key, uint32_t device, size_t size,
		     unsigned seed);

/* A non-blocking stream of the first GPU, which lasts as long as the case. */
void *gpu_stream(void);
void gpu_stream_wait(void *stream);

/* These only queue their work. */
void gpu_queue_fill(const struct tensorfs_tensor *tensor, unsigned seed, void *stream);
void gpu_queue_copy(const struct tensorfs_tensor *to, const struct tensorfs_tensor *from,
		    void *stream);

/* Holds up a stream of the first GPU, as a kernel that waits for another rank would. */
void gpu_block(void *stream);
void gpu_unblock(void);

/* In global mode, as PyTorch captures. The second fails the case if the capture was spoilt. */
void gpu_capture_begin(void *stream);
void gpu_capture_end(void *stream);

/* What no process has taken of the first GPU. */
size_t gpu_free_memory(void);

/* Whether this process can have a context there. */
bool gpu_is_available(uint32_t device);

/* The double only: its counts, as in its README. The first starts them all again at 0. */
void gpu_counts_reset(void);
uint64_t gpu_counted(pid_t pid, const char *name);

/* The double only. Copies as a kernel on `device` would, which must have access to both. */
void gpu_kernel_copy(uint32_t device, const struct tensorfs_tensor *to,
		     const struct tensorfs_tensor *from);

/* Makes a driver call fail in one process until gpu_heal(). The double only. */
void gpu_break(const char *symbol, int error, pid_t pid);
void gpu_heal(const char *symbol);

void check_gpu_pattern(struct place place, const struct tensorfs_tensor *tensor, size_t size,
		       unsigned seed);

#endif
