/*
 * Typed tensors in host memory. Start the two in either order, on any two nodes of a cluster:
 *
 *     host-example produce /tensorfs 7
 *     host-example consume /tensorfs 7
 *
 * Build it with: cc host.c $(pkg-config --cflags --libs tensorfs)
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <tensorfs/tensorfs.h>

static const uint64_t weights_shape[] = { 4096, 4096 };
static const uint64_t tokens_shape[] = { 2, 3 };
static int64_t tokens[2][3] = { { 464, 3797, 3332 }, { 319, 262, 2603 } };

static float weight_at(size_t index)
{
	return (float)index / 4;
}

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Exiting is enough: the node takes back whatever a process held. */
static void require(int err)
{
	if (!err)
		return;
	fprintf(stderr, "host-example: %s\n", tensorfs_error());
	exit(EXIT_FAILURE);
}

static _Noreturn void reject(const char *key)
{
	fprintf(stderr, "host-example: %s is not what the producer publishes\n", key);
	exit(EXIT_FAILURE);
}

/* A large tensor is made in the node's own memory, so publishing it copies nothing. */
static void publish_weights(struct tensorfs *fs, const char *step)
{
	struct tensorfs_tensor tensor;
	struct tensorfs_desc desc;
	float *weights;

	require(tensorfs_describe(TENSORFS_FLOAT32, 2, weights_shape, &desc));
	require(tensorfs_alloc(fs, &desc, NULL, &tensor));
	weights = tensor.data;
	for (size_t i = 0; i < desc.size / sizeof(*weights); i++)
		weights[i] = weight_at(i);
	require(tensorfs_publish(fs, step, "weights", NULL, &tensor));
}

/* A view is the node's own memory too, mapped read-only until it is released. */
static void view_weights(struct tensorfs *fs, const char *step)
{
	size_t count = weights_shape[0] * weights_shape[1];
	double start = now_s(), seconds;
	struct tensorfs_tensor view;
	const float *weights;

	require(tensorfs_view(fs, step, "weights", NULL, &view));
	seconds = now_s() - start;
	if (view.desc.dtype != TENSORFS_FLOAT32 || view.desc.rank != 2 ||
	    memcmp(view.desc.shape, weights_shape, sizeof(weights_shape)))
		reject("weights");
	weights = view.data;
	for (size_t i = 0; i < count; i++)
		if (weights[i] != weight_at(i))
			reject("weights");
	printf("weights  float32[4096,4096]  via %-6s  every byte right  %.2f GB/s\n",
	       tensorfs_transport_name(view.transport), (double)view.desc.size / seconds / 1e9);
	require(tensorfs_release(fs, NULL, &view));
}

/* What already lies in the program's memory is copied in by put, and out by get. */
static void put_tokens(struct tensorfs *fs, const char *step)
{
	struct tensorfs_tensor source = { .data = tokens, .device = TENSORFS_HOST };

	require(tensorfs_describe(TENSORFS_INT64, 2, tokens_shape, &source.desc));
	require(tensorfs_put(fs, step, "tokens", &source, NULL));
}

static void get_tokens(struct tensorfs *fs, const char *step)
{
	int64_t received[2][3] = { { 0 } };
	struct tensorfs_tensor into = { .data = received, .device = TENSORFS_HOST };

	require(tensorfs_describe(TENSORFS_INT64, 2, tokens_shape, &into.desc));
	require(tensorfs_get(fs, step, "tokens", NULL, &into));
	if (memcmp(received, tokens, sizeof(tokens)))
		reject("tokens");
	printf("tokens   int64[2,3]          via %-6s  every byte right\n",
	       tensorfs_transport_name(into.transport));
}

int main(int argc, char **argv)
{
	struct tensorfs *fs;

	if (argc != 4 || (strcmp(argv[1], "produce") && strcmp(argv[1], "consume"))) {
		fputs("Usage: host-example produce|consume MOUNT STEP\n", stderr);
		return 2;
	}
	require(tensorfs_connect(argv[2], &fs));
	/* Tokens go last and are awaited first, so the weights' time includes no waiting. */
	if (!strcmp(argv[1], "produce")) {
		publish_weights(fs, argv[3]);
		put_tokens(fs, argv[3]);
	} else {
		get_tokens(fs, argv[3]);
		view_weights(fs, argv[3]);
	}
	tensorfs_disconnect(fs);
	return EXIT_SUCCESS;
}
