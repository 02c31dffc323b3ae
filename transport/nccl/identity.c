#include "transport/nccl/identity.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "transport/host.h"
#include "transport/nccl/library.h"

/* From the same ingredients as NCCL's own hash of the host. */
static void name_host(char *host, size_t capacity)
{
	struct tfs_nccl_setting chosen = tfs_nccl_setting("NCCL_HOSTID");
	char name[HOST_NAME_MAX + 1] = "";

	gethostname(name, sizeof(name) - 1);
	snprintf(host, capacity, "%s%s", chosen.is_set ? chosen.text : name,
		 chosen.is_set ? "" : tfs_boot_id().text);
}

/*
 * NCCL_NET names a plug-in, such as those for EFA and Slingshot, or else one of NCCL's own. Left to
 * itself, NCCL turns to sockets wherever this node's RDMA transport could not start either.
 */
static bool has_fast_network(bool has_verbs)
{
	struct tfs_nccl_setting network = tfs_nccl_setting("NCCL_NET");

	if (*network.text)
		return strcasecmp(network.text, "Socket") != 0;
	return has_verbs && tfs_host_has_active_rdma_port() && !tfs_nccl_is_on("NCCL_IB_DISABLE");
}

void tfs_nccl_identity_init(struct tfs_nccl_identity *identity, uint32_t version, uint8_t gpu,
			    const struct tfs_gpu_info *info, bool has_verbs)
{
	*identity = (struct tfs_nccl_identity){ .version = version, .gpu = gpu };
	memcpy(identity->uuid, info->uuid, sizeof(identity->uuid));
	snprintf(identity->pci_address, sizeof(identity->pci_address), "%s", info->pci_address);
	name_host(identity->host, sizeof(identity->host));
	tfs_gpus_find_fabrics(info, 1, &identity->fabric);
	tfs_gpu_list_reachable(info->ordinal, &identity->peers);
	identity->has_fast_network = has_fast_network(has_verbs);
}

void tfs_nccl_identity_finish(struct tfs_nccl_identity *identity)
{
	tfs_buf_finish(&identity->peers);
}

void tfs_nccl_identity_put(struct tfs_buf *buf, const struct tfs_nccl_identity *identity)
{
	tfs_put_u32(buf, identity->version);
	tfs_put_u8(buf, identity->gpu);
	tfs_buf_append(buf, identity->uuid, sizeof(identity->uuid));
	tfs_put_text(buf, identity->pci_address);
	tfs_put_text(buf, identity->host);
	tfs_buf_append(buf, identity->fabric.cluster, sizeof(identity->fabric.cluster));
	tfs_put_u32(buf, identity->fabric.clique);
	tfs_put_u8(buf, identity->has_fast_network);
}

static bool decode(struct tfs_reader *reader, struct tfs_nccl_identity *identity)
{
	*identity = (struct tfs_nccl_identity){ .version = tfs_get_u32(reader) };
	identity->gpu = tfs_get_u8(reader);
	tfs_get_raw(reader, identity->uuid, sizeof(identity->uuid));
	snprintf(identity->pci_address, sizeof(identity->pci_address), "%s",
		 tfs_get_text(reader, sizeof(identity->pci_address) - 1));
	snprintf(identity->host, sizeof(identity->host), "%s",
		 tfs_get_text(reader, sizeof(identity->host) - 1));
	tfs_get_raw(reader, identity->fabric.cluster, sizeof(identity->fabric.cluster));
	identity->fabric.clique = tfs_get_u32(reader);
	identity->has_fast_network = tfs_get_u8(reader);
	return !reader->failed && identity->gpu < TENSORFS_GPUS_MAX;
}

int tfs_nccl_identity_match(const struct tfs_nccl_identity *own, struct tfs_reader *reader,
			    struct tfs_nccl_identity *other, struct tfs_why *why)
{
	if (!decode(reader, other))
		return tfs_fail(why, -EPROTO, "the proposal for NCCL is malformed");
	if (own->version != other->version)
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"the holder has NCCL %u.%u.%u and the receiver %u.%u.%u; install the same on both",
			TFS_NCCL_RELEASE(own->version), TFS_NCCL_RELEASE(other->version));
	if (!strcmp(own->host, other->host) && !strcmp(own->pci_address, other->pci_address))
		return tfs_fail(
			why, -EINVAL,
			"both nodes use the same GPU, %s, which NCCL refuses; give them different --gpus, or each its own NCCL_HOSTID",
			own->pci_address);
	return 0;
}

bool tfs_nccl_identity_is_near(const struct tfs_nccl_identity *own,
			       const struct tfs_nccl_identity *other)
{
	if (!memcmp(own->uuid, other->uuid, sizeof(own->uuid)))
		return false;
	if (tfs_fabric_is_shared(&own->fabric, &other->fabric))
		return true;
	return !strcmp(own->host, other->host) &&
	       tfs_gpu_is_listed(tfs_buf_bytes(&own->peers), other->uuid);
}

bool tfs_nccl_identity_is_fast(const struct tfs_nccl_identity *own,
			       const struct tfs_nccl_identity *other)
{
	return tfs_nccl_identity_is_near(own, other) ||
	       (own->has_fast_network && other->has_fast_network &&
		strcmp(own->host, other->host) != 0);
}
