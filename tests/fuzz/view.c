/* Any bytes as a view: what decodes must survive encoding, and being numbered by a lead. */
#include "cluster/topology/topology.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/samples.h"

static void check_round_trip(const struct tfs_view *view)
{
	struct tfs_buf first = { 0 }, second = { 0 };
	struct tfs_view again;

	tfs_view_encode(view, &first);

	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&first));

	tfs_view_decode(&reader, &again);
	require(!reader.failed && !reader.left && again.count == view->count);
	tfs_view_encode(&again, &second);
	require(same_bytes(&first, &second));
	tfs_view_finish(&again);
	tfs_buf_finish(&first);
	tfs_buf_finish(&second);
}

static void check_member(const struct tfs_view *view, const struct tfs_member *member)
{
	struct tfs_host host;

	require(tfs_view_find(view, member->incarnation) == member);
	require(tfs_member_distance(member, view->members) ==
		tfs_member_distance(view->members, member));
	tfs_member_host(member, &host);
	require(host.gpu_count <= TENSORFS_GPUS_MAX && host.nic_count <= TFS_NICS_MAX);
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_reader reader = tfs_reader_of(input);
	struct tfs_view view;

	tfs_view_decode(&reader, &view);
	if (!reader.failed) {
		for (size_t i = 0; i < view.count; i++)
			check_member(&view, &view.members[i]);
		check_round_trip(&view);
		tfs_topology_apply(&view);

		/* Device ids are 32 bits wide, and nothing is promised once they run out. */
		if (view.devices.next_device <= INT32_MAX)
			tfs_topology_number(&view, tfs_get_u8(&reader));
		check_round_trip(&view);
	}
	tfs_view_finish(&view);
}

void fuzz_make_seeds(void)
{
	struct tfs_view view = sample_view(7);
	struct tfs_buf seed = { 0 };

	for (; view.count; tfs_view_remove(&view, view.members)) {
		tfs_view_encode(&view, &seed);
		tfs_put_u8(&seed, (uint8_t)(2 * view.count));
		seed_save(&seed);
	}
	tfs_view_finish(&view);
}
