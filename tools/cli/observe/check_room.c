/* Whether each node has room: in its pools, on its spill disk, and in the quotas of its steps. */
#include <inttypes.h>
#include <string.h>

#include "common/text.h"
#include "tools/cli/observe/ask.h"
#include "tools/cli/observe/checks.h"

#define NEARLY_FULL 0.9
#define STEPS_NAMED 3
#define DISK_ALIGNMENT 4096 /* of the blocks in a spill file */

/* A pool or the spill file, as its node's answers have it. */
struct tier {
	const char *node, *space;
	const json_t *row, *answers;
};

/* From a node's table `status`. "" if it has none, or has not answered. */
static const char *fact_of(const json_t *answers, const char *node, const char *name)
{
	const json_t *row = tfs_rows_find(tfs_answer_of(answers, "status", node), "NAME", name);

	return tfs_row_is(row, "VALUE", "-") ? "" : tfs_row_text(row, "VALUE");
}

/* Gives a check that has found nothing its one finding. */
static void conclude(struct tfs_checking *checking, enum tfs_verdict verdict, const char *mend,
		     const char *finding)
{
	if (checking->node->err)
		tfs_find(checking, TFS_VERDICT_ABSENT, "see the check named mount",
			 "there is no node to ask");
	else if (!json_array_size(checking->findings))
		tfs_find(checking, verdict, mend, "%s", finding);
}

/* USED counts each block's padding and the two others do not, so they share it by their sizes. */
static double padded(const json_t *row, const char *column)
{
	double unit = tfs_row_is(row, "SPACE", "disk") ? DISK_ALIGNMENT : TENSORFS_ALIGNMENT;
	double values = tfs_row_real(row, "KEPT") + tfs_row_real(row, "EVICTABLE");
	double most = values + tfs_row_real(row, "BLOCKS") * unit, used = tfs_row_real(row, "USED");

	return values > 0 ? tfs_row_real(row, column) / values * (used < most ? used : most) : 0;
}

static bool fills(const json_t *row, double bytes)
{
	return bytes > NEARLY_FULL * tfs_row_real(row, "CAPACITY") &&
	       tfs_row_real(row, "USED") > NEARLY_FULL * tfs_row_real(row, "CAPACITY");
}

static double unevictable(const json_t *row)
{
	return tfs_row_real(row, "USED") - padded(row, "EVICTABLE");
}

/* Pins are not summed, since several may be of one tensor. A node lists the largest first. */
static const json_t *largest_pin(const struct tier *tier)
{
	tfs_for_each_row (pin, tfs_answer_of(tier->answers, "holders", tier->node))
		if (tfs_row_is(pin, "SPACE", tier->space) && !tfs_row_is(pin, "KIND", "share") &&
		    !tfs_row_is(pin, "KIND", "withdrawing"))
			return pin;
	return NULL;
}

/* While the disk works and has room, published values can leave a pool too. */
static bool is_full(const struct tier *tier, const json_t *disk)
{
	bool can_spill = disk && tier->row != disk && !fills(disk, unevictable(disk)) &&
			 !*fact_of(tier->answers, tier->node, "spill-fault");

	return fills(tier->row,
		     unevictable(tier->row) - (can_spill ? padded(tier->row, "KEPT") : 0)) ||
	       fills(tier->row, tfs_row_real(largest_pin(tier), "SIZE"));
}

static double by_size(const json_t *step)
{
	return tfs_row_real(step, "size");
}

static void name_steps(const struct tier *tier, const char *column, struct tfs_why *finding)
{
	json_t *steps = json_array();

	tfs_for_each_row (row, tfs_answer_of(tier->answers, "steps", tier->node))
		if (tfs_is_step_row(row) && tfs_row_count(row, column))
			json_array_append_new(steps, json_pack("{sO so}", "step",
							       json_object_get(row, "STEP"), "size",
							       tfs_row_integer(row, column)));
	tfs_rows_sort(steps, by_size);
	tfs_rows_keep(steps, STEPS_NAMED);
	tfs_for_each_row (step, steps)
		tfs_why_set(finding, "%s%s %s (%s)", finding->text,
			    step == json_array_get(steps, 0) ? "; the steps that take most:" : ",",
			    tfs_row_text(step, "step"),
			    tfs_size_text(tfs_row_count(step, "size")).text);
	json_decref(steps);
}

static void name_pin(const json_t *pin, struct tfs_why *finding)
{
	struct tfs_word size = tfs_size_text(tfs_row_count(pin, "SIZE"));

	if (tfs_row_is(pin, "KIND", "sending"))
		tfs_why_set(finding, "%s; node %s is fetching %s", finding->text,
			    tfs_row_text(pin, "PEER"), size.text);
	else if (pin)
		tfs_why_set(finding, "%s; %s (pid %s) holds %s", finding->text,
			    tfs_row_text(pin, "COMMAND"), tfs_row_text(pin, "PID"), size.text);
}

static void report_full(struct tfs_checking *checking, const struct tier *tier, const json_t *disk)
{
	bool is_disk = tier->row == disk, is_host = !strcmp(tier->space, "host");
	const char *pool_flag = is_host ? "--host-memory" : "--gpu-memory";
	const json_t *pin = largest_pin(tier);
	struct tfs_why finding, mend;

	tfs_why_set(&finding,
		    "the %s %s of %s is full of what cannot be evicted: %s of %s is in use",
		    is_disk ? "spill" : tier->space, is_disk ? "file" : "pool", tier->node,
		    tfs_size_text(tfs_row_count(tier->row, "USED")).text,
		    tfs_size_text(tfs_row_count(tier->row, "CAPACITY")).text);
	name_steps(tier, is_disk ? "DISK" : is_host ? "HOST" : "GPU", &finding);
	name_pin(pin, &finding);
	tfs_why_set(&mend, "%sremove steps that are finished, or raise %s%s",
		    pin ? "release the pins that tensorfs status shows, " : "",
		    is_disk ? "--spill-size" : pool_flag, disk ? "" : ", or give the node --spill");
	tfs_find(checking, TFS_VERDICT_WARNING, mend.text, "%s", finding.text);
}

void tfs_check_pools(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	const char *name;
	json_t *rows;

	json_object_foreach (json_object_get(node->answers, "memory"), name, rows) {
		const json_t *disk = tfs_rows_find(rows, "SPACE", "disk");

		tfs_for_each_row (row, rows) {
			struct tier tier = { name, tfs_row_text(row, "SPACE"), row, node->answers };

			if (is_full(&tier, disk))
				report_full(checking, &tier, disk);
		}
	}
	conclude(checking, TFS_VERDICT_OK, NULL,
		 "every node that answers has room, or can make it");
}

static void check_disk(struct tfs_checking *checking, const char *node)
{
	const json_t *answers = checking->node->answers;
	const char *folder = fact_of(answers, node, "spill"),
		   *fault = fact_of(answers, node, "spill-fault");

	if (*fault)
		tfs_find(
			checking, TFS_VERDICT_FAILURE,
			"free space on that disk or lower --spill-size; if it has space, see dmesg there, and give --spill another disk",
			"on %s, %s", node, fault);
	else if (*folder)
		tfs_find(checking, TFS_VERDICT_OK, NULL,
			 "%s spills to %s; failed reads and writes so far: %s", node, folder,
			 fact_of(answers, node, "spill-failures"));
}

void tfs_check_spill(struct tfs_checking *checking)
{
	tfs_for_each_row (member, checking->node->members)
		check_disk(checking, tfs_row_text(member, "NAME"));
	conclude(checking, TFS_VERDICT_ABSENT,
		 "give a node --spill DIR to hold more than its pools do",
		 "no node that answers has a spill file");
}

static void check_quotas_of(struct tfs_checking *checking, const char *node)
{
	static const char mend[] =
		"remove keys of the step, or raise its quota with fs.configure(step, quota=BYTES)";
	uint64_t named = 0, unnamed = 0;

	tfs_for_each_row (step, tfs_answer_of(checking->node->answers, "full-steps", node)) {
		if (named++ >= STEPS_NAMED)
			unnamed += tfs_row_count(step, "STEPS");
		else
			tfs_find(checking, TFS_VERDICT_WARNING, mend,
				 "step %s is at its quota on %s: %s of %s cannot be evicted",
				 tfs_row_text(step, "STEP"), node,
				 tfs_size_text(tfs_row_count(step, "KEPT")).text,
				 tfs_size_text(tfs_row_count(step, "QUOTA")).text);
	}
	if (unnamed)
		tfs_find(checking, TFS_VERDICT_WARNING,
			 "compare KEPT with QUOTA in that node's .sys/steps",
			 "other steps at their quota on %s: %" PRIu64, node, unnamed);
}

void tfs_check_quotas(struct tfs_checking *checking)
{
	tfs_for_each_row (member, checking->node->members)
		check_quotas_of(checking, tfs_row_text(member, "NAME"));
	conclude(checking, TFS_VERDICT_OK, NULL,
		 "every step has room in its quota, or can make it");
}
