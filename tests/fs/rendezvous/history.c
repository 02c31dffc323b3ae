/* What users are promised, checked against all the calls that a simulated cluster has served. */
#include <inttypes.h>

#include "tests/fs/rendezvous/sim.h"

void sim_breach(struct sim *sim, enum sim_promise promise, const char *format, ...)
{
	char text[4 * SIM_TEXT_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sim->breaches |= promise;
	if (!sim->expects_breaches)
		fail_msg("%s", text);
}

static bool has_same_key(const struct sim_call *a, const struct sim_call *b)
{
	return !strcmp(a->step, b->step) && !strcmp(a->key, b->key);
}

static bool removes(const struct sim_call *call)
{
	return call->request.verb == TFS_UNLINK || call->request.verb == TFS_TAKE;
}

static const struct sim_call *find_publish(const struct sim_call *read)
{
	tfs_list_for_each (call, &read->sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH && !strcmp(call->value, read->value) &&
		    has_same_key(call, read) && call->started < read->finished)
			return call;
	return NULL;
}

/* A partition excuses only a replacement or removal that was made while it lasted. */
static bool ends_for_good(const struct sim_call *call, const struct sim_call *publish)
{
	return (removes(call) || call->request.verb == TFS_PUBLISH) && !publish->status &&
	       publish->finished < call->started && !call->overlaps_partition;
}

static void check_value(const struct sim_call *read)
{
	const struct sim_call *publish = find_publish(read);
	bool is_edge = !strcmp(read->key, SIM_EDGE);

	if (!publish) {
		sim_breach(read->sim, SIM_READS_WHAT_WAS_PUBLISHED, "%s was never published as %s",
			   read->value, read->key);
		return;
	}
	tfs_list_for_each (other, &read->sim->calls, struct sim_call, link) {
		if (other == read || other->status || !has_same_key(other, read))
			continue;
		if (is_edge && read->request.verb == TFS_TAKE && other->request.verb == TFS_TAKE &&
		    !strcmp(read->value, other->value))
			sim_breach(read->sim, SIM_DELIVERS_ONCE, "%s was delivered twice",
				   read->value);
		if (!is_edge && ends_for_good(other, publish) && other->finished < read->started)
			sim_breach(read->sim, SIM_NEVER_COMES_BACK,
				   "call %" PRIu64 " read %s, which call %" PRIu64 " had ended",
				   read->started, read->value, other->started);
	}
}

static bool may_have_been_removed(const struct sim_call *publish, const struct sim_call *read)
{
	tfs_list_for_each (call, &read->sim->calls, struct sim_call, link) {
		bool undoes =
			has_same_key(call, read) &&
			(removes(call) || (call->request.verb == TFS_PUBLISH && call->status));

		if ((undoes || call->request.verb == TFS_REMOVE_STEP) &&
		    call->finished > publish->started && call->started < read->finished)
			return true;
	}
	return false;
}

static void check_absence(const struct sim_call *read)
{
	tfs_list_for_each (call, &read->sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH && !call->status &&
		    has_same_key(call, read) && call->finished < read->started &&
		    !may_have_been_removed(call, read))
			sim_breach(read->sim, SIM_NEVER_MISSES, "call %" PRIu64 " missed %s: %s",
				   read->started, call->value, read->why);
}

static bool has_created(const struct sim_call *call)
{
	return call->request.verb == TFS_PUBLISH && call->request.flags & TENSORFS_EXCLUSIVE &&
	       !call->status;
}

/* Keys that are created exclusively are never removed, but may be lost with their owner. */
static void check_winner(const struct sim_call *winner)
{
	tfs_list_for_each (earlier, &winner->sim->calls, struct sim_call, link)
		if (has_created(earlier) && has_same_key(earlier, winner) &&
		    earlier->finished < winner->finished &&
		    (!earlier->crashed || earlier->crashed > winner->finished))
			sim_breach(winner->sim, SIM_HAS_ONE_WINNER,
				   "calls %" PRIu64 " and %" PRIu64 " both created %s",
				   earlier->started, winner->started, winner->key);
}

static bool is_in_era(const struct sim_call *call, uint64_t era)
{
	return call->first_era == era && call->last_era == era;
}

/* Every add is of one, so no sum comes twice, none goes back, and none outruns the adds. */
static void check_sum(const struct sim_call *add)
{
	long sum = strtol(add->value, NULL, 10), tries = 0;

	tfs_list_for_each (other, &add->sim->calls, struct sim_call, link) {
		if (other->request.verb != TFS_UPDATE || !has_same_key(other, add))
			continue;
		tries += other->started < add->finished;
		if (other == add || other->status || !is_in_era(add, other->first_era) ||
		    !is_in_era(other, add->first_era))
			continue;

		long its_sum = strtol(other->value, NULL, 10);

		if (its_sum == sum || (other->finished < add->started && its_sum > sum))
			sim_breach(add->sim, SIM_COUNTS_ONCE,
				   "call %" PRIu64 " counted to %ld, and call %" PRIu64 " to %ld",
				   other->started, its_sum, add->started, sum);
	}
	if (sum < 1 || sum > tries)
		sim_breach(add->sim, SIM_COUNTS_ONCE, "%ld adds counted to %ld", tries, sum);
}

static void check_call(const struct sim_call *call, bool had_faults)
{
	enum tfs_verb verb = call->request.verb;
	bool reads = verb == TFS_GET || verb == TFS_TAKE;
	bool may_time_out = reads || call->request.flags & TFS_FAIL_FAST ||
			    ((verb == TFS_WAIT_REPLICAS || verb == TFS_UPDATE) && had_faults);

	if (call->status == SIM_WAITING || (call->status == -ETIMEDOUT && !may_time_out))
		sim_breach(call->sim, SIM_COMPLETES_ONCE, "call %" PRIu64 " was never answered",
			   call->started);
	else if (reads && !call->status)
		check_value(call);
	else if (verb == TFS_UPDATE && !call->status)
		check_sum(call);
	else if (verb == TFS_UPDATE && !had_faults)
		sim_breach(call->sim, SIM_NEVER_MISSES, "call %" PRIu64 " failed: %s",
			   call->started, call->why);
	else if (has_created(call))
		check_winner(call);
	else if (!had_faults && verb == TFS_GET && call->status != -EINTR &&
		 strcmp(call->key, SIM_EDGE) != 0)
		check_absence(call);
}

void sim_check_history(struct sim *sim, bool had_faults)
{
	tfs_list_for_each (call, &sim->calls, struct sim_call, link)
		check_call(call, had_faults);
}

/* Key by key, since removing the steps would sweep a stray copy away too. */
void sim_check_leaks(struct sim *sim)
{
	tfs_list_for_each (call, &sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH || call->request.verb == TFS_UPDATE)
			sim_do(sim, 0,
			       (struct tfs_request){ TFS_UNLINK, .step = call->step,
						     .key = call->key },
			       NULL);
	if (sim->blocks)
		sim_breach(sim, SIM_LEAKS_NOTHING, "%zu blocks are left", sim->blocks);
	for (size_t node = 0; node < sim->size; node++) {
		if (!sim->nodes[node].is_up)
			continue;

		struct tfs_core_counts counts = sim_counts(sim, node);

		if (counts.owned || counts.copies || counts.waiters || counts.homed)
			sim_breach(sim, SIM_LEAKS_NOTHING, "n%zu still has keys or waiters", node);
	}
}
