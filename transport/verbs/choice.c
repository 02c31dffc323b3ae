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
			 size_t count)
{
	unsigned least = UINT_MAX;
	uint32_t set = 0;

	for (size_t i = 0; i < count; i++) {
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

void tfs_put_port(struct tfs_buf *buf, const struct tfs_port *port)
{
	tfs_buf_append(buf, port->gid.bytes, sizeof(port->gid.bytes));
	tfs_put_u8(buf, port->gid.fabric);
	tfs_put_u8(buf, port->gid.subnet_bits);
	tfs_put_u32(buf, port->lid);
	tfs_put_u32(buf, port->message_max);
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
	port->mtu = tfs_get_u8(reader);
	port->reads_served = tfs_get_u8(reader);
	port->needs_route = tfs_get_u8(reader);
	tfs_reader_require(reader, port->gid.fabric <= TFS_ROCE_V2 &&
					   port->gid.subnet_bits <= GID_BITS &&
					   port->lid <= UINT16_MAX);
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

/* The least loaded remote port that is reached in this way, or -1. */
static int partner_of(const struct tfs_gid *gid, const struct tfs_ports *remote, uint32_t avoided,
		      enum affinity way, const unsigned *loads)
{
	int best = -1;

	tfs_for_each_nic (i, remote->set & ~avoided) {
		if (affinity_of(gid, &remote->at[i].gid) == way &&
		    (best < 0 || loads[i] < loads[best]))
			best = (int)i;
	}
	return best;
}

size_t tfs_ports_pair(const struct tfs_ports *local, const struct tfs_ports *remote,
		      const uint32_t avoided[TFS_NICS_MAX], struct tfs_pair pairs[TFS_NICS_MAX])
{
	unsigned loads[TFS_NICS_MAX] = { 0 };
	size_t count = 0;

	for (enum affinity way = SAME_INFINIBAND; way != APART && !count; way--) {
		tfs_for_each_nic (i, local->set) {
			int partner = partner_of(&local->at[i].gid, remote, avoided[i], way, loads);

			if (partner < 0)
				continue;
			loads[partner]++;
			pairs[count++] = (struct tfs_pair){ (uint8_t)i, (uint8_t)partner };
		}
	}
	return count;
}
