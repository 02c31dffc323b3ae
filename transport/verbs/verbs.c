#include "transport/verbs/verbs.h"

#include "common/alloc.h"
#include "common/text.h"
#include "transport/verbs/fetch.h"

/* Enough that a few slow route look-ups do not hold up the copies of staged transfers. */
#define WORKERS_MAX 32

struct tfs_buf tfs_verbs_message(enum tfs_verbs_message type, uint64_t id)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	tfs_put_u64(&message, id);
	return message;
}

void tfs_verbs_send(struct tfs_verbs *verbs, uint64_t peer, struct tfs_buf *message)
{
	tfs_transport_send(&verbs->transport, peer, tfs_buf_bytes(message));
	tfs_buf_finish(message);
}

static bool is_direct(struct tfs_transport *transport, const struct tfs_transfer *transfer)
{
	return tfs_registrar_reach(tfs_verbs_of(transport)->registrars[transfer->pool->space],
				   transfer, NULL);
}

static int propose(struct tfs_transport *transport, const struct tfs_transfer *transfer,
		   struct tfs_buf *proposal, struct tfs_why *why)
{
	struct tfs_access access;
	int err = tfs_registrar_plan(tfs_verbs_of(transport)->registrars[transfer->pool->space],
				     transfer, &access, why);

	if (!err)
		tfs_put_ports(proposal, &access.ports);
	return err;
}

static int receive(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message)
{
	static tfs_verbs_handler *const handlers[] = {
		[TFS_VMSG_CONNECT] = tfs_verbs_on_connect, [TFS_VMSG_ACCEPT] = tfs_verbs_on_accept,
		[TFS_VMSG_STAGE] = tfs_verbs_on_stage,	   [TFS_VMSG_STAGED] = tfs_verbs_on_staged,
		[TFS_VMSG_UNSTAGE] = tfs_verbs_on_unstage,
	};
	struct tfs_reader reader = tfs_reader_of(message);
	uint8_t type = tfs_get_u8(&reader);
	uint64_t id = tfs_get_u64(&reader);

	if (reader.failed || !type || type >= TFS_COUNT(handlers))
		return -EPROTO;
	return handlers[type](tfs_verbs_of(transport), peer, id, &reader);
}

static void disconnect(struct tfs_transport *transport, uint64_t peer)
{
	tfs_paths_forget(tfs_verbs_of(transport), peer);
	tfs_responders_cut(tfs_verbs_of(transport), peer);
}

static void on_nic_lost(struct tfs_nics *nics, unsigned index)
{
	struct tfs_verbs *verbs = tfs_container_of(nics, struct tfs_verbs, nics);

	tfs_table_for_each (path, &verbs->paths, struct tfs_path)
		if (path->key.local == index)
			tfs_path_close(path);
}

static void destroy(struct tfs_transport *transport)
{
	struct tfs_verbs *verbs = tfs_verbs_of(transport);

	tfs_nics_unwatch(&verbs->nics);
	disconnect(transport, 0);
	tfs_shelf_finish(&verbs->sources);
	tfs_shelf_finish(&verbs->targets);
	tfs_workers_destroy(verbs->nics.workers);
	tfs_task_cancel(&verbs->pump);
	for (size_t space = 0; space < TFS_SPACES_MAX; space++)
		tfs_registrar_destroy(verbs->registrars[space]);
	tfs_nics_close(&verbs->nics);
	free(verbs);
}

static void report_ports(const struct tfs_nics *nics, const char *user, uint32_t set)
{
	struct tfs_buf names = { 0 };

	tfs_for_each_nic (i, set)
		tfs_buf_printf(&names, "%s%s (GID %u)", names.size ? ", " : "", nics->at[i].name,
			       nics->at[i].address.gid_index);
	tfs_event(nics->exchange->events, "rdma", "%s uses %.*s", user, (int)names.size,
		  (const char *)names.data);
	tfs_buf_finish(&names);
}

static void add_registrar(struct tfs_verbs *verbs, struct tfs_pool *pool,
			  const struct tfs_gpu_info *gpu)
{
	struct tfs_registrar *registrar = tfs_registrar_create(&verbs->nics, pool, gpu);

	verbs->registrars[pool->space] = registrar;
	if (verbs->nics.up)
		report_ports(&verbs->nics, tfs_space_text(pool->space).text,
			     tfs_registrar_choice(registrar));
}

static void start(struct tfs_verbs *verbs, struct tfs_memory *memory)
{
	struct tfs_pool *host = memory->pools[TENSORFS_HOST];

	verbs->nics.workers = tfs_workers_create(verbs->transport.exchange->loop, WORKERS_MAX);
	tfs_list_init(&verbs->avoided);
	tfs_list_init(&verbs->fetches);
	tfs_list_init(&verbs->offers);
	tfs_list_init(&verbs->responders);
	tfs_shelf_init(&verbs->sources, &verbs->nics, TFS_SOURCE, memory->gpu_idle_ms);
	tfs_shelf_init(&verbs->targets, &verbs->nics, TFS_TARGET, memory->gpu_idle_ms);
	add_registrar(verbs, host, NULL);
	for (uint32_t i = 0; i < memory->gpu_count; i++)
		add_registrar(verbs, memory->pools[TENSORFS_GPU(i)], &memory->gpus[i]);
	tfs_nics_watch(&verbs->nics);
}

int tfs_verbs_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		     const struct tfs_verbs_config *config, struct tfs_transport **out,
		     struct tfs_why *why)
{
	static const struct tfs_transport_ops ops = {
		.via = TENSORFS_VIA_RDMA,
		.propose = propose,
		.is_direct = is_direct,
		.offer = tfs_verbs_offer,
		.withdraw = tfs_verbs_withdraw,
		.fetch = tfs_verbs_fetch,
		.cancel = tfs_verbs_cancel,
		.receive = receive,
		.disconnect = disconnect,
		.destroy = destroy,
	};
	struct tfs_verbs *verbs = tfs_alloc(sizeof(*verbs));

	verbs->transport = (struct tfs_transport){ &ops, exchange };
	verbs->nics.exchange = exchange;
	verbs->nics.config = config;
	verbs->nics.lost = on_nic_lost;

	int err = tfs_nics_open(&verbs->nics, why);

	if (err) {
		tfs_nics_close(&verbs->nics);
		free(verbs);
		return err;
	}
	start(verbs, memory);
	*out = &verbs->transport;
	return 0;
}
