#include "cluster/quorum.h"

#include "common/alloc.h"

static struct tfs_voter *find(const struct tfs_quorum *quorum, uint64_t node)
{
	for (size_t i = 0; i < quorum->count; i++)
		if (quorum->voters[i].incarnation == node)
			return &quorum->voters[i];
	return NULL;
}

void tfs_quorum_finish(struct tfs_quorum *quorum)
{
	free(quorum->voters);
	*quorum = (struct tfs_quorum){ 0 };
}

static void discount_if_confirmed(struct tfs_quorum *quorum, const struct tfs_view *view)
{
	struct tfs_tally tally = { 0 };

	for (size_t i = 0; i < quorum->count; i++) {
		const struct tfs_voter *voter = &quorum->voters[i];

		tally.of += voter->counts;
		tally.heard += voter->counts &&
			       (view->members[i].is_lead || voter->confirmed == view->number);
	}
	for (size_t i = 0; i < quorum->count && tfs_tally_is_enough(tally); i++)
		quorum->voters[i].counts = !view->members[i].is_away;
}

void tfs_quorum_follow(struct tfs_quorum *quorum, const struct tfs_view *view)
{
	struct tfs_voter *voters = tfs_alloc(view->count * sizeof(*voters));

	for (size_t i = 0; i < view->count; i++) {
		const struct tfs_member *member = &view->members[i];
		const struct tfs_voter *known = find(quorum, member->incarnation);

		voters[i] = known ? *known
				  : (struct tfs_voter){ .incarnation = member->incarnation,
							.is_heard = !member->is_away,
							.is_doubted = member->is_away };
		voters[i].counts |= !member->is_away;
	}
	free(quorum->voters);
	*quorum = (struct tfs_quorum){ voters, view->count };
	discount_if_confirmed(quorum, view);
}

void tfs_quorum_set_heard(struct tfs_quorum *quorum, uint64_t node, bool is_heard)
{
	struct tfs_voter *voter = find(quorum, node);

	if (!voter)
		return;
	voter->is_heard = is_heard;
	voter->is_doubted = false;
}

void tfs_quorum_confirm(struct tfs_quorum *quorum, const struct tfs_view *view, uint64_t node,
			uint64_t view_number)
{
	struct tfs_voter *voter = find(quorum, node);

	if (!voter)
		return;
	if (voter->is_doubted)
		tfs_quorum_set_heard(quorum, node, true);
	voter->confirmed = view_number;
	discount_if_confirmed(quorum, view);
}

bool tfs_quorum_hears(const struct tfs_quorum *quorum, uint64_t node)
{
	const struct tfs_voter *voter = find(quorum, node);

	return voter && voter->is_heard;
}

struct tfs_tally tfs_quorum_tally(const struct tfs_quorum *quorum)
{
	struct tfs_tally tally = { 0 };

	for (size_t i = 0; i < quorum->count; i++) {
		tally.heard += quorum->voters[i].is_heard;
		tally.of += quorum->voters[i].is_heard || quorum->voters[i].counts;
	}
	return tally;
}
