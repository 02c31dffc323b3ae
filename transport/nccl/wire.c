/* The messages between two NCCL transports. They travel on the control connection. */
#include <errno.h>

#include "transport/nccl/parts.h"

/* All but CLOSE begin with u64 transfer and u8 whether the message comes from its holder. */
enum message {
	ASK = 1,   /* u64 serial that the leader has or 0, u32 tensors, u64 bytes */
	GRANT = 2, /* u64 serial, bytes: the id of a new communicator, or none */
	DONE = 3,
	FAIL = 4, /* status, text */
	CLOSE = 5 /* u8 sender's GPU, u8 addressee's GPU, u64 serial */
};

static struct tfs_buf begin(enum message type, const struct tfs_nccl_key *key)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	tfs_put_u64(&message, key->id);
	tfs_put_u8(&message, (uint8_t)key->is_sending);
	return message;
}

static void post(struct tfs_nccl *nccl, uint64_t peer, struct tfs_buf *message)
{
	tfs_transport_send(&nccl->transport, peer, tfs_buf_bytes(message));
	tfs_buf_finish(message);
}

void tfs_nccl_send_ask(const struct tfs_nccl_move *move, uint64_t serial)
{
	struct tfs_buf message = begin(ASK, &move->key);

	tfs_put_u64(&message, serial);
	tfs_put_u32(&message, (uint32_t)move->transfer->count);
	tfs_put_u64(&message, move->transfer->size);
	post(move->device->nccl, move->key.peer, &message);
}

void tfs_nccl_send_grant(const struct tfs_nccl_move *move, uint64_t serial, const ncclUniqueId *id)
{
	struct tfs_buf message = begin(GRANT, &move->key);

	tfs_put_u64(&message, serial);
	tfs_put_bytes(&message, (struct tfs_bytes){ id, id ? sizeof(*id) : 0 });
	post(move->device->nccl, move->key.peer, &message);
}

void tfs_nccl_send_done(const struct tfs_nccl_move *move)
{
	struct tfs_buf message = begin(DONE, &move->key);

	post(move->device->nccl, move->key.peer, &message);
}

void tfs_nccl_send_fail(struct tfs_nccl *nccl, const struct tfs_nccl_key *key, int err,
			const char *why)
{
	struct tfs_buf message = begin(FAIL, key);

	tfs_put_status(&message, err);
	tfs_put_text(&message, why);
	post(nccl, key->peer, &message);
}

void tfs_nccl_send_close(const struct tfs_nccl_communicator *communicator)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, CLOSE);
	tfs_put_u8(&message, communicator->device->identity.gpu);
	tfs_put_u8(&message, communicator->remote.gpu);
	tfs_put_u64(&message, communicator->serial);
	post(communicator->device->nccl, communicator->remote.peer, &message);
}

static struct tfs_nccl_key get_key(uint64_t peer, struct tfs_reader *body)
{
	uint64_t id = tfs_get_u64(body);
	uint8_t is_from_holder = tfs_get_u8(body);

	tfs_reader_require(body, is_from_holder <= 1);
	return (struct tfs_nccl_key){ peer, id, !is_from_holder };
}

/* A message may have crossed this end's FAIL, so one about a move that is gone is no error. */
static struct tfs_nccl_move *find_live(struct tfs_nccl *nccl, struct tfs_nccl_key key)
{
	struct tfs_nccl_move *move = tfs_table_find(&nccl->moves, &key, sizeof(key));

	return move && !move->err && move->stage != TFS_NCCL_OVER ? move : NULL;
}

static int reject(struct tfs_nccl_move *move)
{
	if (move)
		tfs_nccl_move_fail(move, -EPROTO, "a message about the transfer was malformed");
	return -EPROTO;
}

static int on_ask(struct tfs_nccl *nccl, uint64_t peer, struct tfs_reader *body)
{
	struct tfs_nccl_key key = get_key(peer, body);
	struct tfs_nccl_move *move = find_live(nccl, key);
	uint64_t serial = tfs_get_u64(body);
	uint32_t count = tfs_get_u32(body);
	uint64_t size = tfs_get_u64(body);

	if (body->failed)
		return reject(move);
	if (!move) {
		tfs_nccl_send_fail(nccl, &key, -EHOSTDOWN, "the other node gave the transfer up");
		return 0;
	}
	if (move->stage != TFS_NCCL_EXPECTING || count != move->transfer->count ||
	    size != move->transfer->size)
		return reject(move);
	move->leader_serial = serial;
	tfs_nccl_turn_await(move);
	return 0;
}

static int on_grant(struct tfs_nccl *nccl, uint64_t peer, struct tfs_reader *body)
{
	struct tfs_nccl_move *move = find_live(nccl, get_key(peer, body));
	uint64_t serial = tfs_get_u64(body);
	struct tfs_bytes id = tfs_get_bytes(body);

	if (body->failed || !serial || (id.size && id.size != sizeof(ncclUniqueId)) ||
	    (move && move->stage != TFS_NCCL_ASKING))
		return reject(move);
	if (move)
		tfs_nccl_turn_granted(move, serial, id.size ? id.data : NULL);
	return 0;
}

static int on_done(struct tfs_nccl *nccl, uint64_t peer, struct tfs_reader *body)
{
	struct tfs_nccl_move *move = find_live(nccl, get_key(peer, body));

	if (body->failed || (move && move->stage < TFS_NCCL_RUNNING))
		return reject(move);
	if (!move)
		return 0;
	move->is_peer_done = true;
	if (move->stage == TFS_NCCL_CONFIRMING)
		tfs_nccl_move_end(move);
	return 0;
}

static int on_fail(struct tfs_nccl *nccl, uint64_t peer, struct tfs_reader *body)
{
	struct tfs_nccl_move *move = find_live(nccl, get_key(peer, body));
	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);

	if (body->failed || !status)
		return reject(move);
	if (move)
		tfs_nccl_move_stop(move, status, why);
	return 0;
}

static int on_close(struct tfs_nccl *nccl, uint64_t peer, struct tfs_reader *body)
{
	struct tfs_nccl_remote remote = { peer, tfs_get_u8(body) };
	uint8_t gpu = tfs_get_u8(body);
	uint64_t serial = tfs_get_u64(body);

	if (body->failed || gpu >= nccl->device_count)
		return -EPROTO;

	struct tfs_nccl_device *device = &nccl->devices[gpu];
	struct tfs_nccl_communicator *communicator = tfs_nccl_cache_find(device, remote);

	if (!communicator || communicator->serial != serial)
		return 0;
	if (device->turn && !device->turn->err && device->turn->communicator == communicator)
		tfs_nccl_move_fail(device->turn, -EHOSTDOWN,
				   "the communicator was closed under it");
	else
		tfs_nccl_cache_drop(communicator);
	return 0;
}

int tfs_nccl_receive(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message)
{
	static int (*const handlers[])(struct tfs_nccl *, uint64_t, struct tfs_reader *) = {
		[ASK] = on_ask,	  [GRANT] = on_grant, [DONE] = on_done,
		[FAIL] = on_fail, [CLOSE] = on_close,
	};
	struct tfs_reader body = tfs_reader_of(message);
	uint8_t type = tfs_get_u8(&body);

	if (!type || type >= TFS_COUNT(handlers))
		return -EPROTO;
	return handlers[type](tfs_nccl_of(transport), peer, &body);
}
