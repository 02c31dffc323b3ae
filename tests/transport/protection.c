/* What someone on the path between two nodes can read, and what becomes of a flipped bit. */
#include <errno.h>
#include <limits.h>
#include <openssl/ssl.h>

#include "tests/harness/harness.h"

#define SMALL (4 * KIB)
#define LARGE (4 * MIB)

static const char *relayed(const char *flags)
{
	return format("--transport tcp %s %s", relay_flags(), flags);
}

/* Whatever either sends to the other passes a relay. */
static struct cluster relayed_pair(const char *flags)
{
	struct node *a = node_lead(relayed(flags));

	return (struct cluster){ a, node_join(a, relayed(flags)) };
}

static void move_text(struct cluster nodes, const char *key, size_t size)
{
	publish_text(at(nodes.a, "1/%s", key), marked_text(size));
	assert_true(same_text(read_text(at(nodes.b, "1/%s", key)), marked_text(size)));
}

static void keys_and_small_tensors_are_encrypted_and_bulk_bytes_are_not(void **state)
{
	struct cluster nodes = relayed_pair("");

	move_text(nodes, marked_text(60), SMALL);
	assert_false(relay_has_seen_mark());
	move_text(nodes, "large", LARGE);
	assert_true(relay_has_seen_mark());
}

static void damaged_small_tensor_is_sent_again(void **state)
{
	struct cluster nodes = relayed_pair("--peer-timeout 60");

	relay_flip(SMALL / 2, 1);
	move_text(nodes, "small", SMALL);
	assert_true(sys_has_event(nodes.b, "messages from node a were changed on the way"));
}

static void encrypt_hides_bulk_bytes_too(void **state)
{
	struct cluster nodes = relayed_pair("--encrypt");

	move_text(nodes, "large", LARGE + 1);
	assert_int_equal(sys_metric(nodes.b, RECEIVED_BY("tcp")), LARGE + 1);
	assert_false(relay_has_seen_mark());
	assert_string_equal(sys_status(nodes.b, "encrypt"), "yes");
}

/* How many connections have had the kernel encrypt what they send. */
static long count_offloaded(void)
{
	const char *table = try_read_text("/proc/net/tls_stat");

#if !defined(SSL_OP_ENABLE_KTLS) || defined(OPENSSL_NO_KTLS)
	skip_because("this OpenSSL was built without kTLS");
#endif
	if (!table)
		skip_because("this kernel has not loaded its tls module");
	return strtol(strstr(table, "TlsTxSw") + strlen("TlsTxSw"), NULL, 10);
}

static void ktls_encrypts_bulk_bytes(void **state)
{
	count_offloaded();

	struct cluster nodes = relayed_pair("--encrypt");

	move_text(nodes, "small", SMALL);

	long before = count_offloaded();

	move_text(nodes, "large", LARGE + 1);
	assert_true(count_offloaded() > before);
	assert_false(relay_has_seen_mark());
}

static void encrypt_leaves_out_rdma_and_nccl_and_says_so(void **state)
{
	struct node *a = node_lead("--encrypt");

	assert_true(sys_has_event(a, "not using rdma: it cannot be encrypted"));
	assert_true(sys_has_event(a, "not using nccl: it cannot be encrypted"));
	assert_contains(node_refusal(node_create(NULL, "--encrypt --transport rdma"), 1),
			"cannot use rdma: it cannot be encrypted");
}

static void nodes_that_disagree_on_encrypt_refuse_each_other_by_name(void **state)
{
	struct node *a = node_lead("--encrypt"), *b = node_lead("");

	assert_contains(node_refusal(node_create(a, ""), 1),
			"node a has --encrypt, and node c does not");
	assert_true(sys_has_event(a, "node a has --encrypt, and node c does not"));
	assert_contains(node_refusal(node_create(b, "--encrypt"), 1),
			"node d has --encrypt, and node b does not");
}

static void assert_fetched_again(const char *flags)
{
	struct cluster nodes = relayed_pair(flags);

	relay_flip(LARGE / 2, 1);
	move_text(nodes, "large", LARGE);
	assert_true(sys_has_event(nodes.b, "bytes from node a is discarded"));
	assert_settles(nodes.a, LARGE);
}

static void assert_given_up(const char *flags)
{
	struct cluster nodes = relayed_pair(flags);

	publish_pattern(at(nodes.a, "1/w"), LARGE, 1);
	relay_flip(LARGE / 3 + 1, INT_MAX);
	assert_exit(reader_start(at(nodes.b, "1/w")), EBADMSG);
	relay_flip(0, 0);
	assert_file_pattern(at(nodes.b, "1/w"), LARGE, 1);
}

static void damaged_encrypted_transfer_is_fetched_again(void **state)
{
	assert_fetched_again("--encrypt");
}

static void encrypted_transfer_that_is_always_damaged_fails(void **state)
{
	assert_given_up("--encrypt");
}

static void flipped_bit_is_delivered_without_verify(void **state)
{
	struct cluster nodes = relayed_pair("");

	publish_text(at(nodes.a, "1/w"), marked_text(LARGE));
	relay_flip(LARGE / 2, 1);
	assert_false(same_text(read_text(at(nodes.b, "1/w")), marked_text(LARGE)));
}

static void verify_fetches_a_damaged_transfer_again(void **state)
{
	assert_fetched_again("--verify");
}

static void verified_transfer_that_is_always_damaged_fails(void **state)
{
	assert_given_up("--verify");
}

static void verify_covers_a_share_whose_node_does_not_have_the_option(void **state)
{
	struct node *a = node_lead(relayed("")), *b = node_join(a, relayed("--verify"));
	struct tensorfs_item item = { .key = "w",
				      .tensor = host_bytes(pattern_make(LARGE, 1), LARGE) };
	struct tensorfs_tensor own = host_bytes(scratch(LARGE), LARGE);
	struct tensorfs_request *share;

	assert_ok(tensorfs_share(client_connect(a), "1", &item, 1, NULL, &share));
	relay_flip(MIB / 2, 1);
	assert_ok(tensorfs_get(client_connect(b), "1", "w", OPTIONS(.budget = 3 * MIB), &own));
	assert_pattern(own.data, LARGE, 1);
	assert_true(sys_has_event(b, "bytes from node a is discarded"));
	tensorfs_request_free(share);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(keys_and_small_tensors_are_encrypted_and_bulk_bytes_are_not),
		cmocka_unit_test(damaged_small_tensor_is_sent_again),
		cmocka_unit_test(encrypt_hides_bulk_bytes_too),
		cmocka_unit_test(ktls_encrypts_bulk_bytes),
		cmocka_unit_test(encrypt_leaves_out_rdma_and_nccl_and_says_so),
		cmocka_unit_test(nodes_that_disagree_on_encrypt_refuse_each_other_by_name),
		cmocka_unit_test(damaged_encrypted_transfer_is_fetched_again),
		cmocka_unit_test(encrypted_transfer_that_is_always_damaged_fails),
		cmocka_unit_test(flipped_bit_is_delivered_without_verify),
		cmocka_unit_test(verify_fetches_a_damaged_transfer_again),
		cmocka_unit_test(verified_transfer_that_is_always_damaged_fails),
		cmocka_unit_test(verify_covers_a_share_whose_node_does_not_have_the_option),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
