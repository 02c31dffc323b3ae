/* One node's membership, with the test playing all the others. */
#include "cluster/membership.h"
#include "common/text.h"
#include "tests/fixtures/folder.h"

#define LEAD 1
#define LEAVE "\3"

struct fixture {
	struct tfs_membership membership;
	struct tfs_history history;
	struct folder *folder;
	size_t sent, installed;
};

static void on_send(struct tfs_membership *membership, uint64_t node, struct tfs_bytes message)
{
	((struct fixture *)membership)->sent++;
}

static void on_meet(struct tfs_membership *membership, const struct tfs_member *member)
{
	assert_int_not_equal(member->incarnation, membership->self.incarnation);
}

static void on_install(struct tfs_membership *membership, const struct tfs_view *old)
{
	assert_true(membership->view.number > old->number);
	((struct fixture *)membership)->installed++;
}

static struct tfs_member member_of(uint64_t incarnation, const char *name, const char *address)
{
	struct tfs_member member = { .incarnation = incarnation };

	tfs_copy_text(member.name, sizeof(member.name), name);
	tfs_copy_text(member.address, sizeof(member.address), address);
	return member;
}

static int admit(struct fixture *fixture, uint64_t incarnation, const char *name,
		 const char *address)
{
	struct tfs_member joiner = member_of(incarnation, name, address);

	return tfs_membership_admit(&fixture->membership, &joiner, &(struct tfs_view){ 0 },
				    &fixture->folder->why);
}

/* A lead, in view 2, with one member. */
static int setup(void **state)
{
	static const struct tfs_membership_ops ops = { on_send, on_meet, on_install };
	struct fixture *fixture = tfs_alloc(sizeof(*fixture));

	fixture->folder = folder_create();
	assert_int_equal(tfs_history_load(&fixture->history, fixture->folder->db, NULL), 0);
	fixture->membership =
		(struct tfs_membership){ &ops, &fixture->history, member_of(LEAD, "a", "[::1]:1") };
	tfs_membership_found(&fixture->membership, &(struct tfs_view){ .number = 1 });
	assert_int_equal(admit(fixture, 2, "b", "[::1]:2"), 0);
	*state = fixture;
	return 0;
}

static int teardown(void **state)
{
	struct fixture *fixture = *state;

	tfs_membership_finish(&fixture->membership);
	tfs_history_finish(&fixture->history);
	folder_destroy(fixture->folder);
	free(fixture);
	return 0;
}

#define lead_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static void each_joiner_makes_one_view_that_everyone_is_sent(void **state)
{
	struct fixture *fixture = *state;

	fixture->sent = 0;
	assert_int_equal(admit(fixture, 3, "c", "[::1]:3"), 0);
	assert_int_equal(admit(fixture, 3, "c", "[::1]:3"), 0);
	assert_int_equal(fixture->membership.view.number, 3);
	assert_int_equal(fixture->membership.view.count, 3);
	assert_int_equal(fixture->sent, 2);
}

static void name_is_taken_until_its_node_is_away(void **state)
{
	struct fixture *fixture = *state;

	assert_int_equal(admit(fixture, 3, "a", "[::1]:3"), -EEXIST);
	assert_int_equal(admit(fixture, 3, "b", "[::1]:3"), -EADDRINUSE);
	assert_contains(fixture->folder->why.text, "--name");
	tfs_membership_set_reachable(&fixture->membership, 2, false);
	assert_int_equal(admit(fixture, 3, "b", "[::1]:3"), 0);
	assert_int_equal(admit(fixture, 2, "b", "[::1]:2"), -ESTALE);
}

static void joiner_at_the_same_address_is_a_restart(void **state)
{
	struct fixture *fixture = *state;

	assert_int_equal(admit(fixture, 3, "b", "[::1]:2"), 0);
	assert_null(tfs_view_find(&fixture->membership.view, 2));
	assert_true(tfs_history_saw_end(&fixture->history, 2));
}

static void silence_does_not_end_an_incarnation_but_leaving_does(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_membership *membership = &fixture->membership;

	tfs_membership_set_reachable(membership, 2, false);
	assert_true(tfs_view_find(&membership->view, 2)->is_away);
	tfs_membership_set_reachable(membership, 2, true);
	assert_false(tfs_view_find(&membership->view, 2)->is_away);
	assert_int_equal(tfs_membership_receive(membership, 2, unit_bytes(LEAVE)), 0);
	assert_null(tfs_view_find(&membership->view, 2));
}

static void lead_that_keeps_silent_members_still_takes_others_back(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_membership *membership = &fixture->membership;

	assert_int_equal(admit(fixture, 3, "c", "[::1]:3"), 0);
	assert_int_equal(admit(fixture, 4, "d", "[::1]:4"), 0);
	tfs_membership_set_reachable(membership, 2, false);
	tfs_membership_keep_silent(membership, true);
	tfs_membership_set_reachable(membership, 3, false);
	assert_true(tfs_view_find(&membership->view, 2)->is_away);
	tfs_membership_set_reachable(membership, 2, true);
	assert_false(tfs_view_find(&membership->view, 2)->is_away);
	assert_false(tfs_view_find(&membership->view, 3)->is_away);
	tfs_membership_keep_silent(membership, false);
	assert_true(tfs_view_find(&membership->view, 3)->is_away);
}

static void restarted_lead_learns_the_others_from_a_joiner(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_member members[] = { member_of(7, "a", "[::1]:1"), member_of(8, "c", "[::1]:3"),
					member_of(9, "d", "[::1]:4") };
	struct tfs_view known = { 50, TFS_COUNT(members), members };

	members[0].is_lead = true;
	assert_int_equal(tfs_membership_admit(&fixture->membership, &members[1], &known, NULL), 0);
	assert_int_equal(fixture->membership.view.number, 51);
	assert_non_null(tfs_view_find(&fixture->membership.view, 9));
	assert_null(tfs_view_find(&fixture->membership.view, 7));
}

static int offer(struct fixture *fixture, uint64_t number, uint64_t member, size_t bytes_missing)
{
	struct tfs_member only = member_of(member, "a", "");
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, 1);
	tfs_view_encode(&(struct tfs_view){ number, 1, &only }, &message);
	message.size -= bytes_missing;

	int err = tfs_membership_receive(&fixture->membership, 2, tfs_buf_bytes(&message));

	tfs_buf_finish(&message);
	return err;
}

static void member_adopts_only_whole_newer_views_that_list_it(void **state)
{
	struct fixture *fixture = *state;

	fixture->installed = 0;
	fixture->membership.self.is_lead = false;
	assert_int_equal(offer(fixture, 2, LEAD, 0), 0);
	assert_int_equal(offer(fixture, 9, 2, 0), 0);
	assert_int_equal(offer(fixture, 9, LEAD, 1), -EPROTO);
	assert_int_equal(tfs_membership_receive(&fixture->membership, 2, unit_bytes("?")), -EPROTO);
	assert_int_equal(fixture->installed, 0);
	assert_int_equal(offer(fixture, 9, LEAD, 0), 0);
	assert_int_equal(fixture->membership.view.number, 9);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		lead_test(each_joiner_makes_one_view_that_everyone_is_sent),
		lead_test(name_is_taken_until_its_node_is_away),
		lead_test(joiner_at_the_same_address_is_a_restart),
		lead_test(silence_does_not_end_an_incarnation_but_leaving_does),
		lead_test(lead_that_keeps_silent_members_still_takes_others_back),
		lead_test(restarted_lead_learns_the_others_from_a_joiner),
		lead_test(member_adopts_only_whole_newer_views_that_list_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
