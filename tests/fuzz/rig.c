#include "tests/fuzz/rig.h"

#include <ftw.h>
#include <stdio.h>

#include "common/alloc.h"
#include "common/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/samples.h"

#define SETTLING_TURNS 4

struct tfs_dial *__wrap_tfs_dial(struct tfs_listener *listener, const struct tfs_dialing *call);
void __wrap_tfs_dial_cancel(struct tfs_dial *dial);
void __wrap_tfs_random(void *bytes, size_t size);

static struct tfs_config config;
static struct tfs_loop *loop;
static struct tfs_node *node;

struct tfs_dial *__wrap_tfs_dial(struct tfs_listener *listener, const struct tfs_dialing *call)
{
	return (struct tfs_dial *)listener;
}

void __wrap_tfs_dial_cancel(struct tfs_dial *dial)
{
}

/* The incarnation, and with it every id, is one that seeds can name. */
void __wrap_tfs_random(void *bytes, size_t size)
{
	const uint64_t incarnation = sample_incarnation(SAMPLE_SELF);

	memset(bytes, 0, size);
	memcpy(bytes, &incarnation, tfs_min(size, sizeof(incarnation)));
}

struct tfs_node *rig_create(void)
{
	const char *parent = getenv("TMPDIR");
	struct tfs_why why;

	config = (struct tfs_config){
		.cluster.name = "n0",
		.cluster.task = "worker:0",
		.cluster.cluster_id = "fuzz",
		.store.memory = { .host_size = 256 * TFS_KIB, .gpus = "none", .idle_ms = 60000 },
		.transport = TENSORFS_VIA_TCP,
		.store.copies = 1,
		.store.timeout_ms = 60000,
		.cluster.peer_timeout_ms = 60000,
	};
	snprintf(config.state_folder, sizeof(config.state_folder), "%s/tensorfs-fuzz-XXXXXX",
		 parent ? parent : "/tmp");
	require(mkdtemp(config.state_folder) && !tfs_loop_create(&loop));
	snprintf(config.server.path, sizeof(config.server.path), "%s/socket", config.state_folder);
	node = tfs_alloc(sizeof(*node));
	require(!tfs_node_init(node, loop, &config, &why));
	return node;
}

void rig_lead(void)
{
	struct tfs_why why;

	require(!tfs_node_start(node, &why));
}

static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	require(!err);
	backing->done = NULL;
}

struct tfs_block *rig_block(uint64_t size)
{
	struct tfs_block *block = tfs_pool_alloc(node->store.memory.pools[TENSORFS_HOST], size);
	struct tfs_backing backing;

	require(block);
	if (!tfs_block_back(block, size, &backing, on_backed))
		while (backing.done)
			tfs_loop_turn(loop, TFS_NEVER);
	return block;
}

void rig_settle(void)
{
	for (int turn = 0; turn < SETTLING_TURNS; turn++)
		tfs_loop_turn(loop, 0);
}

/* Without links, there is nobody whose hearing of the farewell would be waited for. */
void rig_stop(void)
{
	const struct tfs_view *view = &node->cluster.membership.view;

	for (size_t i = 0; i < view->count; i++)
		tfs_links_remove(&node->cluster.links, view->members[i].incarnation);
	rig_settle();
	tfs_node_stop(node);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	return remove(path);
}

void rig_destroy(void)
{
	tfs_node_finish(node);
	free(node);
	tfs_loop_destroy(loop);
	require(!nftw(config.state_folder, remove_one, 4, FTW_DEPTH | FTW_PHYS));
}
