/* What a P2P node makes of bad requests and offers. The links and the exchange's ends are
 * stand-ins. */
#include "tests/fixtures/blocks.h"
#include "transport/p2p/p2p.h"
#include "transport/p2p/parts.h"

#define PEER 7
#define SIZE 4096

static struct {
	struct tfs_listener listener;
	struct tfs_links links;
	struct tfs_exchange exchange;
	struct tfs_memory memory;
	struct tfs_transport *p2p;
	struct tfs_block *block;
	struct tfs_transfer transfer; /* both its ends */
	struct tfs_buf description;
	bool is_offered, is_fetched;
	int err;
} node;

void tfs_transfer_offered(struct tfs_transfer *transfer, int err, const char *why,
			  struct tfs_bytes description)
{
	assert_int_equal(err, 0);
	tfs_buf_append(&node.description, description.data, description.size);
	node.is_offered = true;
}

void tfs_transfer_withdrawn(struct tfs_transfer *transfer)
{
	node.is_offered = false;
}

void tfs_transfer_fetched(struct tfs_transfer *transfer, int err, const char *why)
{
	node.is_fetched = true;
	node.err = err;
}

struct tfs_transfer *tfs_transport_find_offer(struct tfs_transport *transport, uint64_t peer,
					      uint64_t id)
{
	return node.is_offered && peer == PEER && id == node.transfer.id ? &node.transfer : NULL;
}

/* The node offers a block to itself. */
static int setup(void **state)
{
	struct tfs_buf proposal = { 0 };

	memset(&node, 0, sizeof(node));
	node.listener.incarnation = PEER;
	node.links.listener = &node.listener;
	node.exchange = (struct tfs_exchange){ .links = &node.links, .stall_ms = 60000 };
	assert_int_equal(tfs_loop_create(&node.exchange.loop), 0);
	assert_int_equal(tfs_memory_init(&node.memory, node.exchange.loop,
					 &(struct tfs_memory_config){ .gpus = "0" }, NULL),
			 0);
	assert_int_equal(tfs_p2p_create(&node.exchange, &node.memory, &node.p2p, NULL), 0);
	node.block = unit_block(node.memory.pools[TENSORFS_GPU(0)], SIZE);
	node.transfer = (struct tfs_transfer){ &node.exchange, PEER, 1,	  node.block->pool,
					       &node.block,    1,    SIZE };
	assert_int_equal(node.p2p->ops->propose(node.p2p, &node.transfer, &proposal, NULL), 0);
	node.p2p->ops->offer(node.p2p, &node.transfer, tfs_buf_bytes(&proposal));
	tfs_buf_finish(&proposal);
	return 0;
}

static int teardown(void **state)
{
	node.p2p->ops->destroy(node.p2p);
	tfs_block_unref(node.block);
	tfs_memory_finish(&node.memory);
	tfs_loop_destroy(node.exchange.loop);
	tfs_buf_finish(&node.description);
	return 0;
}

static int fetch(size_t size)
{
	node.is_fetched = false;
	node.p2p->ops->fetch(node.p2p, &node.transfer,
			     (struct tfs_bytes){ node.description.data, size });
	turn_until(node.exchange.loop, node.is_fetched);
	return node.err;
}

static int fetch_with_byte_changed(size_t at)
{
	uint8_t *byte = (uint8_t *)node.description.data + at;

	*byte ^= 0x40;

	int err = fetch(node.description.size);

	*byte ^= 0x40;
	return err;
}

static void descriptor_goes_only_to_one_who_has_the_secret_while_it_is_offered(void **state)
{
	const size_t secret = 2 + offsetof(struct tfs_p2p_address, secret);

	assert_int_equal(fetch_with_byte_changed(secret), -EHOSTDOWN);
	node.is_offered = false;
	assert_int_equal(fetch(node.description.size), -EHOSTDOWN);
	node.is_offered = true;
	assert_int_equal(fetch(node.description.size), 0);
}

static void offer_that_is_short_or_reaches_past_its_segment_is_refused(void **state)
{
	const size_t end = node.description.size;

	for (size_t size = 0; size < end; size++)
		assert_int_equal(fetch(size), -EPROTO);
	assert_int_equal(fetch_with_byte_changed(0), -EPROTO);
	/* The upper halves of the segment's size, and of the piece's offset and size. */
	for (size_t field = 0; field < 3; field++)
		assert_int_equal(fetch_with_byte_changed(end - 8 * field - 3), -EPROTO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			descriptor_goes_only_to_one_who_has_the_secret_while_it_is_offered, setup,
			teardown),
		cmocka_unit_test_setup_teardown(
			offer_that_is_short_or_reaches_past_its_segment_is_refused, setup,
			teardown),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
