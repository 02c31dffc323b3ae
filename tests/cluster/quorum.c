/* What a lead counts, as its members go quiet. The lead is incarnation 1. */
#include <setjmp.h>
#include <stdarg.h>

#include "cluster/quorum.h"

#include <cmocka.h>

#define MEMBERS 5

struct lead {
	struct tfs_view view;
	struct tfs_quorum quorum;
};

static struct lead lead_of_five(uint64_t away)
{
	struct lead lead = { .view.number = 1 };

	for (uint64_t id = 1; id <= MEMBERS; id++)
		tfs_view_add(&lead.view, &(struct tfs_member){ .incarnation = id,
							       .is_lead = id == 1,
							       .is_away = id == away });
	tfs_quorum_follow(&lead.quorum, &lead.view);
	return lead;
}

/* Members up to `confirmers` install the new view, if the lead may make one. */
static bool lose(struct lead *lead, uint64_t node, uint64_t confirmers)
{
	tfs_quorum_set_heard(&lead->quorum, node, false);
	if (!tfs_tally_is_enough(tfs_quorum_tally(&lead->quorum)))
		return false;
	tfs_view_find(&lead->view, node)->is_away = true;
	lead->view.number++;
	tfs_quorum_follow(&lead->quorum, &lead->view);
	for (uint64_t id = 2; id <= confirmers; id++)
		tfs_quorum_confirm(&lead->quorum, &lead->view, id, lead->view.number);
	return true;
}

static void finish(struct lead *lead)
{
	tfs_quorum_finish(&lead->quorum);
	tfs_view_finish(&lead->view);
}

static void confirmed_losses_can_leave_the_lead_alone(void **state)
{
	struct lead lead = lead_of_five(0);

	for (uint64_t node = MEMBERS; node > 1; node--)
		assert_true(lose(&lead, node, node - 1));
	assert_int_equal(tfs_quorum_tally(&lead.quorum).of, 1);
	finish(&lead);
}

static void minority_cannot_shrink_its_way_to_a_majority(void **state)
{
	struct lead lead = lead_of_five(0);

	assert_true(lose(&lead, 5, 2));
	assert_true(lose(&lead, 4, 2));
	assert_false(lose(&lead, 3, 2));
	tfs_quorum_set_heard(&lead.quorum, 5, true);
	assert_true(tfs_tally_is_enough(tfs_quorum_tally(&lead.quorum)));
	finish(&lead);
}

static void confirmation_revives_only_a_member_that_the_link_has_not_judged(void **state)
{
	struct lead lead = lead_of_five(5);

	assert_int_equal(tfs_quorum_tally(&lead.quorum).of, 4);
	tfs_quorum_set_heard(&lead.quorum, 4, false);
	tfs_quorum_confirm(&lead.quorum, &lead.view, 4, 1);
	tfs_quorum_confirm(&lead.quorum, &lead.view, 5, 1);
	assert_false(tfs_quorum_hears(&lead.quorum, 4));
	assert_true(tfs_quorum_hears(&lead.quorum, 5));
	finish(&lead);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(confirmed_losses_can_leave_the_lead_alone),
		cmocka_unit_test(minority_cannot_shrink_its_way_to_a_majority),
		cmocka_unit_test(confirmation_revives_only_a_member_that_the_link_has_not_judged),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
