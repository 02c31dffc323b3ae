/* What someone on the path between two nodes can read, and what becomes of a flipped bit. */
#include "tests/harness/harness.h"

#define SMALL (4 * KIB)
#define LARGE (4 * MIB)

/* Whatever either sends to the other passes a relay. */
static struct cluster relayed_pair(const char *flags)
{
	struct node *a = node_lead(format("%s %s", relay_flags(), flags));

	return (struct cluster){ a, node_join(a, format("%s %s", relay_flags(), flags)) };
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

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(keys_and_small_tensors_are_encrypted_and_bulk_bytes_are_not),
		cmocka_unit_test(damaged_small_tensor_is_sent_again),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
