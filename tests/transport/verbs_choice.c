/* Choosing GIDs, NICs and pairs of ports, on tables that no test machine has. */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/verbs/choice.h"

static const uint32_t none_avoided[TFS_NICS_MAX];

static struct tfs_gid gid(enum tfs_fabric fabric, const char *address, uint8_t subnet_bits)
{
	struct tfs_gid made = { .fabric = fabric, .subnet_bits = subnet_bits };

	assert_int_equal(inet_pton(AF_INET6, address, made.bytes), 1);
	return made;
}

static void add(struct tfs_ports *ports, unsigned index, struct tfs_gid address)
{
	ports->set |= TFS_NIC(index);
	ports->at[index] = (struct tfs_port){ .gid = address,
					      .lid = 7,
					      .message_max = 1 << 30,
					      .gbits = 400,
					      .rail = index,
					      .mtu = 5,
					      .reads_served = 16 };
}

static void each_kind_of_gid_beats_those_before_it(void **state)
{
	const struct tfs_gid table[] = {
		gid(TFS_ROCE_V1, "fe80::1", 64),     gid(TFS_ROCE_V1, "::ffff:10.0.0.1", 120),
		gid(TFS_ROCE_V2, "fe80::1", 64),     gid(TFS_ROCE_V2, "::ffff:192.168.0.1", 0),
		gid(TFS_ROCE_V2, "2001:db8::1", 64), gid(TFS_ROCE_V2, "::ffff:10.0.0.1", 120),
	};

	for (size_t count = 1; count <= TFS_COUNT(table); count++)
		assert_int_equal(tfs_gid_choose(table, count), count - 1);
}

static void empty_slots_and_self_assigned_addresses_are_passed_over(void **state)
{
	const struct tfs_gid table[] = {
		gid(TFS_ROCE_V2, "::", 0),
		gid(TFS_INFINIBAND, "fe80::", 0),
		gid(TFS_ROCE_V2, "::ffff:169.254.1.1", 112),
		gid(TFS_ROCE_V2, "::ffff:10.0.0.1", 120),
		gid(TFS_ROCE_V2, "::ffff:10.0.0.2", 120),
	};

	assert_int_equal(tfs_gid_choose(table, 2), -1);
	assert_int_equal(tfs_gid_choose(table, TFS_COUNT(table)), 3);
}

static void nearer_nics_win_and_equals_share(void **state)
{
	const struct tfs_pci_place gpu = {
		"pci0:10/10:01.0/11:00.0/12:00.0/13:00.0/14:00.0/15:00.0", 0
	};
	const struct tfs_pci_place nics[] = {
		{ "", -1 },
		{ "pci0:80/80:01.0/81:00.0", 1 },
		{ "pci0:100/100:01.0/101:00.0", 0 },
		{ "pci0:10/10:02.0/30:00.0", 0 },
		{ "pci0:10/10:01.0/11:00.0/12:04.0/20:00.0", 0 },
		{ "pci0:10/10:01.0/11:00.0/12:00.0/13:00.0/14:01.0/16:00.0", 0 },
		{ "pci0:10/10:01.0/11:00.0/12:00.0/13:00.0/14:01.0/16:00.1", 0 },
	};

	assert_int_equal(tfs_pci_nearest(&gpu, nics, TFS_NIC(2) - 1), TFS_NIC(0) | TFS_NIC(1));
	for (size_t count = 3; count < TFS_COUNT(nics); count++)
		assert_int_equal(tfs_pci_nearest(&gpu, nics, TFS_NIC(count) - 1),
				 TFS_NIC(count - 1));
	assert_int_equal(tfs_pci_nearest(&gpu, nics, TFS_NIC(TFS_COUNT(nics)) - 1),
			 TFS_NIC(5) | TFS_NIC(6));
}

static void gpu_of_unknown_place_takes_every_nic(void **state)
{
	const struct tfs_pci_place nics[] = { { "", -1 }, { "pci0:80/80:01.0/81:00.0", 1 } };

	assert_int_equal(tfs_pci_nearest(&nics[0], nics, TFS_NIC(2) - 1), TFS_NIC(0) | TFS_NIC(1));
}

static void rails_pair_within_their_subnets(void **state)
{
	struct tfs_ports local = { 0 }, remote = { 0 };
	struct tfs_pair pairs[TFS_NICS_MAX];

	add(&local, 0, gid(TFS_ROCE_V2, "::ffff:10.0.0.1", 121));
	add(&local, 1, gid(TFS_ROCE_V2, "::ffff:10.0.0.129", 121));
	add(&local, 2, gid(TFS_ROCE_V2, "::ffff:10.9.0.1", 121));
	add(&remote, 3, gid(TFS_ROCE_V2, "::ffff:10.0.0.130", 121));
	add(&remote, 15, gid(TFS_ROCE_V2, "::ffff:10.0.0.2", 121));
	assert_int_equal(tfs_ports_pair(&local, &remote, none_avoided, pairs), 2);
	assert_memory_equal(pairs, ((struct tfs_pair[]){ { 1, 3 }, { 0, 15 } }),
			    2 * sizeof(*pairs));
}

static void pairs_spread_and_avoid_what_is_avoided(void **state)
{
	const uint32_t avoided[TFS_NICS_MAX] = { TFS_NIC(0), TFS_NIC(0) | TFS_NIC(1) };
	struct tfs_ports local = { 0 }, remote = { 0 };
	struct tfs_pair pairs[TFS_NICS_MAX];

	for (unsigned i = 0; i < 2; i++) {
		add(&local, i, gid(TFS_ROCE_V2, "::ffff:10.1.0.1", 120));
		add(&remote, i, gid(TFS_ROCE_V2, "::ffff:10.2.0.1", 120));
	}
	assert_int_equal(tfs_ports_pair(&local, &remote, none_avoided, pairs), 2);
	assert_int_not_equal(pairs[0].remote, pairs[1].remote);
	assert_int_equal(tfs_ports_pair(&local, &remote, avoided, pairs), 1);
	assert_memory_equal(pairs, (&(struct tfs_pair){ 0, 1 }), sizeof(*pairs));
}

static void infiniband_is_preferred_and_unlike_ports_never_pair(void **state)
{
	struct tfs_ports local = { 0 }, remote = { 0 };
	struct tfs_pair pairs[TFS_NICS_MAX];

	add(&local, 0, gid(TFS_ROCE_V2, "::ffff:10.0.0.1", 120));
	add(&local, 1, gid(TFS_INFINIBAND, "fe80::1", 0));
	add(&remote, 0, gid(TFS_ROCE_V1, "::ffff:10.0.0.2", 120));
	add(&remote, 1, gid(TFS_ROCE_V2, "2001:db8::2", 64));
	add(&remote, 2, gid(TFS_INFINIBAND, "fec0::2", 0));
	assert_int_equal(tfs_ports_pair(&local, &remote, none_avoided, pairs), 0);
	add(&remote, 3, gid(TFS_ROCE_V2, "::ffff:10.0.0.2", 120));
	add(&remote, 4, gid(TFS_INFINIBAND, "fe80::2", 0));
	assert_int_equal(tfs_ports_pair(&local, &remote, none_avoided, pairs), 1);
	assert_memory_equal(pairs, (&(struct tfs_pair){ 1, 4 }), sizeof(*pairs));
}

#define RAILS 0x3fc   /* ports 2 to 9 */
#define STORAGE 0x003 /* which come first, so that a careless choice takes them */

/* On RoCE, each rail has a /31 to its switch, and storage is one flat subnet. */
static struct tfs_ports dgx(unsigned host, enum tfs_fabric fabric, uint32_t storage_gbits)
{
	struct tfs_ports ports = { 0 };

	tfs_for_each_nic (i, RAILS | STORAGE) {
		bool is_rail = RAILS & TFS_NIC(i);

		add(&ports, i,
		    fabric == TFS_INFINIBAND ? gid(fabric, "fe80::", 0)
					     : gid(fabric, "::ffff:10.0.0.0", is_rail ? 127 : 120));
		ports.at[i].gid.bytes[14] = is_rail ? (uint8_t)i : 0;
		ports.at[i].gid.bytes[15] = (uint8_t)(16 * host + (is_rail ? 0 : i));
		ports.at[i].gbits = is_rail ? 400 : storage_gbits;
	}
	return ports;
}

/* Returns the local ports that got a pair, each of which must be with the same port. */
static uint32_t rails_used(struct tfs_ports local, uint32_t local_set, struct tfs_ports remote,
			   uint32_t remote_set)
{
	struct tfs_pair pairs[TFS_NICS_MAX];
	uint32_t used = 0;

	local.set = local_set;
	remote.set = remote_set;
	for (size_t i = tfs_ports_pair(&local, &remote, none_avoided, pairs); i--;) {
		assert_int_equal(pairs[i].local, pairs[i].remote);
		used |= TFS_NIC(pairs[i].local);
	}
	return used;
}

static void assert_every_rail_is_used(enum tfs_fabric fabric, uint32_t storage_gbits)
{
	const struct tfs_ports a = dgx(1, fabric, storage_gbits), b = dgx(2, fabric, storage_gbits);
	const uint32_t all = a.set, fastest = storage_gbits < 400 ? RAILS : all;

	assert_int_equal(rails_used(a, all, b, all), fastest);
	assert_int_equal(rails_used(a, STORAGE, b, all), STORAGE);
	tfs_for_each_nic (gpu, RAILS) {
		assert_int_equal(rails_used(a, TFS_NIC(gpu), b, all), TFS_NIC(gpu));
		assert_int_equal(rails_used(a, all, b, TFS_NIC(gpu)), TFS_NIC(gpu));
		assert_int_equal(rails_used(a, all & ~TFS_NIC(gpu), b, all),
				 fastest & ~TFS_NIC(gpu));
	}
}

static void each_gpu_keeps_to_its_rail_and_host_memory_takes_them_all(void **state)
{
	for (uint32_t storage_gbits = 100; storage_gbits <= 400; storage_gbits *= 2) {
		assert_every_rail_is_used(TFS_INFINIBAND, storage_gbits);
		assert_every_rail_is_used(TFS_ROCE_V2, storage_gbits);
	}
}

static void gpus_spread_over_a_host_whose_ports_have_other_names(void **state)
{
	struct tfs_ports a = dgx(1, TFS_ROCE_V2, 100), b = dgx(2, TFS_ROCE_V2, 100);

	tfs_for_each_nic (i, b.set)
		b.at[i].rail += 100;
	assert_int_equal(rails_used(a, a.set, b, b.set), RAILS);
	tfs_for_each_nic (gpu, RAILS)
		assert_int_equal(rails_used(a, TFS_NIC(gpu), b, b.set), TFS_NIC(gpu));
}

static void slow_ports_share_a_fast_one_as_far_as_it_can_feed_them(void **state)
{
	struct tfs_ports local = { 0 }, remote = { 0 };
	struct tfs_pair pairs[TFS_NICS_MAX];

	for (unsigned i = 0; i < 6; i++) {
		add(&local, i, gid(TFS_ROCE_V2, "::ffff:10.0.0.1", 120));
		local.at[i].gbits = tfs_link_gbits(2, 32);
	}
	add(&remote, 0, gid(TFS_ROCE_V2, "::ffff:10.0.0.2", 120));
	assert_int_equal(remote.at[0].gbits, tfs_link_gbits(2, 128));
	assert_int_equal(tfs_ports_pair(&local, &remote, none_avoided, pairs), 4);
}

static bool survives_the_wire(const struct tfs_ports *ports, size_t lost_bytes)
{
	struct tfs_buf buf = { 0 };
	struct tfs_ports read;

	tfs_put_ports(&buf, ports);
	struct tfs_reader reader = { buf.data, buf.size - lost_bytes, false };

	tfs_get_ports(&reader, &read);
	tfs_buf_finish(&buf);
	return !reader.failed && read.set == ports->set && read.at[2].lid == ports->at[2].lid;
}

static void malformed_ports_are_refused(void **state)
{
	struct tfs_ports good = { 0 }, bad[9];

	add(&good, 2, gid(TFS_ROCE_V2, "::ffff:10.0.0.1", 120));
	assert_true(survives_the_wire(&good, 0));
	assert_false(survives_the_wire(&good, 1));
	for (size_t i = 0; i < TFS_COUNT(bad); i++)
		bad[i] = good;
	bad[0].set = 0;
	bad[1].set |= TFS_NIC(TFS_NICS_MAX);
	bad[2].at[2].gid.subnet_bits = 129;
	bad[3].at[2].gid.fabric = 3;
	bad[4].at[2].message_max = 0;
	bad[5].at[2].mtu = 6;
	bad[6].at[2].reads_served = 0;
	bad[7].at[2].lid = 1 << 16;
	bad[8].at[2].gbits = 0;
	for (size_t i = 0; i < TFS_COUNT(bad); i++)
		assert_false(survives_the_wire(&bad[i], 0));
}

int main(void)
{
	static const struct CMUnitTest cases[] = {
		cmocka_unit_test(each_kind_of_gid_beats_those_before_it),
		cmocka_unit_test(empty_slots_and_self_assigned_addresses_are_passed_over),
		cmocka_unit_test(nearer_nics_win_and_equals_share),
		cmocka_unit_test(gpu_of_unknown_place_takes_every_nic),
		cmocka_unit_test(rails_pair_within_their_subnets),
		cmocka_unit_test(pairs_spread_and_avoid_what_is_avoided),
		cmocka_unit_test(infiniband_is_preferred_and_unlike_ports_never_pair),
		cmocka_unit_test(each_gpu_keeps_to_its_rail_and_host_memory_takes_them_all),
		cmocka_unit_test(gpus_spread_over_a_host_whose_ports_have_other_names),
		cmocka_unit_test(slow_ports_share_a_fast_one_as_far_as_it_can_feed_them),
		cmocka_unit_test(malformed_ports_are_refused),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
