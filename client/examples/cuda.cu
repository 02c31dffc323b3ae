/*
 * A tensor that only kernels touch. Start the two in either order, on any two nodes with a GPU:
 *
 *     cuda-example produce /tensorfs 7
 *     cuda-example consume /tensorfs 7
 *
 * The path is a node's mount or its socket.
 *
 * Build it with: nvcc cuda.cu $(pkg-config --cflags --libs tensorfs)
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tensorfs/ioctl.h>
#include <tensorfs/tensorfs.h>

static const uint64_t COUNT = 1 << 24;
static const unsigned int THREADS = 256;

static __global__ void fill(float *values)
{
	unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;

	values[i] = (float)i / 4;
}

static __global__ void count_wrong(const float *values, unsigned int *wrong)
{
	unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (values[i] != (float)i / 4)
		atomicAdd(wrong, 1);
}

/* Exiting is enough: the node takes back whatever a process held. */
[[noreturn]] static void fail(const char *why)
{
	fprintf(stderr, "cuda-example: %s\n", why);
	exit(EXIT_FAILURE);
}

static void require(int err)
{
	if (err)
		fail(tensorfs_error());
}

static void require_cuda(cudaError_t result)
{
	if (result != cudaSuccess)
		fail(cudaGetErrorString(result));
}

static void produce(struct tensorfs *fs, const char *step)
{
	struct tensorfs_options options = {};
	struct tensorfs_tensor tensor;
	struct tensorfs_desc desc;

	options.device = TENSORFS_GPU(0);
	require(tensorfs_describe(TENSORFS_FLOAT32, 1, &COUNT, &desc));
	require(tensorfs_alloc(fs, &desc, &options, &tensor));
	fill<<<COUNT / THREADS, THREADS>>>((float *)tensor.data);
	require_cuda(cudaGetLastError());
	/* This waits for options.stream, here the default one, so no reader sees it half filled. */
	require(tensorfs_publish(fs, step, "activations", &options, &tensor));
}

static void check_on_gpu(const float *values)
{
	unsigned int *counter, wrong;
	cudaPointerAttributes where;

	require_cuda(cudaPointerGetAttributes(&where, values));
	require_cuda(cudaSetDevice(where.device));
	require_cuda(cudaMalloc(&counter, sizeof(*counter)));
	require_cuda(cudaMemset(counter, 0, sizeof(*counter)));
	count_wrong<<<COUNT / THREADS, THREADS>>>(values, counter);
	require_cuda(cudaGetLastError());
	require_cuda(cudaMemcpy(&wrong, counter, sizeof(wrong), cudaMemcpyDeviceToHost));
	require_cuda(cudaFree(counter));
	if (wrong)
		fail("the tensor is not what the producer publishes");
}

static void check(const struct tensorfs_tensor *tensor)
{
	if (tensor->device < TENSORFS_GPU(0))
		fail("the tensor landed in host memory: does this node have a GPU?");
	if (tensor->desc.dtype != TENSORFS_FLOAT32 || tensor->desc.size != COUNT * sizeof(float))
		fail("the tensor has another dtype or size than the producer's");
	check_on_gpu((const float *)tensor->data);
	printf("activations  float32[%lu]  via %s  every byte right\n", COUNT,
	       tensorfs_transport_name((enum tensorfs_transport)tensor->transport));
}

static void consume_as_view(struct tensorfs *fs, const char *step)
{
	struct tensorfs_tensor tensor = {};

	/* This waits for the key, and brings it to this node's GPU. */
	require(tensorfs_view(fs, step, "activations", NULL, &tensor));
	check(&tensor);
	require(tensorfs_release(fs, NULL, &tensor));
}

static void consume_as_file(struct tensorfs *fs, const char *mount, const char *step)
{
	struct tensorfs_tensor tensor = {};
	struct tensorfs_call call = {};
	char path[PATH_MAX];
	int fd;

	/* Opening is the rendezvous: it waits for the key, and brings it to this node's GPU. */
	snprintf(path, sizeof(path), "%s/%s/activations", mount, step);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		fail(strerror(errno));

	call.abi_version = TENSORFS_ABI_VERSION;
	call.client = tensorfs_client(fs);
	if (ioctl(fd, TENSORFS_IOC_POINTER, &call) < 0)
		fail(strerror(errno));
	if (call.entry.status)
		fail(call.message);
	tensor.data = (void *)call.entry.pointer;
	tensor.device = call.entry.space;
	tensor.transport = call.entry.transport;
	tensor.desc = call.entry.desc;

	/* The pointer lasts until the file is closed, so the kernel must finish first. */
	check(&tensor);
	close(fd);
}

static bool is_folder(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

int main(int argc, char **argv)
{
	struct tensorfs *fs;

	if (argc != 4 || (strcmp(argv[1], "produce") && strcmp(argv[1], "consume"))) {
		fputs("Usage: cuda-example produce|consume MOUNT|SOCKET STEP\n", stderr);
		return 2;
	}
	require(tensorfs_connect(argv[2], &fs));
	if (!strcmp(argv[1], "produce"))
		produce(fs, argv[3]);
	else if (is_folder(argv[2]))
		consume_as_file(fs, argv[2], argv[3]);
	else
		consume_as_view(fs, argv[3]);
	tensorfs_disconnect(fs);
	return EXIT_SUCCESS;
}
