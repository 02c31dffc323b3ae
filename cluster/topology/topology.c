#include "cluster/topology/topology.h"

#include <errno.h>
#include <string.h>

#include "common/alloc.h"
#include "common/text.h"

/* A member that needs a seat. */
struct newcomer {
	const struct tfs_member *member;
	char network[TFS_NETWORK_MAX + 1]; /* empty where it has no say in the order */
	struct tfs_seat seat;
	bool has_partition; /* from a seat that it had on the same host */
	size_t turn;
};

int tfs_topology_check(const struct tfs_view *view, const struct tfs_member *joiner,
		       struct tfs_why *why)
{
	struct tfs_host own, other;

	tfs_member_host(joiner, &own);
	for (size_t i = 0; i < view->count; i++) {
		const struct tfs_member *member = &view->members[i];

		tfs_member_host(member, &other);
		if (other.has_partition != own.has_partition && !member->is_away &&
		    strcmp(member->name, joiner->name) != 0)
			return tfs_fail(
				why, -EINVAL,
				"node %s has --partition and node %s does not; give it to every node, or to none",
				own.has_partition ? joiner->name : member->name,
				own.has_partition ? member->name : joiner->name);
	}
	return 0;
}

/* The seat that the member asks for: without ids, and without a partition unless it chose one. */
static struct newcomer newcomer_of(const struct tfs_member *member)
{
	struct newcomer newcomer = { .member = member };
	struct tfs_host host;

	tfs_member_host(member, &host);
	newcomer.seat = (struct tfs_seat){
		.host = member->host,
		.fabric = tfs_host_fabric(&host),
		.gpus = tfs_host_gpu_set(&host),
		.partition = host.partition,
		.device_count = host.gpu_count,
		.chose_partition = host.has_partition,
	};
	tfs_copy_text(newcomer.seat.name, sizeof(newcomer.seat.name), member->name);
	if (!host.has_partition)
		tfs_copy_text(newcomer.network, sizeof(newcomer.network), host.network);
	return newcomer;
}

static bool has_same_gpus(const struct tfs_seat *a, const struct tfs_seat *b)
{
	return a->gpus == b->gpus && a->device_count == b->device_count;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* Level by level, so a comma sorts before every letter, and after the end. */
static unsigned rank_of(char letter)
{
	return letter == ',' ? 1 : 2 * (unsigned)(unsigned char)letter;
}

static int compare_networks(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return compare_numbers(rank_of(*a), rank_of(*b));
}

/* Task and name stand for XLA's process id. Numbers in them count by value: 2 is before 10. */
static int by_position(const void *one, const void *other)
{
	const struct newcomer *a = one, *b = other;
	int order = compare_networks(a->network, b->network);

	if (!order)
		order = compare_numbers(!*a->member->task, !*b->member->task);
	if (!order)
		order = strverscmp(a->member->task, b->member->task);
	return order ? order : strverscmp(a->member->name, b->member->name);
}

static int by_partition(const void *one, const void *other)
{
	const struct newcomer *a = one, *b = other;
	int order = compare_numbers(a->seat.partition, b->seat.partition);

	return order ? order : compare_numbers(a->turn, b->turn);
}

static bool every_gpu_has_a_fabric(const struct tfs_ledger *ledger)
{
	for (size_t i = 0; i < ledger->count; i++)
		if (ledger->seats[i].device_count && !ledger->seats[i].fabric)
			return false;
	return true;
}

/* The first of `count` seats whose partition `seat` belongs in, or NULL. */
static const struct tfs_seat *find_neighbour(const struct tfs_seat *seats, size_t count,
					     const struct tfs_seat *seat, bool by_fabric)
{
	const struct tfs_seat *on_its_host = NULL;

	for (const struct tfs_seat *other = seats; other < seats + count; other++) {
		if (other == seat || other->chose_partition)
			continue;
		if (by_fabric && seat->fabric && other->fabric) {
			if (seat->fabric == other->fabric)
				return other;
		} else if (!on_its_host && seat->host && seat->host == other->host) {
			on_its_host = other;
		}
	}
	return on_its_host;
}

/* Only the first `known` seats of the ledger have their partitions yet. */
static void place(struct tfs_ledger *ledger, size_t known, struct tfs_seat *seat, bool by_fabric)
{
	if (!seat->chose_partition) {
		const struct tfs_seat *neighbour =
			find_neighbour(ledger->seats, known, seat, by_fabric);

		seat->partition = neighbour ? neighbour->partition : ledger->next_partition;
	}
	ledger->next_partition = (uint32_t)tfs_max(ledger->next_partition, seat->partition + 1);
}

/* A reboot or a move in the network changes no number. Only --partition does. */
static void refresh(struct tfs_ledger *ledger, struct tfs_seat *seat, const struct tfs_seat *asked)
{
	seat->host = asked->host;
	seat->fabric = asked->fabric;
	if (seat->chose_partition || asked->chose_partition) {
		seat->chose_partition = asked->chose_partition;
		seat->partition = asked->partition;
		place(ledger, ledger->count, seat, every_gpu_has_a_fabric(ledger));
	}
}

static void unseat(struct tfs_ledger *ledger, struct tfs_seat *seat, struct newcomer *newcomer)
{
	struct tfs_seat *asked = &newcomer->seat;

	asked->renumbered = newcomer->member->incarnation;
	if (!seat->chose_partition && !asked->chose_partition && seat->host == asked->host) {
		asked->partition = seat->partition;
		newcomer->has_partition = true;
	}
	tfs_ledger_remove(ledger, seat);
}

/* Returns how many members need a seat. Those with other GPUs than before lose the one they had. */
static size_t find_newcomers(struct tfs_view *view, struct newcomer *newcomers)
{
	size_t count = 0;

	for (size_t i = 0; i < view->count; i++) {
		struct newcomer newcomer = newcomer_of(&view->members[i]);
		struct tfs_seat *seat = tfs_ledger_find(&view->ledger, newcomer.seat.name);

		if (seat && has_same_gpus(seat, &newcomer.seat)) {
			refresh(&view->ledger, seat, &newcomer.seat);
			continue;
		}
		if (seat)
			unseat(&view->ledger, seat, &newcomer);
		newcomers[count++] = newcomer;
	}
	return count;
}

/* Partitions count by first appearance, and ids by partition; hence the two sorts. */
static void seat_newcomers(struct tfs_ledger *ledger, struct newcomer *newcomers, size_t count)
{
	size_t first = ledger->count;

	qsort(newcomers, count, sizeof(*newcomers), by_position);
	for (size_t i = 0; i < count; i++)
		tfs_ledger_add(ledger, &newcomers[i].seat);

	bool by_fabric = every_gpu_has_a_fabric(ledger);

	for (size_t i = 0; i < count; i++) {
		if (!newcomers[i].has_partition)
			place(ledger, first + i, &ledger->seats[first + i], by_fabric);
		newcomers[i].seat = ledger->seats[first + i];
		newcomers[i].turn = i;
	}
	qsort(newcomers, count, sizeof(*newcomers), by_partition);
	for (size_t i = 0; i < count; i++) {
		newcomers[i].seat.first_device = ledger->next_device;
		ledger->next_device += newcomers[i].seat.device_count;
		ledger->seats[first + i] = newcomers[i].seat;
	}
	ledger->revision += count;
}

static bool is_taken(const struct tfs_view *view, const struct tfs_seat *seat)
{
	for (size_t i = 0; i < view->count; i++)
		if (!strcmp(view->members[i].name, seat->name))
			return true;
	return false;
}

/* Their ids are not given out again. */
static void forget_oldest_absentees(struct tfs_view *view)
{
	struct tfs_ledger *ledger = &view->ledger;

	for (size_t i = 0; ledger->count > TFS_SEATS_MAX && i < ledger->count;)
		if (is_taken(view, &ledger->seats[i]))
			i++;
		else
			tfs_ledger_remove(ledger, &ledger->seats[i]);
}

static bool is_encoded_as(const struct tfs_ledger *ledger, const struct tfs_buf *encoded)
{
	struct tfs_buf own = { 0 };

	tfs_ledger_encode(ledger, &own);

	bool is_same = own.size == encoded->size && !memcmp(own.data, encoded->data, own.size);

	tfs_buf_finish(&own);
	return is_same;
}

bool tfs_topology_number(struct tfs_view *view, size_t expected)
{
	struct newcomer *newcomers = tfs_alloc((view->count + 1) * sizeof(*newcomers));
	struct tfs_buf before = { 0 };

	tfs_ledger_encode(&view->ledger, &before);
	if (view->ledger.count < expected)
		tfs_ledger_finish(&view->ledger);
	seat_newcomers(&view->ledger, newcomers, find_newcomers(view, newcomers));
	free(newcomers);
	forget_oldest_absentees(view);
	tfs_topology_apply(view);

	bool has_changed = !is_encoded_as(&view->ledger, &before);

	tfs_buf_finish(&before);
	return has_changed;
}

bool tfs_topology_apply(struct tfs_view *view)
{
	bool is_complete = true;

	for (size_t i = 0; i < view->count; i++) {
		struct tfs_member *member = &view->members[i];
		const struct tfs_seat *seat = tfs_ledger_find(&view->ledger, member->name);
		struct newcomer asked = newcomer_of(member);

		if (seat && has_same_gpus(seat, &asked.seat)) {
			member->partition = seat->partition;
			member->first_device = seat->first_device;
		} else {
			is_complete = false;
		}
	}
	return is_complete;
}

/* On a tie the member's wins: a ledger that descends from it would be the same, or longer. */
void tfs_topology_recover(struct tfs_view *view, const struct tfs_view *known)
{
	if (known->ledger.count && known->ledger.revision >= view->ledger.revision)
		tfs_ledger_copy(&view->ledger, &known->ledger);
}
