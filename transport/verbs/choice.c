#include "transport/verbs/choice.h"

#include <limits.h>
#include <string.h>

#define INFINIBAND_SUBNET_BITS 64
#define GID_BITS 128
#define MTU_CODE_MAX 5
#define MESSAGE_MIN 256

enum distance {
	SAME_ROOT_COMPLEX = 1000,
	SAME_NUMA_NODE,
	ELSEWHERE
};

enum affinity {
	APART,
	ROUTED,
	SAME_SUBNET,
	SAME_INFINIBAND
};

static bool is_ipv4(const struct tfs_gid *gid)
{
	return tfs_is_zero(gid->bytes, 10) && gid->bytes[10] == 0xff && gid->bytes[11] == 0xff;
}

static bool is_link_local(const struct tfs_gid *gid)
{
	if (is_ipv4(gid))
		return gid->bytes[12] == 169 && gid->bytes[13] == 254;
	return gid->bytes[0] == 0xfe && (gid->bytes[1] & 0xc0) == 0x80;
}

unsigned tfs_gid_rank(const struct tfs_gid *gid)
{
	/* An empty slot may still show the subnet's prefix. */
	if (tfs_is_zero(gid->bytes + 8, 8) && (tfs_is_zero(gid->bytes, 8) || is_link_local(gid)))
		return 0;
	if (gid->fabric == TFS_INFINIBAND)
		return 1;

	/* In a container the table also shows the host's addresses, which do not work there. */
	return 1 + 8U * (gid->fabric == TFS_ROCE_V2) + 4U * !is_link_local(gid) +
	       2U * !!gid->subnet_bits + is_ipv4(gid);
}

int tfs_gid_choose(const struct tfs_gid *gids, size_t count)
{
	unsigned best_rank = 0;
	int best = -1;

	for (size_t i = 0; i < count; i++) {
		if (tfs_gid_rank(&gids[i]) > best_rank) {
			best_rank = tfs_gid_rank(&gids[i]);
			best = (int)i;
		}
	}
	return best;
}

static unsigned depth_of(const char *path)
{
	unsigned depth = !!*path;

	for (; *path; path++)
		depth += *path == '/';
	return depth;
}

static unsigned shared_depth(const char *a, const char *b)
{
	for (unsigned depth = 0;; depth++) {
		size_t length = strcspn(a, "/");

		if (!length || length != strcspn(b, "/") || strncmp(a, b, length))
			return depth;
		a += length + !!a[length];
		b += length + !!b[length];
	}
}

unsigned tfs_pci_distance(const struct tfs_pci_place *a, const struct tfs_pci_place *b)
{
	unsigned shared = shared_depth(a->path, b->path);

	if (shared > 1)
		return depth_of(a->path) + depth_of(b->path) - 2 * shared;
	if (shared)
		return SAME_ROOT_COMPLEX;
	return a->numa_node >= 0 && a->numa_node == b->numa_node ? SAME_NUMA_NODE : ELSEWHERE;
}

uint32_t tfs_pci_nearest(const struct tfs_pci_place *gpu, const struct tfs_pci_place *nics,
			 uint32_t among)
{
	unsigned least = UINT_MAX;
	uint32_t set = 0;

	tfs_for_each_nic (i, among) {
		unsigned distance = tfs_pci_distance(gpu, &nics[i]);

		if (distance < least) {
			least = distance;
			set = 0;
		}
		if (distance == least)
			set |= TFS_NIC(i);
	}
	return set;
}

uint32_t tfs_link_gbits(uint8_t width, uint8_t speed)
{
	/* Each code is one bit. The speeds are those of one lane, from SDR to NDR. */
	static const uint8_t lanes[CHAR_BIT] = { 1, 4, 8, 12, 2, 1, 1, 1 };
	static const uint8_t gbits[CHAR_BIT] = { 2, 4, 10, 10, 14, 25, 50, 100 };

	return width && speed ? (uint32_t)lanes[ffs(width) - 1] * gbits[ffs(speed) - 1] : 1;
}

void tfs_put_port(struct tfs_buf *buf, const struct tfs_port *port)
{
	tfs_buf_append(buf, port->gid.bytes, sizeof(port->gid.bytes));
	tfs_put_u8(buf, port->gid.fabric);
	tfs_put_u8(buf, port->gid.subnet_bits);
	tfs_put_u32(buf, port->lid);
	tfs_put_u32(buf, port->message_max);
	tfs_put_u32(buf, port->gbits);
	tfs_put_u32(buf, port->rail);
	tfs_put_u8(buf, port->mtu);
	tfs_put_u8(buf, port->reads_served);
	tfs_put_u8(buf, port->needs_route);
}

void tfs_get_port(struct tfs_reader *reader, struct tfs_port *port)
{
	tfs_get_raw(reader, port->gid.bytes, sizeof(port->gid.bytes));
	port->gid.fabric = tfs_get_u8(reader);
	port->gid.subnet_bits = tfs_get_u8(reader);
	port->lid = tfs_get_u32(reader);
	port->message_max = tfs_get_u32(reader);
	port->gbits = tfs_get_u32(reader);
	port->rail = tfs_get_u32(reader);
	port->mtu = tfs_get_u8(reader);
	port->reads_served = tfs_get_u8(reader);
	port->needs_route = tfs_get_u8(reader);
	tfs_reader_require(reader, port->gid.fabric <= TFS_ROCE_V2 &&
					   port->gid.subnet_bits <= GID_BITS &&
					   port->lid <= UINT16_MAX && port->gbits);
	tfs_reader_require(reader, port->message_max >= MESSAGE_MIN && port->mtu &&
					   port->mtu <= MTU_CODE_MAX && port->reads_served);
}

void tfs_put_ports(struct tfs_buf *buf, const struct tfs_ports *ports)
{
	tfs_put_u32(buf, ports->set);
	tfs_for_each_nic (i, ports->set)
		tfs_put_port(buf, &ports->at[i]);
}

void tfs_get_ports(struct tfs_reader *reader, struct tfs_ports *ports)
{
	ports->set = tfs_get_u32(reader);
	tfs_reader_require(reader, ports->set && ports->set < TFS_NIC(TFS_NICS_MAX));
	tfs_for_each_nic (i, ports->set)
		tfs_get_port(reader, &ports->at[i]);
}

static bool share_prefix(const struct tfs_gid *a, const struct tfs_gid *b, unsigned bits)
{
	unsigned whole = bits / CHAR_BIT, rest = bits % CHAR_BIT;

	return !memcmp(a->bytes, b->bytes, whole) &&
	       (!rest || !((a->bytes[whole] ^ b->bytes[whole]) >> (CHAR_BIT - rest)));
}

static enum affinity affinity_of(const struct tfs_gid *a, const struct tfs_gid *b)
{
	if (a->fabric != b->fabric || is_ipv4(a) != is_ipv4(b))
		return APART;
	if (a->fabric == TFS_INFINIBAND)
		return share_prefix(a, b, INFINIBAND_SUBNET_BITS) ? SAME_INFINIBAND : APART;

	/* All link-local addresses share a prefix, wherever their cables lead. */
	if (!a->subnet_bits || is_link_local(a))
		return ROUTED;
	return share_prefix(a, b, a->subnet_bits) ? SAME_SUBNET : ROUTED;
}

/*
 * Higher is better, and 0 is no way at all. Two InfiniBand fabrics mostly have the same prefix, so
 * only the rail tells a port for storage from one for compute.
 */
static uint64_t grade_of(const struct tfs_port *a, const struct tfs_port *b)
{
	enum affinity way = affinity_of(&a->gid, &b->gid);
	bool is_sure = way == SAME_SUBNET || a->rail == b->rail;

	if (way == APART)
		return 0;
	return tfs_min(a->gbits, b->gbits) << 2 | (uint64_t)(way == SAME_INFINIBAND) << 1 | is_sure;
}

/* For each local port, the remote ones with which it makes a pair of the best grade. */
static void find_best(const struct tfs_ports *local, const struct tfs_ports *remote,
		      const uint32_t avoided[TFS_NICS_MAX], uint32_t partners[TFS_NICS_MAX])
{
	uint64_t best = 1;

	tfs_for_each_nic (i, local->set) {
		tfs_for_each_nic (j, remote->set & ~avoided[i]) {
			uint64_t grade = grade_of(&local->at[i], &remote->at[j]);

			if (grade > best)
				memset(partners, 0, TFS_NICS_MAX * sizeof(*partners));
			best = tfs_max(best, grade);
			partners[i] |= grade == best ? TFS_NIC(j) : 0;
		}
	}
}

struct pairing {
	const struct tfs_ports *local, *remote;
	uint32_t partners[TFS_NICS_MAX];    /* of each local port that has no pair yet */
	uint64_t taken_gbits[TFS_NICS_MAX]; /* of each remote port */
	struct tfs_pair *pairs;
	size_t count;
};

static void try_pair(struct pairing *pairing, unsigned local, unsigned remote)
{
	if (!(pairing->partners[local] & TFS_NIC(remote)) ||
	    pairing->taken_gbits[remote] >= pairing->remote->at[remote].gbits)
		return;
	pairing->partners[local] = 0;
	pairing->taken_gbits[remote] += pairing->local->at[local].gbits;
	pairing->pairs[pairing->count++] = (struct tfs_pair){ (uint8_t)local, (uint8_t)remote };
}

size_t tfs_ports_pair(const struct tfs_ports *local, const struct tfs_ports *remote,
		      const uint32_t avoided[TFS_NICS_MAX], struct tfs_pair pairs[TFS_NICS_MAX])
{
	struct pairing pairing = { local, remote, .pairs = pairs };

	find_best(local, remote, avoided, pairing.partners);
	tfs_for_each_nic (i, local->set)
		tfs_for_each_nic (j, pairing.partners[i])
			if (local->at[i].rail == remote->at[j].rail)
				try_pair(&pairing, i, j);

	/* Each starts from its own index, or every GPU would choose the peer's first port. */
	for (unsigned shift = 0; shift < TFS_NICS_MAX; shift++)
		tfs_for_each_nic (i, local->set)
			try_pair(&pairing, i, (i + shift) % TFS_NICS_MAX);
	return pairing.count;
}
