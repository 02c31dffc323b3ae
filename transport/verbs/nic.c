/* Finding and opening ports. */
#include "transport/verbs/nic.h"

#define XXH_INLINE_ALL
#include <endian.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "common/text.h"
#include "transport/exchange.h"
#include "transport/verbs/host.h"
#include "transport/verbs/queue.h"

/* The kernel hands over less than 64 KiB of table. Empty slots take no room in it. */
#define GIDS_MAX 1024
#define FULL_MEMBER 0x8000
#define REGION_SIZE_MIN (64 * TFS_KIB)
#define REGION_SIZE_MAX (2 * TFS_GIB)

struct gid_table {
	struct ibv_gid_entry entries[GIDS_MAX];
	struct tfs_gid gids[GIDS_MAX];
	uint8_t indexes[GIDS_MAX];
	size_t count;
};

/* Keeps the entries that this port may use. A queue pair names its GID in one byte. */
static int read_gids(const struct tfs_nic *nic, struct gid_table *table, struct tfs_why *why)
{
	int wanted = nic->all->config->gid_index;
	ssize_t count = tfs_ibv._ibv_query_gid_table(nic->context, table->entries, GIDS_MAX, 0,
						     sizeof(table->entries[0]));

	if (count < 0)
		return tfs_ibv_fail(why, (int)-count, nic->name, "list its GIDs");
	for (const struct ibv_gid_entry *entry = table->entries; count--; entry++) {
		struct tfs_gid *gid = &table->gids[table->count];

		if (entry->port_num != nic->port_number || entry->gid_index > UINT8_MAX ||
		    entry->gid_type > TFS_ROCE_V2 ||
		    (wanted >= 0 && entry->gid_index != (uint32_t)wanted))
			continue;
		memcpy(gid->bytes, entry->gid.raw, sizeof(gid->bytes));
		gid->fabric = (uint8_t)entry->gid_type;
		table->indexes[table->count++] = (uint8_t)entry->gid_index;
	}
	tfs_find_subnets(table->gids, table->count);
	return 0;
}

static int choose_gid(const struct tfs_nic *nic, struct tfs_nic_address *address,
		      struct tfs_why *why)
{
	struct gid_table *table = tfs_alloc(sizeof(*table));
	int err = read_gids(nic, table, why);
	int best = tfs_gid_choose(table->gids, table->count);

	if (best >= 0) {
		address->port.gid = table->gids[best];
		address->gid_index = table->indexes[best];
	} else if (!err && nic->all->config->gid_index >= 0) {
		err = tfs_fail(why, -EADDRNOTAVAIL,
			       "%s has no GID %d; give --rdma-gid one that ibv_devinfo -v lists",
			       nic->name, nic->all->config->gid_index);
	} else if (!err) {
		err = tfs_fail(why, -EADDRNOTAVAIL,
			       "%s has no GID; give its network interface an IP address",
			       nic->name);
	}
	free(table);
	return err;
}

/* Two limited members of a partition cannot talk, so the first full membership is preferred. */
static int choose_pkey(const struct tfs_nic *nic, uint16_t count, struct tfs_nic_address *address,
		       struct tfs_why *why)
{
	int wanted = nic->all->config->partition_key;
	bool is_found = false;
	__be16 entry;

	for (uint16_t i = 0;
	     i < count && !tfs_ibv.ibv_query_pkey(nic->context, nic->port_number, i, &entry); i++) {
		int key = be16toh(entry) & ~FULL_MEMBER;
		bool is_full = be16toh(entry) & FULL_MEMBER;

		if (!key || (wanted && key != wanted) || (is_found && !is_full))
			continue;
		address->pkey_index = i;
		is_found = true;
		if (is_full)
			break;
	}
	if (is_found || !wanted)
		return 0;
	return tfs_fail(
		why, -EADDRNOTAVAIL,
		"%s is not in partition %#x; give --rdma-pkey one of its pkeys in /sys/class/infiniband",
		nic->name, wanted);
}

int tfs_nic_query(const struct tfs_nic *nic, struct tfs_nic_address *address, struct tfs_why *why)
{
	struct ibv_port_attr port = { 0 };
	int error = (tfs_ibv.ibv_query_port)(nic->context, nic->port_number,
					     (struct _compat_ibv_port_attr *)&port);

	if (error)
		return tfs_ibv_fail(why, error, nic->name, "describe itself");
	if (port.state != IBV_PORT_ACTIVE && port.state != IBV_PORT_ACTIVE_DEFER)
		return tfs_fail(why, -ENETDOWN,
				"%s is down; check its cable, and its interface or subnet manager",
				nic->name);
	*address = (struct tfs_nic_address){ 0 };
	address->port = (struct tfs_port){
		.lid = port.lid,
		.message_max = port.max_msg_sz,
		.gbits = tfs_link_gbits(port.active_width, port.active_speed),
		.rail = XXH32(nic->name, strlen(nic->name), 0),
		.mtu = (uint8_t)port.active_mtu,
		.reads_served = (uint8_t)tfs_min((uint64_t)nic->limits.max_qp_rd_atom, UINT8_MAX),
		.needs_route = port.link_layer == IBV_LINK_LAYER_ETHERNET ||
			       (port.flags & IBV_QPF_GRH_REQUIRED),
	};

	int err = choose_pkey(nic, port.pkey_tbl_len, address, why);

	return err ? err : choose_gid(nic, address, why);
}

static int check_abilities(const struct tfs_nic *nic, struct tfs_why *why)
{
	struct tfs_queue probe = { .nic = nic, .own = nic->address };

	if (nic->limits.max_mr_size < REGION_SIZE_MIN)
		return tfs_fail(why, -ENOTSUP, "%s registers only %s at a time", nic->name,
				tfs_size_text(nic->limits.max_mr_size).text);
	if (nic->context->device->transport_type != IBV_TRANSPORT_IB ||
	    nic->limits.max_qp_rd_atom < 1 || nic->limits.max_qp_init_rd_atom < 1)
		return tfs_queue_refuse(nic, why);

	int err = tfs_queue_open(&probe, why);

	tfs_queue_close(&probe, 0);
	return err;
}

static int open_port(struct tfs_nic *nic, struct ibv_device *device, bool *is_up,
		     struct tfs_why *why)
{
	nic->context = tfs_ibv.ibv_open_device(device);
	if (!nic->context)
		return tfs_fail_errno(why, "cannot open %s (see the modes in /dev/infiniband)",
				      device->name);

	int error = tfs_ibv.ibv_query_device(nic->context, &nic->limits);

	if (error)
		return tfs_ibv_fail(why, error, nic->name, "describe itself");
	if (nic->port_number > nic->limits.phys_port_cnt)
		return tfs_fail(why, -ENXIO, "%s has no port %u", device->name, nic->port_number);
	nic->pd = tfs_ibv.ibv_alloc_pd(nic->context);
	if (!nic->pd)
		return tfs_ibv_fail(why, errno, nic->name, "make a protection domain");

	int err = tfs_nic_query(nic, &nic->address, why);

	*is_up = !err;
	if (nic->all->takes_inactive && (err == -ENETDOWN || err == -EADDRNOTAVAIL))
		err = 0;
	return err ? err : check_abilities(nic, why);
}

static void close_port(struct tfs_nic *nic)
{
	if (nic->pd)
		tfs_ibv.ibv_dealloc_pd(nic->pd);
	if (nic->context)
		tfs_ibv.ibv_close_device(nic->context);
}

/* Sets `port_count` even if this port is of no use. */
static int add_port(struct tfs_nics *nics, struct ibv_device *device, unsigned number,
		    unsigned *port_count, struct tfs_why *why)
{
	if (nics->count == TFS_NICS_MAX)
		return tfs_fail(why, -E2BIG, "a node uses at most %d ports; see --rdma-devices",
				TFS_NICS_MAX);

	struct tfs_nic *nic = &nics->at[nics->count];

	*nic = (struct tfs_nic){ .all = nics, .port_number = (uint8_t)number };
	snprintf(nic->name, sizeof(nic->name), "%s:%u", device->name, number);
	for (unsigned i = 0; i < nics->count; i++) {
		if (!strcmp(nics->at[i].name, nic->name)) {
			*port_count = nics->at[i].limits.phys_port_cnt;
			return tfs_fail(why, -EINVAL, "--rdma-devices names %s twice", nic->name);
		}
	}

	bool is_up = false;
	int err = open_port(nic, device, &is_up, why);

	*port_count = nic->limits.phys_port_cnt;
	if (err) {
		close_port(nic);
		return err;
	}
	while (nics->region_size > nic->limits.max_mr_size)
		nics->region_size /= 2;
	nics->places[nics->count] = tfs_locate_nic(device->ibdev_path);
	nics->up |= is_up ? TFS_NIC(nics->count) : 0;
	nics->count++;
	return 0;
}

/* Succeeds if any of its ports works. */
static int add_device(struct tfs_nics *nics, struct ibv_device *device, struct tfs_why *why)
{
	unsigned before = nics->count;
	int err = 0;

	for (unsigned number = 1, port_count = 1; number <= port_count; number++)
		err = add_port(nics, device, number, &port_count, why);
	return nics->count > before ? 0 : err;
}

static int add_named(struct tfs_nics *nics, struct ibv_device **devices, char *port,
		     struct tfs_why *why)
{
	const char *name = strsep(&port, ":");
	unsigned port_count;
	uint64_t number;

	while (*devices && strcmp((*devices)->name, name))
		devices++;
	if (!*devices)
		return tfs_fail(why, -ENXIO,
				"--rdma-devices names '%s', which is not here; see ibv_devices",
				name);
	if (!port)
		return add_device(nics, *devices, why);
	if (tfs_parse_u64(port, &number) || !number || number > UINT8_MAX)
		return tfs_fail(why, -EINVAL, "--rdma-devices: '%s' is no port; they count from 1",
				port);
	return add_port(nics, *devices, (unsigned)number, &port_count, why);
}

static int add_all_named(struct tfs_nics *nics, struct ibv_device **devices, struct tfs_why *why)
{
	char *copy = tfs_strdup(nics->config->devices), *rest = copy;
	int err = 0;

	while (rest && !err)
		err = add_named(nics, devices, strsep(&rest, ","), why);
	free(copy);
	return err;
}

/* Ports that may become active later come last, so that they crowd out none that works. */
static int add_all(struct tfs_nics *nics, struct ibv_device **devices, struct tfs_why *why)
{
	int err = 0;

	for (size_t i = 0; devices[i]; i++) {
		err = add_device(nics, devices[i], why);
		if (err)
			tfs_event(nics->exchange->events, "rdma", "leaving out a device: %s",
				  why->text);
	}
	nics->takes_inactive = true;
	for (size_t i = 0; devices[i]; i++)
		add_device(nics, devices[i], &(struct tfs_why){ "" });
	return nics->count ? 0 : err;
}

int tfs_nics_open(struct tfs_nics *nics, struct tfs_why *why)
{
	int err = tfs_ibv_load(why);

	if (err)
		return err;

	struct ibv_device **devices = (tfs_ibv.ibv_get_device_list)(NULL);

	nics->region_size = REGION_SIZE_MAX;
	if (!devices || !*devices)
		err = tfs_fail(why, -ENODEV,
			       "this host has no RDMA device; ibv_devices should list one");
	else if (nics->config->devices)
		err = add_all_named(nics, devices, why);
	else
		err = add_all(nics, devices, why);
	if (devices)
		tfs_ibv.ibv_free_device_list(devices);
	return err;
}

void tfs_nics_close(struct tfs_nics *nics)
{
	while (nics->count)
		close_port(&nics->at[--nics->count]);
}

void tfs_nics_describe(const struct tfs_nics *nics, uint32_t set, struct tfs_ports *ports)
{
	ports->set = set & nics->up;
	tfs_for_each_nic (i, ports->set)
		ports->at[i] = nics->at[i].address.port;
}
