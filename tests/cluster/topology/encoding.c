/* Members, views and descriptions as bytes: whole, damaged, and from a later release. */
#include <errno.h>
#include <string.h>

#include "cluster/topology/table.h"
#include "cluster/view/counted.h"
#include "tests/cluster/topology/nodes.h"

static void make_view(struct tfs_view *view)
{
	*view = (struct tfs_view){ .number = 9 };
	join(view, (struct sketch){ "a", .network = "z,r", .fabric = "f/1", .gpus = 2 });
	join(view, (struct sketch){ "b", .gpus = 1 });
}

static void assert_same_bytes(const struct tfs_buf *a, const struct tfs_buf *b)
{
	assert_int_equal(a->size, b->size);
	assert_memory_equal(a->data, b->data, a->size);
}

static void decoded_view_outlives_its_message_and_encodes_the_same(void **state)
{
	struct tfs_buf message = { 0 }, first = { 0 }, second = { 0 };
	struct tfs_view view, decoded;

	make_view(&view);
	tfs_view_encode(&view, &message);
	tfs_view_encode(&view, &first);
	tfs_view_finish(&view);

	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&message));

	tfs_view_decode(&reader, &decoded);
	assert_false(reader.failed || reader.left);
	memset(message.data, 0, message.size);
	tfs_view_encode(&decoded, &second);
	assert_same_bytes(&first, &second);
	assert_string_equal(numbers(&decoded), "a:0:0 b:1:2");
	tfs_view_finish(&decoded);
	tfs_buf_finish(&message);
	tfs_buf_finish(&first);
	tfs_buf_finish(&second);
}

static void unknown_fields_of_a_member_and_a_view_are_passed_over(void **state)
{
	struct tfs_buf message = { 0 };
	struct tfs_view view, decoded;

	make_view(&view);
	tfs_put_u64(&message, view.number);

	size_t view_start = tfs_counted_begin(&message);

	tfs_put_u32(&message, (uint32_t)view.count);
	for (size_t i = 0; i < view.count; i++) {
		size_t member_start = message.size + sizeof(uint32_t);

		tfs_member_encode(&view.members[i], &message);
		tfs_put_text(&message, "a new field");
		tfs_counted_end(&message, member_start);
	}
	tfs_device_table_encode(&view.devices, &message);
	tfs_put_text(&message, "a new field");
	tfs_counted_end(&message, view_start);

	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&message));

	tfs_view_decode(&reader, &decoded);
	assert_false(reader.failed || reader.left);
	assert_string_equal(numbers(&decoded), "a:0:0 b:1:2");
	tfs_view_finish(&decoded);
	tfs_view_finish(&view);
	tfs_buf_finish(&message);
}

/* Does with the bytes all that a node would. */
static bool is_usable(struct tfs_bytes message)
{
	struct tfs_reader reader = tfs_reader_of(message);
	struct tfs_buf table = { 0 };
	struct tfs_view view;

	tfs_view_decode(&reader, &view);
	if (!reader.failed) {
		tfs_topology_print(&view, &table);
		tfs_topology_number(&view, 0);
	}
	tfs_buf_finish(&table);
	tfs_view_finish(&view);
	return !reader.failed;
}

static void short_view_is_refused_and_a_damaged_one_does_no_harm(void **state)
{
	struct tfs_buf message = { 0 };
	struct tfs_view view;

	make_view(&view);
	tfs_view_encode(&view, &message);
	for (size_t i = 0; i < message.size; i++) {
		assert_false(is_usable((struct tfs_bytes){ message.data, i }));
		message.data[i] ^= 0xff;
		is_usable(tfs_buf_bytes(&message));
		message.data[i] ^= 0xff;
	}
	tfs_view_finish(&view);
	tfs_buf_finish(&message);
}

static void largest_description_is_within_the_bound(void **state)
{
	struct tfs_host host = { .nic_count = TFS_NICS_MAX, .gpu_count = TENSORFS_GPUS_MAX }, read;
	struct tfs_buf storage = { 0 };
	struct tfs_member member;

	memset(host.boot_id, 'x', TFS_BOOT_ID_MAX);
	memset(host.network, 'x', TFS_NETWORK_MAX);
	for (size_t i = 0; i < TFS_NICS_MAX; i++)
		memset(host.nics[i].name, 'x', sizeof(host.nics[i].name) - 1);
	for (size_t i = 0; i < TENSORFS_GPUS_MAX; i++) {
		memset(host.gpus[i].name, 'x', sizeof(host.gpus[i].name) - 1);
		memset(host.gpus[i].fabric, 'x', sizeof(host.gpus[i].fabric) - 1);
	}
	tfs_member_describe(&member, &host, &storage);
	assert_in_range(member.description.size, 1, TFS_DESCRIPTION_MAX / 2);
	assert_true(tfs_member_host(&member, &read));
	assert_int_equal(read.gpu_count, TENSORFS_GPUS_MAX);
	member.description.size--;
	assert_false(tfs_member_host(&member, &read));
	assert_int_equal(read.gpu_count, 0);
	tfs_buf_finish(&storage);
}

static void network_position_is_a_few_printable_names(void **state)
{
	const char *good[] = { "", "a", "zone 1,\"räck\"", "1,2,3,4,5,6,7,8" };
	const char *bad[] = { ",", "a,", "a,,b", "-", "a\nb", "\xff", "1,2,3,4,5,6,7,8,9" };
	char long_name[TFS_NETWORK_MAX + 2] = "";

	for (size_t i = 0; i < TFS_COUNT(good); i++)
		assert_int_equal(tfs_network_check(good[i], NULL), 0);
	for (size_t i = 0; i < TFS_COUNT(bad); i++)
		assert_int_equal(tfs_network_check(bad[i], NULL), -EINVAL);
	memset(long_name, 'x', TFS_NETWORK_MAX + 1);
	assert_int_equal(tfs_network_check(long_name, NULL), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(decoded_view_outlives_its_message_and_encodes_the_same),
		cmocka_unit_test(unknown_fields_of_a_member_and_a_view_are_passed_over),
		cmocka_unit_test(short_view_is_refused_and_a_damaged_one_does_no_harm),
		cmocka_unit_test(largest_description_is_within_the_bound),
		cmocka_unit_test(network_position_is_a_few_printable_names),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
