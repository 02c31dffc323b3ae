/* Whether the node answers, and whether it and its peers hear each other. */
#include <errno.h>
#include <string.h>

#include "common/names.h"
#include "tools/cli/observe/ask.h"
#include "tools/cli/observe/checks.h"

static const char *mend_for_frozen(const json_t *status)
{
	if (tfs_row_is(status, "frozen", "no-lease"))
		return "bring etcd back, or this node's way to it";
	if (tfs_row_is(status, "frozen", "no-lead"))
		return "mount the lead again";
	return "bring the others back, or give them up with tensorfs nodes --forget";
}

void tfs_check_mount(struct tfs_examination *examination)
{
	const struct tfs_patient *patient = examination->patient;
	const json_t *status = patient->status;
	bool is_expected = patient->is_named || patient->err != -EINVAL;

	if (patient->err) {
		tfs_find_why(examination, is_expected ? TFS_VERDICT_FAILURE : TFS_VERDICT_ABSENT,
			     patient->err == -EACCES
				     ? "ask its owner to mount it with --allow-group"
				     : "start a node with tensorfs mount, or name its folder",
			     &patient->why);
		return;
	}
	tfs_find(examination, TFS_VERDICT_OK, NULL, "node %s answers at %s, and has %s",
		 tfs_row_text(status, "name"), patient->mount, tfs_row_text(status, "transports"));
	if (!tfs_row_is(status, "frozen", "no"))
		tfs_find(examination, TFS_VERDICT_FAILURE, mend_for_frozen(status),
			 "the view is frozen (%s): nobody can join, and no failed node is replaced",
			 tfs_row_text(status, "frozen"));
}

/* Those that answered, and that cannot reach `name`. */
static struct tfs_names deaf_to(const json_t *complaints, const char *name)
{
	struct tfs_names deaf = { 0 };

	tfs_for_each_row (complaint, complaints)
		if (tfs_row_is(complaint, "NAME", name))
			tfs_names_add(&deaf, tfs_row_text(complaint, "NODE"));
	return deaf;
}

static void check_member(struct tfs_examination *examination, const json_t *member,
			 const json_t *complaints)
{
	const struct tfs_patient *patient = examination->patient;
	const char *name = tfs_row_text(member, "NAME"), *address = tfs_row_text(member, "ADDRESS");
	const json_t *status = tfs_answer_of(patient->answers, "status", name);
	const char *version = tfs_row_text(tfs_rows_find(status, "NAME", "version"), "VALUE");
	struct tfs_names deaf = deaf_to(complaints, name);
	struct tfs_why mend;

	tfs_why_set(
		&mend,
		"see that its daemon runs and that its port is open; if it is gone for good, tensorfs nodes --forget %s",
		name);
	if (!status)
		tfs_find(examination, TFS_VERDICT_FAILURE, mend.text, "%s at %s %s", name, address,
			 tfs_row_is(member, "STATE", "up") ? "did not answer within a second"
							   : "is unreachable");
	else if (deaf.count)
		tfs_find(
			examination, TFS_VERDICT_FAILURE,
			"open its port in the firewall, or give it an --advertise that all can reach",
			"%s at %s cannot be reached from %s", name, address, tfs_names_text(&deaf));
	else if (!tfs_row_is(patient->status, "version", version))
		tfs_find(examination, TFS_VERDICT_WARNING, "install one release on every node",
			 "%s at %s runs %s, and this node %s", name, address, version,
			 tfs_row_text(patient->status, "version"));
	else if (!tfs_row_is(patient->status, "name", name))
		tfs_find(examination, TFS_VERDICT_OK, NULL, "%s at %s answers", name, address);
}

void tfs_check_peers(struct tfs_examination *examination)
{
	const struct tfs_patient *patient = examination->patient;
	json_t *complaints = tfs_answers_join(patient->answers, "unheard");

	if (patient->err)
		tfs_find(examination, TFS_VERDICT_ABSENT, "see the check of the mount",
			 "there is no node to ask");
	else if (json_array_size(patient->members) == 1)
		tfs_find(examination, TFS_VERDICT_OK, NULL, "this node has none");
	tfs_for_each_row (member, patient->members)
		check_member(examination, member, complaints);
	json_decref(complaints);
}
