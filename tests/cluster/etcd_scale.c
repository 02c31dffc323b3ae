/*
 * Large clusters on a real etcd, with members that have no store and no connections to each other.
 *
 * A follower is a process that runs the whole etcd authority. Each reads every description, so a
 * thousand of them take minutes on a small machine. The other members therefore take a lease and
 * ask to join by the same code, but read nothing. TENSORFS_TEST_FOLLOWERS sets how many follow.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cluster/cluster.h"
#include "cluster/etcd/plan.h"
#include "cluster/topology/topology.h"
#include "common/text.h"
#include "tests/harness/etcd.h"
#include "tests/harness/harness.h"

#define MEMBERS 1000
#define FOLLOWERS 10
#define GPUS 8
#define NICS 24
#define LEASE_S UINT64_C(600)
#define FOLDER "/tensorfs/default/"

/* In memory that the case shares with the follower. */
struct follower {
	const struct etcd *etcd;
	size_t index, expected;
	struct child *process;
	atomic_size_t members, described, views, skips;
	_Atomic uint64_t number;
};

static struct follower *this_follower;

/* The output of a case that passes is not shown. */
static int figures_fd;

/* As large as a node is likely to be. */
static void describe(struct tfs_member *member, size_t index, struct tfs_buf *storage)
{
	struct tfs_host host = { .gpu_count = GPUS, .nic_count = NICS };

	snprintf(member->name, sizeof(member->name), "gpu-h100-pool-a-node-%04zu", index);
	snprintf(host.boot_id, sizeof(host.boot_id), "%036zu", index);
	snprintf(host.network, sizeof(host.network), "zone1,spine%zu,rack%zu", index / 256,
		 index / 16);
	for (unsigned i = 0; i < NICS; i++)
		snprintf(host.nics[i].name, sizeof(host.nics[i].name), "enp%us0f0np0", 100 + i);
	for (unsigned i = 0; i < GPUS; i++) {
		memcpy(host.gpus[i].uuid, &(size_t){ index * GPUS + i }, sizeof(size_t));
		tfs_copy_text(host.gpus[i].name, sizeof(host.gpus[i].name),
			      "NVIDIA H100 80GB HBM3");
		snprintf(host.gpus[i].fabric, sizeof(host.gpus[i].fabric), "%036zu/1", index / 16);
	}
	tfs_member_describe(member, &host, storage);
}

static void on_send(struct tfs_membership *membership, uint64_t node, struct tfs_bytes message)
{
}

static void on_meet(struct tfs_membership *membership, const struct tfs_member *member)
{
}

static void on_fenced(struct tfs_cluster *cluster, bool is_fenced)
{
}

static void on_install(struct tfs_membership *membership, const struct tfs_view *old)
{
	const struct tfs_view *view = &membership->view;
	struct tfs_host host;
	size_t described = 0;

	for (size_t i = 0; i < view->count; i++)
		described += !view->members[i].is_away &&
			     tfs_member_host(&view->members[i], &host) && host.gpu_count == GPUS;
	this_follower->views++;
	this_follower->skips += old->number && view->number != old->number + 1;
	this_follower->number = view->number;
	this_follower->described = described;
	this_follower->members = view->count;
}

static int follow(void *argument)
{
	static const struct tfs_membership_ops membership_ops = { on_send, on_meet, on_install };
	static const struct tfs_cluster_ops ops = { .set_fenced = on_fenced };
	static struct tfs_cluster_config config = { .cluster_id = "default",
						    .join_timeout_ms = LEASE_S * 1000,
						    .peer_timeout_ms = LEASE_S * 1000 };
	static struct tfs_events events;
	static struct tfs_cluster cluster = {
		.config = &config, .ops = &ops, .authority = &tfs_etcd_authority, .events = &events
	};
	struct tfs_why why;
	struct tfs_db *db;

	this_follower = argument;
	config.discovery = format("etcd://%s", this_follower->etcd->address);
	config.expect = (unsigned)this_follower->expected;
	tfs_copy_text(config.secret_file, sizeof(config.secret_file), outside("secret"));
	assert_int_equal(tfs_loop_create(&cluster.loop), 0);
	tfs_cluster_init(&cluster);
	cluster.membership.ops = &membership_ops;
	cluster.forming_since_ms = tfs_now_ms();
	describe(&cluster.membership.self, this_follower->index, &cluster.description);
	if (tfs_db_open(cluster.loop, &events, outside(format("state%zu", this_follower->index)),
			&db, &why) ||
	    tfs_cluster_load(&cluster, db, &why) || cluster.authority->start(&cluster, &why))
		fail_because("%s", why.text);
	for (;;)
		tfs_loop_turn(cluster.loop, TFS_NEVER);
}

static void await_members(struct follower *follower, size_t count)
{
	assert_eventually(follower->members == count || !child_running(follower->process));
	assert_int_equal(follower->described, count);
}

/* Returns once each has them all in its view, and the `first` that came before. */
static struct follower *start_followers(const struct etcd *etcd, size_t first, size_t count,
					size_t expected)
{
	struct follower *followers = mmap(NULL, count * sizeof(*followers), PROT_READ | PROT_WRITE,
					  MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(followers, MAP_FAILED);
	secret_write("secret", "a secret for many");
	for (size_t i = 0; i < count; i++) {
		followers[i].etcd = etcd;
		followers[i].index = first + i;
		followers[i].expected = expected;
		must(mkdir(outside(format("state%zu", first + i)), 0700));
		followers[i].process = child_fork(follow, &followers[i]);
	}
	for (size_t i = 0; i < count; i++)
		await_members(&followers[i], first + count);
	return followers;
}

static void ask_to_join(struct tfs_etcd *client, const struct tfs_secret *secret, size_t index,
			size_t expected)
{
	struct tfs_membership membership = { .self = { .incarnation = index + 1,
						       .address = "127.0.0.1:1" } };
	struct tfs_etcd_mirror mirror = { &membership, { secret, FOLDER }, (uint32_t)expected };
	struct tfs_etcd_folder folder = { FOLDER };
	struct tfs_etcd_change change;
	struct tfs_buf storage = { 0 };
	uint64_t lease, ttl_s, revision;
	struct tfs_why why;

	describe(&membership.self, index, &storage);
	if (tfs_etcd_grant(client, LEASE_S, &lease, &ttl_s, &why))
		fail_because("%s", why.text);
	tfs_etcd_plan(&mirror, lease, false, &change);
	if (tfs_etcd_write(client, &folder, &change, &revision, &why))
		fail_because("%s", why.text);
	tfs_etcd_entries_finish(&change.writes);
	tfs_buf_finish(&storage);
}

/* One after another, from `first` to before `end`. */
static void start_others(const struct etcd *etcd, size_t first, size_t end)
{
	static const struct tfs_etcd_access access;
	struct tfs_etcd_address address;
	struct tfs_secret secret;
	struct tfs_etcd client;

	assert_int_equal(tfs_secret_read(outside("secret"), &secret, NULL), 0);
	assert_int_equal(tfs_etcd_address_parse(format("etcd://%s", etcd->address), &address, NULL),
			 0);
	assert_int_equal(tfs_etcd_init(&client, &address, &access, NULL), 0);
	client.patience_ms = LEASE_S * 1000;
	for (size_t i = first; i < end; i++)
		ask_to_join(&client, &secret, i, end);
	tfs_etcd_finish(&client);
}

static uint64_t number_in(const char *answer, const char *field)
{
	return strtoull(etcd_field(answer, field), NULL, 10);
}

static void start_of_a_thousand_stores_under_50_mb(void **state)
{
	const char *wish = getenv("TENSORFS_TEST_FOLLOWERS");
	size_t count = wish ? strtoul(wish, NULL, 10) : FOLLOWERS;
	struct etcd *etcd = etcd_cluster(1, "");

	assert_in_range(count, 1, MEMBERS);

	struct follower *followers = start_followers(etcd, 0, count, MEMBERS);

	start_others(etcd, count, MEMBERS);
	for (size_t i = 0; i < count; i++) {
		await_members(&followers[i], MEMBERS);
		assert_int_equal(followers[i].number, followers[0].number);
		assert_int_equal(followers[i].skips, 0);
	}

	/* Nothing is compacted, so the file holds all that was ever written. */
	uint64_t stored = number_in(etcd_call(etcd, "maintenance/status", "{}"), "dbSize");
	uint64_t views =
		number_in(etcd_call(etcd, "kv/range", "{\"key\":\"%s\",\"keys_only\":true}",
				    etcd_base64(FOLDER "view")),
			  "version");

	dprintf(figures_fd, "# %zu followers: %.1f MB, %zu views\n", count, (double)stored / 1e6,
		(size_t)views);
	assert_in_range(stored, MEMBERS * KIB, 50 * 1000 * 1000);
	assert_in_range(views, 1, MEMBERS / 4);

	/* One that comes late has to list more keys than one answer holds. */
	start_followers(etcd, MEMBERS, 1, 0);
}

static void views_that_were_missed_come_in_turn(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct follower *followers = start_followers(etcd, 0, 2, 0);
	size_t views = followers[1].views;

	child_signal(followers[1].process, SIGSTOP);
	assert_eventually(process_stopped(followers[1].process->pid));
	etcd_kill(etcd);
	etcd_restart(etcd);
	for (size_t i = 2; i < 5; i++) {
		start_others(etcd, i, i + 1);
		await_members(&followers[0], i + 1);
	}
	child_signal(followers[1].process, SIGCONT);
	await_members(&followers[1], 5);
	assert_int_equal(followers[1].views, views + 3);
	assert_int_equal(followers[1].skips, 0);
}

/* More than one transaction holds, and none of those members is there to write its own. */
static void descriptions_that_etcd_lost_are_put_back(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct follower *follower = start_followers(etcd, 0, 1, 0);
	const char *range = format("\"key\":\"%s\",\"range_end\":\"%s\"",
				   etcd_base64(FOLDER "node/"), etcd_base64(FOLDER "node0"));

	start_others(etcd, 1, 200);
	await_members(follower, 200);

	uint64_t number = follower->number;

	etcd_call(etcd, "kv/deleterange", "{%s}", range);
	assert_becomes(
		etcd_field(etcd_call(etcd, "kv/range", "{%s,\"count_only\":true}", range), "count"),
		"200");
	assert_int_equal(follower->number, number);
}

static void record_of_the_largest_cluster_is_small(void **state)
{
	struct tfs_secret secret = { .values[0] = { "a secret", 8 }, .count = 1 };
	struct tfs_etcd_seal seal = { &secret, FOLDER };
	struct tfs_etcd_record record = { .serial = 1 };
	struct tfs_table descriptions = { 0 };
	struct tfs_buf value = { 0 };

	for (size_t i = 0; i < TFS_MEMBERS_MAX; i++) {
		struct tfs_etcd_description *description = scratch(sizeof(*description));
		struct tfs_buf storage = { 0 };

		description->member.incarnation = i + 1;
		describe(&description->member, i, &storage);
		tfs_view_add(&record.view, &description->member);
		tfs_table_add_id(&descriptions, &description->slot,
				 &description->member.incarnation);
		tfs_buf_finish(&storage);
	}
	tfs_topology_number(&record.view, 0);
	tfs_etcd_record_encode(&record, &descriptions, &seal, &value);
	dprintf(figures_fd, "# %d nodes: %zu bytes\n", TFS_MEMBERS_MAX, value.size);
	assert_in_range(value.size, 1, MIB / 2);
	tfs_table_for_each (slot, &descriptions, struct tfs_slot)
		tfs_table_remove(&descriptions, slot);
	tfs_etcd_record_finish(&record);
	tfs_buf_finish(&value);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(start_of_a_thousand_stores_under_50_mb),
		cmocka_unit_test(views_that_were_missed_come_in_turn),
		cmocka_unit_test(descriptions_that_etcd_lost_are_put_back),
		cmocka_unit_test(record_of_the_largest_cluster_is_small),
	};

	figures_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	return cases_run(cases, COUNT_OF(cases), CASES_SLOW | CASES_NO_MOUNT);
}
