#include "cluster/topology/topology.h"

#include <errno.h>
#include <string.h>

#include "common/alloc.h"
#include "common/text.h"

/* A member that needs a row. */
struct newcomer {
	const struct tfs_member *member;
	char network[TFS_NETWORK_MAX + 1]; /* empty where it has no say in the order */
	struct tfs_device_row row;
	bool has_partition; /* from a row that it had on the same host */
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

/* The row that the member asks for: without ids, and without a partition unless it chose one. */
static struct newcomer newcomer_of(const struct tfs_member *member)
{
	struct newcomer newcomer = { .member = member };
	struct tfs_host host;

	tfs_member_host(member, &host);
	newcomer.row = (struct tfs_device_row){
		.host = member->host,
		.fabric = tfs_host_fabric(&host),
		.gpus = tfs_host_gpu_set(&host),
		.partition = host.partition,
		.device_count = host.gpu_count,
		.chose_partition = host.has_partition,
	};
	tfs_copy_text(newcomer.row.name, sizeof(newcomer.row.name), member->name);
	if (!host.has_partition)
		tfs_copy_text(newcomer.network, sizeof(newcomer.network), host.network);
	return newcomer;
}

static bool has_same_gpus(const struct tfs_device_row *a, const struct tfs_device_row *b)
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
	int order = compare_numbers(a->row.partition, b->row.partition);

	return order ? order : compare_numbers(a->turn, b->turn);
}

static bool every_gpu_has_a_fabric(const struct tfs_device_table *devices)
{
	for (size_t i = 0; i < devices->count; i++)
		if (devices->rows[i].device_count && !devices->rows[i].fabric)
			return false;
	return true;
}

/* The first of `count` rows whose partition `row` belongs in, or NULL. */
static const struct tfs_device_row *find_neighbour(const struct tfs_device_row *rows, size_t count,
						   const struct tfs_device_row *row, bool by_fabric)
{
	const struct tfs_device_row *on_its_host = NULL;

	for (const struct tfs_device_row *other = rows; other < rows + count; other++) {
		if (other == row || other->chose_partition)
			continue;
		if (by_fabric && row->fabric && other->fabric) {
			if (row->fabric == other->fabric)
				return other;
		} else if (!on_its_host && row->host && row->host == other->host) {
			on_its_host = other;
		}
	}
	return on_its_host;
}

/* Only the first `known` rows of the device table have their partitions yet. */
static void place(struct tfs_device_table *devices, size_t known, struct tfs_device_row *row,
		  bool by_fabric)
{
	if (!row->chose_partition) {
		const struct tfs_device_row *neighbour =
			find_neighbour(devices->rows, known, row, by_fabric);

		row->partition = neighbour ? neighbour->partition : devices->next_partition;
	}
	devices->next_partition = (uint32_t)tfs_max(devices->next_partition, row->partition + 1);
}

/* A reboot or a move in the network changes no number. Only --partition does. */
static void refresh(struct tfs_device_table *devices, struct tfs_device_row *row,
		    const struct tfs_device_row *asked)
{
	row->host = asked->host;
	row->fabric = asked->fabric;
	if (row->chose_partition || asked->chose_partition) {
		row->chose_partition = asked->chose_partition;
		row->partition = asked->partition;
		place(devices, devices->count, row, every_gpu_has_a_fabric(devices));
	}
}

static void unseat(struct tfs_device_table *devices, struct tfs_device_row *row,
		   struct newcomer *newcomer)
{
	struct tfs_device_row *asked = &newcomer->row;

	asked->renumbered = newcomer->member->incarnation;
	if (!row->chose_partition && !asked->chose_partition && row->host == asked->host) {
		asked->partition = row->partition;
		newcomer->has_partition = true;
	}
	tfs_device_table_remove(devices, row);
}

/* Returns how many members need a row. Those with other GPUs than before lose the one they had. */
static size_t find_newcomers(struct tfs_view *view, struct newcomer *newcomers)
{
	size_t count = 0;

	for (size_t i = 0; i < view->count; i++) {
		struct newcomer newcomer = newcomer_of(&view->members[i]);
		struct tfs_device_row *row =
			tfs_device_table_find(&view->devices, newcomer.row.name);

		if (row && has_same_gpus(row, &newcomer.row)) {
			refresh(&view->devices, row, &newcomer.row);
			continue;
		}
		if (row)
			unseat(&view->devices, row, &newcomer);
		newcomers[count++] = newcomer;
	}
	return count;
}

/* Partitions count by first appearance, and ids by partition; hence the two sorts. */
static void add_newcomers(struct tfs_device_table *devices, struct newcomer *newcomers,
			  size_t count)
{
	size_t first = devices->count;

	qsort(newcomers, count, sizeof(*newcomers), by_position);
	for (size_t i = 0; i < count; i++)
		tfs_device_table_add(devices, &newcomers[i].row);

	bool by_fabric = every_gpu_has_a_fabric(devices);

	for (size_t i = 0; i < count; i++) {
		if (!newcomers[i].has_partition)
			place(devices, first + i, &devices->rows[first + i], by_fabric);
		newcomers[i].row = devices->rows[first + i];
		newcomers[i].turn = i;
	}
	qsort(newcomers, count, sizeof(*newcomers), by_partition);
	for (size_t i = 0; i < count; i++) {
		newcomers[i].row.first_device = devices->next_device;
		devices->next_device += newcomers[i].row.device_count;
		devices->rows[first + i] = newcomers[i].row;
	}
	devices->revision += count;
}

static bool is_taken(const struct tfs_view *view, const struct tfs_device_row *row)
{
	for (size_t i = 0; i < view->count; i++)
		if (!strcmp(view->members[i].name, row->name))
			return true;
	return false;
}

/* Their ids are not given out again. */
static void forget_oldest_absentees(struct tfs_view *view)
{
	struct tfs_device_table *devices = &view->devices;

	for (size_t i = 0; devices->count > TFS_DEVICE_ROWS_MAX && i < devices->count;)
		if (is_taken(view, &devices->rows[i]))
			i++;
		else
			tfs_device_table_remove(devices, &devices->rows[i]);
}

static bool is_encoded_as(const struct tfs_device_table *devices, const struct tfs_buf *encoded)
{
	struct tfs_buf own = { 0 };

	tfs_device_table_encode(devices, &own);

	bool is_same = own.size == encoded->size && !memcmp(own.data, encoded->data, own.size);

	tfs_buf_finish(&own);
	return is_same;
}

bool tfs_topology_number(struct tfs_view *view, size_t expected)
{
	struct newcomer *newcomers = tfs_alloc((view->count + 1) * sizeof(*newcomers));
	struct tfs_buf before = { 0 };

	tfs_device_table_encode(&view->devices, &before);
	if (view->devices.count < expected)
		tfs_device_table_finish(&view->devices);
	add_newcomers(&view->devices, newcomers, find_newcomers(view, newcomers));
	free(newcomers);
	forget_oldest_absentees(view);
	tfs_topology_apply(view);

	bool has_changed = !is_encoded_as(&view->devices, &before);

	tfs_buf_finish(&before);
	return has_changed;
}

bool tfs_topology_apply(struct tfs_view *view)
{
	bool is_complete = true;

	for (size_t i = 0; i < view->count; i++) {
		struct tfs_member *member = &view->members[i];
		const struct tfs_device_row *row =
			tfs_device_table_find(&view->devices, member->name);
		struct newcomer asked = newcomer_of(member);

		if (row && has_same_gpus(row, &asked.row)) {
			member->partition = row->partition;
			member->first_device = row->first_device;
		} else {
			is_complete = false;
		}
	}
	return is_complete;
}

/* On a tie the member's wins: a device table that descends from it would be the same, or longer. */
void tfs_topology_recover(struct tfs_view *view, const struct tfs_view *known)
{
	if (known->devices.count && known->devices.revision >= view->devices.revision)
		tfs_device_table_copy(&view->devices, &known->devices);
}
