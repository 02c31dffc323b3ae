#include "tests/transport/nccl_rig.h"

#include <dlfcn.h>

static int load_nccl(void *unused)
{
	return !dlopen("libnccl.so.2", RTLD_LAZY);
}

static struct rig *start(size_t count, const char *flags, bool on_one_host, bool are_apart)
{
	static struct rig rigs[RIGS_MAX];

	gpu_require(1);
	if (child_wait(child_fork(load_nccl, NULL)))
		skip_because("this host has no libnccl.so.2");

	/* NCCL would choose an outside interface even between two processes of one host. */
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("NCCL_IB_DISABLE", "1", 1);
	assert_true(count <= RIGS_MAX);
	for (size_t i = 0; i < count; i++) {
		const char *all_flags = format(ONE_GPU " --task worker:%zu %s", i, flags);

		rigs[i].host = format("tensorfs-test-%zu", on_one_host ? 0 : i);
		setenv("NCCL_HOSTID", rigs[i].host, 1);
		if (are_apart)
			setenv("CUDA_VISIBLE_DEVICES", format("%zu", i), 1);
		rigs[i].node = i ? node_join(rigs[0].node, all_flags) : node_lead(all_flags);
		rigs[i].fs = client_connect(rigs[i].node);
	}
	if (are_apart)
		unsetenv("CUDA_VISIBLE_DEVICES");
	for (size_t i = 0; i < count; i++)
		rigs[i].device = TENSORFS_GPU(are_apart ? i : 0);
	return rigs;
}

struct rig *rigs_start_apart(size_t count, const char *flags)
{
	gpu_require_double("have a GPU for each node");
	setenv("CUDA_DOUBLE_DEVICES", format("%zu", count), 1);
	return start(count, format("%s %s", without_rdma(), flags), false, true);
}

struct rig *rigs_start(size_t count, const char *flags)
{
	return start(count, flags, false, false);
}

struct rig *rigs_start_on_one_host(size_t count, const char *flags)
{
	return start(count, flags, true, false);
}

void rig_restart(struct rig *rig)
{
	client_disconnect(rig->fs);
	setenv("NCCL_HOSTID", rig->host, 1);
	node_start(rig->node);
	rig->fs = client_connect(rig->node);
}

void rigs_clear(const struct rig *rigs, size_t count)
{
	assert_ok(tensorfs_remove(rigs->fs, "1"));
	for (size_t i = 0; i < count; i++)
		assert_settles(rigs[i].node, 0);
}

const char *without_rdma(void)
{
	if (exists("/sys/class/infiniband") && entry_count("/sys/class/infiniband"))
		skip_because("this host has RDMA devices, which auto may prefer");
	return "--transport auto";
}

void rig_put(const struct rig *rig, const char *key, size_t size, unsigned seed)
{
	gpu_put_pattern(rig->fs, key, rig->device, size, seed);
}

struct pending *rig_ask(const struct rig *rig, const char *key)
{
	return pending_start(rig->fs, TENSORFS_OP_VIEW, "1", key, OPTIONS(.device = rig->device));
}

void assert_carried(struct pending *pending, size_t size, unsigned seed, const char *transport)
{
	struct tensorfs_tensor *tensor = &pending->item.tensor;

	assert_ok(pending_finish(pending));
	assert_string_equal(tensorfs_transport_name(tensor->transport), transport);
	assert_gpu_pattern(tensor, size, seed);
	release(pending->fs, tensor);
}

void assert_moves(const struct rig *from, const struct rig *to, const char *transport)
{
	static unsigned seed;
	const char *key = format("moved%u", ++seed);

	rig_put(from, key, MIB, seed);
	assert_carried(rig_ask(to, key), MIB, seed, transport);
}

/* It is the sender that is held, so that the receiver is there to notice if it goes. */
struct pending *start_held(const struct rig *from, const struct rig *to)
{
	unlink(outside("nccl.held.transfer"));
	write_text(outside("nccl.hold.transfer"), format("%d", from->node->daemon->pid));
	rig_put(from, "held", HELD_SIZE, 1);
	struct pending *pending = rig_ask(to, "held");

	assert_eventually(exists(outside("nccl.held.transfer")));
	return pending;
}

void let_go(const char *point)
{
	must(unlink(outside(format("nccl.hold.%s", point))));
}

void await_live_communicators(const struct rig *rig, int count)
{
	const char *path = outside(format("nccl.live.%d", rig->node->daemon->pid));

	assert_becomes(read_text(path), format("%d", count));
}
