/* The contract's nodes, and tensors in either kind of memory. */
#include "tests/transport/contract.h"

#include "tests/harness/gpu.h"

struct contract contract;

static const char *setting(const char *name, const char *otherwise)
{
	const char *value = getenv(name);

	return value && *value ? value : otherwise;
}

bool transport_is(const char *name)
{
	return same_text(contract.transport, name);
}

bool transport_is_for_gpus(void)
{
	return transport_is("nccl") || transport_is("p2p");
}

bool is_worth_a_fault(const struct route *route)
{
	return route->from_gpu == route->to_gpu && (!contract.is_slow || route == contract.routes);
}

static void choose_routes(void)
{
	static const struct route all[] = {
		{ false, false }, { false, true }, { true, false }, { true, true }
	};

	for (const struct route *route = all; route < all + COUNT_OF(all); route++) {
		if ((route->from_gpu || route->to_gpu) && !contract.has_gpus)
			continue;
		if ((route->from_gpu && route->to_gpu) || !transport_is_for_gpus())
			contract.routes[contract.route_count++] = *route;
	}
}

void contract_choose(char **argv)
{
	const char *gpu = setting("TENSORFS_TEST_GPU", "double");

#if TFS_HAVE_CUDA
	gpu_choose_driver(argv);
#endif
	contract.transport = setting("TENSORFS_TEST_TRANSPORT", "tcp");
	contract.rdma_devices = setting("TENSORFS_TEST_RDMA", NULL);
	contract.is_slow = same_text(setting("TENSORFS_TEST_SLOW", "0"), "1");
	contract.is_real = same_text(gpu, "real");
	contract.has_gpus = TFS_HAVE_CUDA && !same_text(gpu, "none");
	contract.bulk_size = (contract.is_slow ? 4 : contract.is_real ? 256 : 24) * MIB + 5;
	choose_routes();
	if (contract.is_slow || contract.is_real)
		setenv("TENSORFS_TEST_PATIENCE", "40", 0);
	/* NCCL would choose an outside interface even between two processes of one host. */
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("NCCL_IB_DISABLE", "1", 1);
}

/* As many as the harness can use. */
static unsigned usable_gpus(void)
{
	static int count;

#if TFS_HAVE_CUDA
	if (contract.has_gpus && !count && !(count = gpu_count()))
		skip_because("the driver shows no GPU");
#endif
	return count > 1 ? 2 : 1;
}

static const char *usual_pool(void)
{
	return contract.is_slow ? "64M" : contract.is_real ? "2G" : "256M";
}

static const char *end_flags(const struct end *end, const char *transport, const char *peer_timeout,
			     const char *pool)
{
	const char *flags =
		format("--transport %s --peer-timeout %s --host-memory %s %s", transport,
		       peer_timeout, pool, setting("TENSORFS_TEST_FLAGS", ""));

	if (contract.has_gpus)
		flags = format("%s --gpus %u --gpu-memory %s", flags, end->gpu - GPU0, pool);
	if (transport_is("rdma") && !same_text(transport, "tcp"))
		flags = format("%s --rdma-devices %s", flags, contract.rdma_devices);
	return flags;
}

/* NCCL refuses two ranks on one GPU unless it takes them for two hosts. */
static void claim_host(const struct end *end)
{
	if (end->host_id)
		setenv("NCCL_HOSTID", end->host_id, 1);
	else
		unsetenv("NCCL_HOSTID");
}

static void start(struct end *end, const struct end *lead, const char *transport,
		  const char *peer_timeout, const char *pool)
{
	static unsigned started;
	const unsigned index = started++, gpus = usable_gpus();

	end->gpu = TENSORFS_GPU(index % gpus);
	end->host_id = index >= gpus ? format("tensorfs-test-%u", index) : NULL;
	const char *flags = end_flags(end, transport, peer_timeout, pool);

	claim_host(end);
	end->node = lead ? node_join(lead->node, flags) : node_lead(flags);
	end->fs = client_connect(end->node);
}

void end_start(struct end *end, const struct end *lead, const char *transport)
{
	start(end, lead, transport, contract.is_slow ? "30" : "10", usual_pool());
}

void end_restart(struct end *end)
{
	client_disconnect(end->fs);
	claim_host(end);
	node_start(end->node);
	end->fs = client_connect(end->node);
}

struct end *ends_start(size_t count)
{
	static struct end ends[3];

	assert_true(count <= COUNT_OF(ends));
	for (size_t i = 0; i < count; i++)
		if (!ends[i].node)
			end_start(&ends[i], i ? ends : NULL, contract.transport);
	return ends;
}

struct end *ends_start_suspicious(void)
{
	static struct end ends[2];

	for (size_t i = 0; i < COUNT_OF(ends); i++)
		if (!ends[i].node)
			start(&ends[i], i ? ends : NULL, contract.transport,
			      contract.is_slow || contract.is_real ? "5" : "1.5", usual_pool());
	return ends;
}

struct end *ends_start_small(void)
{
	static struct end ends[2];

	for (size_t i = 0; i < COUNT_OF(ends); i++)
		if (!ends[i].node)
			start(&ends[i], i ? ends : NULL, contract.transport, "30", "8M");
	return ends;
}

void ends_clear(const struct end *ends, size_t count)
{
	assert_ok(tensorfs_remove(ends->fs, "1"));
	for (size_t i = 0; i < count; i++)
		assert_settles(ends[i].node, 0);
}

uint32_t end_space(const struct end *end, bool on_gpu)
{
	return on_gpu ? end->gpu : TENSORFS_HOST;
}

struct tensorfs_tensor own_bytes(uint32_t space, size_t size)
{
#if TFS_HAVE_CUDA
	if (space != TENSORFS_HOST)
		return gpu_bytes(space, size);
#endif
	return host_bytes(scratch(size), size);
}

void tensor_fill(const struct tensorfs_tensor *tensor, unsigned seed)
{
	if (tensor->device == TENSORFS_HOST)
		pattern_fill(tensor->data, tensor->desc.size, seed, 0);
#if TFS_HAVE_CUDA
	else
		gpu_fill(tensor, seed);
#endif
}

const void *tensor_bytes(const struct tensorfs_tensor *tensor)
{
#if TFS_HAVE_CUDA
	if (tensor->device != TENSORFS_HOST)
		return gpu_read(tensor);
#endif
	return tensor->data;
}

void assert_tensor(const struct tensorfs_tensor *tensor, size_t size, unsigned seed)
{
	assert_int_equal(tensor->desc.size, size);
	assert_pattern(tensor_bytes(tensor), size, seed);
}

struct tensorfs_request *end_share(const struct end *end, const struct tensorfs_tensor *own)
{
	struct tensorfs_item *item = scratch(sizeof(*item));
	struct tensorfs_request *share;

	*item = (struct tensorfs_item){ .key = "w", .tensor = *own };
	assert_ok(tensorfs_share(end->fs, "1", item, 1, NULL, &share));
	return share;
}

struct pending *end_start_get(const struct end *end, bool on_gpu, size_t size,
			      const struct tensorfs_options *options)
{
	struct pending *get = scratch(sizeof(*get));

	get->fs = end->fs;
	get->item.key = "w";
	get->item.tensor = own_bytes(end_space(end, on_gpu), size);
	assert_ok(tensorfs_start(end->fs, TENSORFS_OP_GET, "1", &get->item, 1, options,
				 &get->request));
	return get;
}

void end_put(const struct end *end, bool on_gpu, const char *key, size_t size, unsigned seed)
{
	struct tensorfs_tensor tensor = alloc_bytes(end->fs, size, end_space(end, on_gpu));

	assert_int_equal(tensor.device, end_space(end, on_gpu));
	tensor_fill(&tensor, seed);
	assert_ok(tensorfs_publish(end->fs, "1", key, NULL, &tensor));
}

struct pending *end_ask(const struct end *end, bool on_gpu, const char *key)
{
	return pending_start(end->fs, TENSORFS_OP_VIEW, "1", key,
			     OPTIONS(.device = end_space(end, on_gpu)));
}

size_t mixed_size(size_t index)
{
	static const size_t sizes[] = { 1, 40 * KIB + 1, 0, INLINE_MAX, 256, 300 * KIB + 9, 4097 };

	return sizes[index % COUNT_OF(sizes)];
}

const char *assert_arrives(struct pending *pending, size_t size, unsigned seed)
{
	struct tensorfs_tensor *tensor = &pending->item.tensor;

	assert_ok(pending_finish(pending));
	const char *carrier = tensorfs_transport_name(tensor->transport);

	assert_tensor(tensor, size, seed);
	if (tensor->handle)
		release(pending->fs, tensor);
	return carrier;
}

const char *move_one(const struct end *from, const struct end *to, const struct route *route,
		     size_t size, unsigned seed)
{
	print_message("%zu bytes from the %s of %s to the %s of %s\n", size,
		      route->from_gpu ? "GPU" : "host", from->node->name,
		      route->to_gpu ? "GPU" : "host", to->node->name);
	end_put(from, route->from_gpu, "w", size, seed);
	struct pending *pending = end_ask(to, route->to_gpu, "w");
	const char *carrier = assert_arrives(pending, size, seed);

	assert_int_equal(pending->item.tensor.device, end_space(to, route->to_gpu));
	return carrier;
}
