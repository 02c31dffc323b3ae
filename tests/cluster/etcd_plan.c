/* The races between nodes that write to etcd, with the test deciding who has heard what. */
#include <errno.h>

#include "cluster/etcd/plan.h"
#include "common/text.h"
#include "tests/fixtures/unit.h"

#define NODES 4

struct node {
	struct tfs_membership membership;
	struct tfs_etcd_mirror mirror;
	uint64_t lease;
	size_t heard; /* of the log */
};

struct fixture {
	struct tfs_secret secret;
	struct tfs_history history;
	struct node nodes[NODES], *a, *b;
	struct tfs_etcd_entries log;
	uint64_t revision, view_revision;
};

static void hear(struct fixture *fixture, struct node *node)
{
	for (; node->heard < fixture->log.count; node->heard++) {
		const struct tfs_etcd_entry *entry = &fixture->log.items[node->heard];
		struct tfs_etcd_mirror *mirror = &node->mirror;

		tfs_etcd_mirror_apply(mirror, entry);
		mirror->seen = entry->revision;
		if (tfs_view_find(&mirror->record.view, node->membership.self.incarnation))
			tfs_view_copy(&node->membership.view, &mirror->record.view);
	}
}

/* Returns whether it had something to write, and etcd would have taken that. */
static bool act(struct fixture *fixture, struct node *node)
{
	struct tfs_etcd_change change = { 0 };
	enum tfs_etcd_need need;

	assert_int_equal(tfs_etcd_assess(&node->mirror, node->lease, false, &need, NULL), 0);
	if (need)
		tfs_etcd_plan(&node->mirror, node->lease, false, &change);

	bool is_taken = change.writes.count &&
			(!change.is_conditional || change.view_revision == fixture->view_revision);

	fixture->revision += is_taken;
	for (size_t i = 0; is_taken && i < change.writes.count; i++) {
		struct tfs_etcd_entry *write = &change.writes.items[i];

		write->revision = fixture->revision;
		if (write->kind == TFS_ETCD_VIEW)
			fixture->view_revision = fixture->revision;
		*tfs_etcd_entries_add(&fixture->log, write->kind, 0) = *write;
		write->value = (struct tfs_buf){ 0 };
	}
	tfs_etcd_entries_finish(&change.writes);
	return is_taken;
}

static bool hear_and_act(struct fixture *fixture, struct node *node)
{
	hear(fixture, node);

	bool has_written = act(fixture, node);

	hear(fixture, node);
	return has_written;
}

/* The node then gets another lease. */
static void lapse(struct fixture *fixture, struct node *node)
{
	struct tfs_etcd_entry *entry = tfs_etcd_entries_add(&fixture->log, TFS_ETCD_SIGN,
							    node->membership.self.incarnation);

	entry->is_gone = true;
	entry->revision = ++fixture->revision;
	node->lease++;
}

static struct node *ask_to_join(struct fixture *fixture, size_t index, const char *name)
{
	struct node *node = &fixture->nodes[index];

	node->membership.history = &fixture->history;
	node->membership.self =
		(struct tfs_member){ .incarnation = index + 1, .address = "[::1]:1" };
	tfs_copy_text(node->membership.self.name, sizeof(node->membership.self.name), name);
	node->mirror = (struct tfs_etcd_mirror){ &node->membership, { &fixture->secret, "/t/" } };
	node->lease = 100 * (index + 1);
	tfs_etcd_mirror_clear(&node->mirror);
	assert_true(hear_and_act(fixture, node));
	return node;
}

static bool counts_itself(struct fixture *fixture, struct node *node)
{
	hear(fixture, node);
	return tfs_etcd_mirror_counts_self(&node->mirror, node->lease);
}

/* Two members, which one view has admitted. */
static int setup(void **state)
{
	struct fixture *fixture = tfs_alloc(sizeof(*fixture));

	fixture->secret = (struct tfs_secret){ .values[0] = { "a secret", 8 }, .count = 1 };
	fixture->a = ask_to_join(fixture, 0, "a");
	fixture->b = ask_to_join(fixture, 1, "b");
	assert_true(hear_and_act(fixture, fixture->a));
	assert_true(counts_itself(fixture, fixture->a) && counts_itself(fixture, fixture->b));
	*state = fixture;
	return 0;
}

static int teardown(void **state)
{
	struct fixture *fixture = *state;

	for (size_t i = 0; i < NODES; i++) {
		tfs_etcd_mirror_finish(&fixture->nodes[i].mirror);
		tfs_membership_finish(&fixture->nodes[i].membership);
	}
	tfs_etcd_entries_finish(&fixture->log);
	free(fixture);
	return 0;
}

static void new_sign_does_not_count_while_another_can_still_find_it_away(void **state)
{
	struct fixture *fixture = *state;

	lapse(fixture, fixture->b);
	hear(fixture, fixture->a);
	assert_true(hear_and_act(fixture, fixture->b));
	assert_false(counts_itself(fixture, fixture->b));
	assert_true(act(fixture, fixture->a));
	hear(fixture, fixture->b);
	assert_true(fixture->b->membership.view.members[1].is_away);
}

static void new_sign_that_was_seen_in_time_needs_no_new_view(void **state)
{
	struct fixture *fixture = *state;
	uint64_t number = fixture->b->membership.view.number;

	lapse(fixture, fixture->b);
	hear(fixture, fixture->a);
	assert_true(hear_and_act(fixture, fixture->b));
	assert_true(hear_and_act(fixture, fixture->b));
	assert_true(counts_itself(fixture, fixture->b));
	assert_false(act(fixture, fixture->a));
	assert_int_equal(fixture->b->membership.view.number, number);
}

static void member_returns_only_once_it_has_seen_that_it_was_away(void **state)
{
	struct fixture *fixture = *state;

	lapse(fixture, fixture->b);
	assert_true(hear_and_act(fixture, fixture->a));
	assert_true(act(fixture, fixture->b));
	assert_false(hear_and_act(fixture, fixture->a));
	assert_true(hear_and_act(fixture, fixture->b));
	assert_true(hear_and_act(fixture, fixture->a));
	assert_true(counts_itself(fixture, fixture->b));
}

static void replaced_member_is_not_taken_for_a_joiner(void **state)
{
	struct fixture *fixture = *state;
	enum tfs_etcd_need need;

	lapse(fixture, fixture->b);

	struct node *heir = ask_to_join(fixture, 2, "b");

	assert_true(hear_and_act(fixture, fixture->a));
	heir->membership.has_left = true;
	assert_true(hear_and_act(fixture, heir));
	assert_true(act(fixture, fixture->b));
	assert_true(hear_and_act(fixture, fixture->a));
	assert_int_equal(fixture->a->membership.view.count, 1);
	hear(fixture, fixture->b);
	assert_int_equal(
		tfs_etcd_assess(&fixture->b->mirror, fixture->b->lease, false, &need, NULL),
		-ESTALE);
}

static void one_name_is_admitted_once_in_a_batch(void **state)
{
	struct fixture *fixture = *state;
	struct node *first = ask_to_join(fixture, 2, "c"), *second = ask_to_join(fixture, 3, "c");
	enum tfs_etcd_need need;

	assert_true(hear_and_act(fixture, fixture->a));
	assert_true(counts_itself(fixture, first));
	assert_false(counts_itself(fixture, second));
	assert_int_equal(tfs_etcd_assess(&second->mirror, second->lease, false, &need, NULL),
			 -EADDRINUSE);
	assert_false(hear_and_act(fixture, fixture->a));
}

static void joiner_that_gave_up_as_it_was_admitted_is_removed(void **state)
{
	struct fixture *fixture = *state;
	struct node *joiner = ask_to_join(fixture, 2, "c");

	hear(fixture, fixture->a);
	joiner->membership.has_left = true;
	assert_true(hear_and_act(fixture, joiner));
	assert_true(tfs_etcd_has_left(&joiner->mirror));
	lapse(fixture, joiner);
	assert_true(act(fixture, fixture->a));
	assert_true(hear_and_act(fixture, fixture->a));
	assert_int_equal(fixture->a->membership.view.count, 2);
	assert_int_equal(tfs_table_count(&fixture->a->mirror.descriptions), 2);
}

static void joiner_with_another_secret_is_not_admitted(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_secret other = { .values[0] = { "another secret", 14 }, .count = 1 };
	struct node *joiner = ask_to_join(fixture, 2, "c");
	struct tfs_etcd_entry *entry = tfs_etcd_entries_add(&fixture->log, TFS_ETCD_DESCRIPTION,
							    joiner->membership.self.incarnation);

	entry->revision = ++fixture->revision;
	tfs_etcd_description_encode(&joiner->membership.self, TFS_ETCD_JOIN, 0,
				    &(struct tfs_etcd_seal){ &other, "/t/" }, &entry->value);
	assert_false(hear_and_act(fixture, fixture->a));
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest cases[] = {
		CASE(new_sign_does_not_count_while_another_can_still_find_it_away),
		CASE(new_sign_that_was_seen_in_time_needs_no_new_view),
		CASE(member_returns_only_once_it_has_seen_that_it_was_away),
		CASE(replaced_member_is_not_taken_for_a_joiner),
		CASE(one_name_is_admitted_once_in_a_batch),
		CASE(joiner_that_gave_up_as_it_was_admitted_is_removed),
		CASE(joiner_with_another_secret_is_not_admitted),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
