/*
 * Any bytes as frames and requests to join, from peers that know the secret, to a real node that
 * holds one tensor and is pulling another. The first byte says whether that node is the lead.
 */
#include "fs/store/slice.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/samples.h"
#include "transport/exchange_parts.h"

#define TENSOR_SIZE 16
#define HELD_ID 7
#define MEMBERSHIP_TYPES 6
#define CUT_TYPES 4
#define FIRST_IDS 3 /* of the node; one of them is its key's, or its slice's */

/* The other acts are the channels, with a node and its messages. */
enum act {
	JOIN = 0, /* node, request */
	SUSPECT = TFS_CHANNEL_INQUIRY + 1,
	PUBLISH, /* so that there is something to cut from */
	SLICE,	 /* the node asks for a slice */
};

static struct tfs_node *node;
static struct tfs_block *held;
static unsigned pull_endings;
static struct tfs_slice_request slice;

static struct tfs_found find_held(struct tfs_exchange *exchange, uint64_t id, uint32_t space,
				  struct tfs_why *why)
{
	return id == HELD_ID ? (struct tfs_found){ held, held->size, false }
			     : (struct tfs_found){ 0 };
}

static void on_pulled(struct tfs_pull *pull, int err, const char *why, enum tensorfs_transport via)
{
	pull_endings++;
}

static int join(uint64_t incarnation, struct tfs_bytes request)
{
	struct tfs_acceptor *acceptor = node->cluster.listener.acceptors[TFS_FOR_JOIN];
	struct tfs_caller caller = { .incarnation = incarnation, .request = request };
	struct tfs_buf answer = { 0 };
	struct tfs_why why = { "" };

	require(!tfs_endpoint_parse("127.0.0.1:1", &caller.endpoint));

	int err = acceptor->admit(acceptor, &caller, &answer, &why);

	require(!err || *why.text);
	tfs_buf_finish(&answer);
	return err;
}

static void put_join_request(unsigned joiner, const struct tfs_view *known, struct tfs_buf *out)
{
	struct tfs_view view = sample_view(1);

	view.members[joiner].is_lead = false;
	tfs_member_encode(&view.members[joiner], out);
	tfs_view_encode(known, out);
	tfs_view_finish(&view);
}

static void become_lead(void)
{
	struct tfs_buf request = { 0 };

	rig_lead();
	put_join_request(SAMPLE_PEER, &(struct tfs_view){ 0 }, &request);
	require(!join(sample_incarnation(SAMPLE_PEER), tfs_buf_bytes(&request)));
	tfs_buf_finish(&request);
}

static void become_member(void)
{
	struct tfs_view view = sample_view(2);

	require(tfs_membership_install(&node->cluster.membership, &view));
}

static void on_published(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	free(request);
}

static void publish(void)
{
	struct tfs_request *request = tfs_alloc(sizeof(*request));
	struct tfs_meta meta = sample_meta(TENSOR_SIZE);

	*request = (struct tfs_request){ .verb = TFS_PUBLISH,
					 .step = SAMPLE_STEP,
					 .key = sample_key(0),
					 .block = held,
					 .meta = &meta,
					 .done = on_published };
	tfs_core_submit(node->store.core, request);
}

static void on_slice(struct tfs_slice_request *ended, int err, const char *why)
{
	require(ended == &slice && err <= 0);
	tfs_slice_close(ended);
}

static void ask_for_slice(uint64_t peer)
{
	tfs_slice_close(&slice);
	tfs_slice_open(&slice, &node->store, &(struct tfs_fetch){ .id = 1, .size = 1 }, peer,
		       TFS_SLICE_FROM_ANY, on_slice);
}

static void play(uint8_t kind, struct tfs_reader *arguments)
{
	uint64_t peer = sample_incarnation(tfs_get_u8(arguments) == SAMPLE_LEAD ? SAMPLE_LEAD
										: SAMPLE_PEER);

	if (kind == JOIN && node->cluster.listener.acceptors[TFS_FOR_JOIN])
		join(peer, take_rest(arguments));
	else if (kind == PUBLISH)
		publish();
	else if (kind == SLICE)
		ask_for_slice(peer);
	else if (kind == SUSPECT)
		node->cluster.links.ops->reachable(&node->cluster.links, peer,
						   tfs_get_u8(arguments));
	else
		node->cluster.links.ops->receive(&node->cluster.links, peer, kind,
						 take_rest(arguments));
	rig_settle();
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_reader reader = tfs_reader_of(input);
	struct tfs_pull pull = { .peer = sample_incarnation(SAMPLE_PEER),
				 .id = 1,
				 .done = on_pulled };

	node = rig_create();
	if (tfs_get_u8(&reader) & 1)
		become_lead();
	else
		become_member();
	held = rig_block(TENSOR_SIZE);
	pull.block = rig_block(TENSOR_SIZE);
	pull_endings = 0;
	node->store.exchange.find = find_held;
	tfs_exchange_pull(&node->store.exchange, &pull);
	rig_settle();
	script_play(take_rest(&reader), play);
	tfs_slice_close(&slice);
	if (!pull_endings)
		tfs_exchange_cancel(&pull);
	for (unsigned peer = SAMPLE_LEAD; peer <= SAMPLE_PEER; peer++)
		tfs_exchange_disconnect(&node->store.exchange, sample_incarnation(peer));
	rig_stop();
	while (!pull_endings)
		rig_settle();
	require(pull_endings == 1);
	tfs_block_unref(pull.block);
	tfs_block_unref(held);
	rig_destroy();
}

static void begin(struct tfs_buf *script, uint8_t act, uint8_t sender)
{
	script_begin_act(script, act);
	tfs_put_u8(script, sender);
}

static void save_for_both_roles(struct tfs_buf *script)
{
	for (uint8_t is_lead = 0; is_lead <= 1; is_lead++) {
		struct tfs_buf seed = { 0 };

		tfs_put_u8(&seed, is_lead);
		tfs_buf_append(&seed, script->data, script->size);
		seed_save(&seed);
	}
	tfs_buf_finish(script);
}

static void put_exchange(struct tfs_buf *script, enum tfs_exchange_message type,
			 struct tfs_buf *body)
{
	begin(script, TFS_CHANNEL_EXCHANGE, SAMPLE_PEER);
	tfs_put_u8(script, (uint8_t)type);
	tfs_put_u64(script, 1);
	tfs_put_bytes(script, tfs_buf_bytes(body));
	tfs_buf_finish(body);
}

static void seed_pull(enum tfs_exchange_message type, uint8_t space)
{
	struct tfs_buf script = { 0 }, body = { 0 };

	tfs_put_u8(&body, space);
	tfs_put_u32(&body, 1);
	tfs_put_u64(&body, HELD_ID);
	tfs_put_u64(&body, 0);
	tfs_put_u64(&body, TENSOR_SIZE);
	tfs_put_u8(&body, TENSORFS_VIA_TCP);
	tfs_put_u32(&body, 0);
	put_exchange(&script, type, &body);
	tfs_put_u8(&body, 1);
	put_exchange(&script, TFS_XMSG_RELEASE, &body);
	save_for_both_roles(&script);
}

static void seed_offer(enum tfs_offer_item item)
{
	static const char bytes[TENSOR_SIZE];
	struct tfs_buf script = { 0 }, body = { 0 };

	tfs_put_u8(&body, (uint8_t)item);
	if (item == TFS_ITEM_INLINE)
		tfs_put_bytes(&body, (struct tfs_bytes){ bytes, sizeof(bytes) });
	tfs_put_status(&body, 0);
	tfs_put_text(&body, "");
	tfs_put_u8(&body, TENSORFS_VIA_TCP);
	tfs_put_u32(&body, 0);
	put_exchange(&script, TFS_XMSG_OFFER, &body);
	tfs_put_u8(&body, 1);
	put_exchange(&script, TFS_XMSG_RELEASED, &body);
	save_for_both_roles(&script);
}

/* A cut of every other byte, backwards; then that it is ready, and that it can go. */
static void seed_cut(uint64_t id)
{
	struct tfs_buf script = { 0 }, bodies[CUT_TYPES] = { 0 };

	tfs_put_u64(&bodies[0], id);
	tfs_put_u8(&bodies[0], TENSORFS_HOST);
	tfs_put_u8(&bodies[0], (uint8_t)(id % TFS_SLICE_MODES));
	tfs_put_u64(&bodies[0], id % 2 ? id : 0);
	tfs_put_u8(&bodies[0], TENSORFS_UINT8);
	tfs_put_u64(&bodies[0], TENSOR_SIZE - 1);
	tfs_put_u64(&bodies[0], 1);
	tfs_put_u8(&bodies[0], 1);
	tfs_put_u64(&bodies[0], TENSOR_SIZE / 2);
	tfs_put_u64(&bodies[0], (uint64_t)-2);
	tfs_put_status(&bodies[1], 0);
	tfs_put_text(&bodies[1], "");
	tfs_put_u64(&bodies[1], 0);
	tfs_put_u64(&bodies[1], 1);
	tfs_put_u64(&bodies[1], 0);
	begin(&script, PUBLISH, SAMPLE_PEER);
	begin(&script, SLICE, SAMPLE_PEER);
	for (uint8_t i = 0; i < CUT_TYPES; i++) {
		begin(&script, TFS_CHANNEL_SLICES, SAMPLE_PEER);
		tfs_put_u8(&script, i + 1);
		tfs_put_u64(&script, id);
		tfs_put_bytes(&script, tfs_buf_bytes(&bodies[i]));
		tfs_buf_finish(&bodies[i]);
	}
	save_for_both_roles(&script);
}

/* Each type with a view, a node or nothing after it: one of those is what it takes. */
static void seed_membership(uint8_t type, const struct tfs_view *view)
{
	struct tfs_buf script = { 0 };

	begin(&script, TFS_CHANNEL_MEMBERSHIP, SAMPLE_LEAD);
	tfs_put_u8(&script, type);
	tfs_view_encode(view, &script);
	begin(&script, SUSPECT, SAMPLE_PEER);
	begin(&script, TFS_CHANNEL_MEMBERSHIP, SAMPLE_PEER);
	tfs_put_u8(&script, type);
	tfs_put_u64(&script, sample_incarnation(SAMPLE_PEER));
	save_for_both_roles(&script);
}

void fuzz_make_seeds(void)
{
	struct tfs_view view = sample_view(9);
	struct tfs_buf script = { 0 };

	seed_pull(TFS_XMSG_PULL, TENSORFS_HOST);
	seed_pull(TFS_XMSG_PULL, TENSORFS_GPU(0));
	seed_pull(TFS_XMSG_VERIFIED_PULL, TENSORFS_GPU(0));
	for (enum tfs_offer_item item = TFS_ITEM_PINNED; item <= TFS_ITEM_NOT_YET; item++)
		seed_offer(item);
	for (uint8_t type = 1; type <= MEMBERSHIP_TYPES; type++)
		seed_membership(type, &view);
	for (uint64_t i = 1; i <= FIRST_IDS; i++)
		seed_cut(sample_incarnation(SAMPLE_SELF) + i);
	begin(&script, JOIN, SAMPLE_LEAD);
	put_join_request(SAMPLE_LEAD, &view, &script);
	save_for_both_roles(&script);
	tfs_view_finish(&view);
}
