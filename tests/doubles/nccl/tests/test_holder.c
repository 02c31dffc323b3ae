/*
 * Which transport a holder offers when the receiver proposes RDMA and then NCCL, and what it makes
 * of bad messages. The exchange and the NCCL transport are real; the links and RDMA are stand-ins.
 */
#include <errno.h>
#include <stdlib.h>

#include "../../cuda/tests/scenario.h"
#include "transport/exchange_parts.h"
#include "transport/nccl/nccl.h"

#define PEER 1
#define TENSOR_SIZE 4096

/* For NVML_DOUBLE_FABRIC: cluster, clique, state and status. */
#define FABRIC "7 1 3 0"

struct end {
	const char *gpu, *host, *fabric;
};

struct node {
	struct tfs_exchange exchange;
	struct tfs_memory memory;
	struct tfs_block block;
	struct tfs_transport rdma, *nccl;
};

static struct node holder, receiver;
static bool rdma_must_stage;

bool tfs_links_reach(const struct tfs_links *links, uint64_t node)
{
	return true;
}

uint64_t tfs_links_inline_room(const struct tfs_links *links, uint64_t node)
{
	return 0;
}

const char *tfs_links_name(const struct tfs_links *links, uint64_t node)
{
	return "peer";
}

void tfs_links_send(struct tfs_links *links, uint64_t node, enum tfs_channel channel,
		    struct tfs_bytes message)
{
}

static void offer_rdma(struct tfs_transport *transport, struct tfs_transfer *transfer,
		       struct tfs_bytes proposal)
{
	tfs_transfer_offered(transfer, 0, "", (struct tfs_bytes){ 0 });
}

static bool is_rdma_direct(struct tfs_transport *transport, const struct tfs_transfer *transfer)
{
	return !rdma_must_stage;
}

static struct tfs_found find(struct tfs_exchange *exchange, uint64_t id, uint32_t space,
			     struct tfs_why *why)
{
	return (struct tfs_found){ &holder.block, holder.block.size, false };
}

/* Nothing is torn down, since each scenario has a process of its own. */
static void start(struct node *node, struct end end)
{
	static const struct tfs_transport_ops rdma_ops = { TENSORFS_VIA_RDMA,
							   .is_direct = is_rdma_direct,
							   .offer = offer_rdma };
	static struct tfs_listener listener = { .incarnation = PEER + 1 };
	static struct tfs_links links = { .listener = &listener };
	struct tfs_why why;

	setenv("NCCL_HOSTID", end.host, 1);
	if (end.fabric)
		setenv("NVML_DOUBLE_FABRIC", end.fabric, 1);
	else
		unsetenv("NVML_DOUBLE_FABRIC");
	*node = (struct node){
		.exchange = { .links = &links, .find = find, .stall_ms = 1000 },
		.rdma.ops = &rdma_ops,
	};
	assert_ok(tfs_loop_create(&node->exchange.loop));
	tfs_exchange_init(&node->exchange);
	assert_ok(tfs_memory_init(&node->memory, node->exchange.loop,
				  &(struct tfs_memory_config){ .gpus = end.gpu }, &why));
	assert_ok(tfs_nccl_create(&node->exchange, &node->memory, &(struct tfs_nccl_config){ 0 },
				  &node->nccl, &why));
	tfs_exchange_add(&node->exchange, &node->rdma);
	tfs_exchange_add(&node->exchange, node->nccl);
	node->block = (struct tfs_block){
		.pool = node->memory.pools[TENSORFS_GPU(0)],
		.size = TENSOR_SIZE,
		.refs = 1,
	};
}

/* `cut` is how many bytes NCCL's proposal loses. */
static struct tfs_transfer *pull(uint64_t id, size_t cut)
{
	struct tfs_transfer transfer = { .pool = receiver.block.pool };
	struct tfs_buf proposal = { 0 }, body = { 0 };

	assert_ok(receiver.nccl->ops->propose(receiver.nccl, &transfer, &proposal, NULL));
	proposal.size -= tfs_min(cut, proposal.size);
	tfs_put_u8(&body, TENSORFS_GPU(0));
	tfs_put_u32(&body, 1);
	tfs_put_u64(&body, 1);
	tfs_put_u64(&body, 0);
	tfs_put_u64(&body, TENSOR_SIZE);
	tfs_put_u8(&body, TENSORFS_VIA_RDMA);
	tfs_put_bytes(&body, (struct tfs_bytes){ 0 });
	tfs_put_u8(&body, TENSORFS_VIA_NCCL);
	tfs_put_bytes(&body, tfs_buf_bytes(&proposal));

	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&body));

	assert_ok(tfs_pin_on_pull(&holder.exchange, PEER, id, &reader));
	tfs_buf_finish(&proposal);
	tfs_buf_finish(&body);

	struct tfs_transfer *by_nccl = tfs_transport_find_offer(holder.nccl, PEER, id);

	assert_true(by_nccl || tfs_transport_find_offer(&holder.rdma, PEER, id));
	return by_nccl;
}

static bool goes_by_nccl(struct end from, struct end to)
{
	start(&holder, from);
	start(&receiver, to);
	return pull(1, 0);
}

static bool fabrics_go_by_nccl(const char *from, const char *to)
{
	return goes_by_nccl((struct end){ "0", "a", from }, (struct end){ "1", "b", to });
}

static void shared_fabric_puts_nccl_first(void)
{
	assert_true(fabrics_go_by_nccl(FABRIC, FABRIC));
}

static void other_or_unready_fabrics_leave_rdma_first(void)
{
	assert_false(fabrics_go_by_nccl(NULL, NULL));
	assert_false(fabrics_go_by_nccl(FABRIC, NULL));
	assert_false(fabrics_go_by_nccl(FABRIC, "8 1 3 0"));
	assert_false(fabrics_go_by_nccl(FABRIC, "7 2 3 0"));
	assert_false(fabrics_go_by_nccl(FABRIC, "7 1 2 0"));
	assert_false(fabrics_go_by_nccl(FABRIC, "7 1 3 999"));
	assert_false(fabrics_go_by_nccl("0 1 3 0", "0 1 3 0"));
}

static void rdma_that_must_stage_puts_nccl_first_unless_that_has_only_sockets(void)
{
	rdma_must_stage = true;
	setenv("NCCL_NET", "IB", 1);
	assert_true(fabrics_go_by_nccl(NULL, NULL));
	setenv("NCCL_NET", "Socket", 1);
	assert_false(fabrics_go_by_nccl(NULL, NULL));
}

static void peers_on_one_host_put_nccl_first(void)
{
	const struct end first = { "0", "a" }, second = { "1", "a" };

	assert_true(goes_by_nccl(first, second));
	assert_false(goes_by_nccl(first, first));
	order_failure("cuDeviceCanAccessPeer", "999");
	assert_false(goes_by_nccl(first, second));
}

static void malformed_proposal_is_passed_over(void)
{
	assert_true(fabrics_go_by_nccl(FABRIC, FABRIC));
	for (size_t cut = 1; cut < 100; cut++)
		assert_null(pull(1 + cut, cut));
}

static int deliver(const uint8_t *message, size_t size)
{
	return holder.nccl->ops->receive(holder.nccl, PEER, (struct tfs_bytes){ message, size });
}

/* All are about pull 1, whose holder follows and has not been asked yet. */
static void malformed_or_untimely_messages_are_refused(void)
{
	static const struct {
		size_t size;
		uint8_t bytes[32];
	} messages[] = {
		{ 0, { 0 } },
		{ 10, { 6, 1 } },		      /* no such type */
		{ 29, { 1, 1 } },		      /* a short ASK */
		{ 30, { 1, 1, [18] = 1, [22] = 1 } }, /* ASK for another size */
		{ 22, { 2, 1, [10] = 1 } },	      /* GRANT from the leader */
		{ 10, { 3, 1 } },		      /* DONE before any launch */
		{ 10, { 3, 1, [9] = 2 } },	      /* neither direction */
		{ 19, { 4, 1, [14] = 1 } },	      /* FAIL without an error */
		{ 11, { 5, 0, 1 } },		      /* CLOSE for a GPU that is not there */
	};

	for (size_t i = 0; i < TFS_COUNT(messages); i++) {
		assert_true(fabrics_go_by_nccl(FABRIC, FABRIC));
		assert_int_equal(deliver(messages[i].bytes, messages[i].size), -EPROTO);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(shared_fabric_puts_nccl_first),
		SCENARIO(other_or_unready_fabrics_leave_rdma_first),
		SCENARIO(rdma_that_must_stage_puts_nccl_first_unless_that_has_only_sockets),
		SCENARIO(peers_on_one_host_put_nccl_first),
		SCENARIO(malformed_proposal_is_passed_over),
		SCENARIO(malformed_or_untimely_messages_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
