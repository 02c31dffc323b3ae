#include "transport/nccl/identity.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu/cuda/driver.h"
#include "transport/nccl/library.h"

/* From the same ingredients as NCCL's own hash of the host. */
static void name_host(char *host, size_t capacity)
{
	const char *chosen = getenv("NCCL_HOSTID");
	char name[HOST_NAME_MAX + 1] = "", boot[37] = "";

	if (chosen) {
		snprintf(host, capacity, "%s", chosen);
		return;
	}

	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

	if (file) {
		boot[fread(boot, 1, sizeof(boot) - 1, file)] = '\0';
		fclose(file);
	}
	gethostname(name, sizeof(name) - 1);
	snprintf(host, capacity, "%s%s", name, boot);
}

/* Among all that the driver shows, since the other node uses GPUs that this one does not. */
static void list_peers(int ordinal, struct tfs_buf *peers)
{
	CUdevice own, other;
	CUuuid uuid;
	int count, can_access;

	if (TFS_CUDA(NULL, cuDeviceGetCount, &count) || TFS_CUDA(NULL, cuDeviceGet, &own, ordinal))
		return;
	for (int i = 0; i < count; i++)
		if (i != ordinal && !TFS_CUDA(NULL, cuDeviceGet, &other, i) &&
		    !TFS_CUDA(NULL, cuDeviceCanAccessPeer, &can_access, own, other) && can_access &&
		    !TFS_CUDA(NULL, cuDeviceGetUuid_v2, &uuid, other))
			tfs_buf_append(peers, uuid.bytes, sizeof(uuid.bytes));
}

void tfs_nccl_identity_init(struct tfs_nccl_identity *identity, uint32_t version, uint8_t gpu,
			    const struct tfs_gpu_info *info)
{
	*identity = (struct tfs_nccl_identity){ .version = version, .gpu = gpu };
	memcpy(identity->uuid, info->uuid, sizeof(identity->uuid));
	snprintf(identity->pci_address, sizeof(identity->pci_address), "%s", info->pci_address);
	name_host(identity->host, sizeof(identity->host));
	tfs_gpus_find_fabrics(info, 1, &identity->fabric);
	list_peers(info->ordinal, &identity->peers);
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
}

static bool decode(struct tfs_bytes bytes, struct tfs_nccl_identity *identity)
{
	struct tfs_reader reader = tfs_reader_of(bytes);

	*identity = (struct tfs_nccl_identity){ .version = tfs_get_u32(&reader) };
	identity->gpu = tfs_get_u8(&reader);
	tfs_get_raw(&reader, identity->uuid, sizeof(identity->uuid));
	snprintf(identity->pci_address, sizeof(identity->pci_address), "%s",
		 tfs_get_text(&reader, sizeof(identity->pci_address) - 1));
	snprintf(identity->host, sizeof(identity->host), "%s",
		 tfs_get_text(&reader, sizeof(identity->host) - 1));
	tfs_get_raw(&reader, identity->fabric.cluster, sizeof(identity->fabric.cluster));
	identity->fabric.clique = tfs_get_u32(&reader);
	return !reader.failed && identity->gpu < TENSORFS_GPUS_MAX;
}

int tfs_nccl_identity_match(const struct tfs_nccl_identity *own, struct tfs_bytes bytes,
			    struct tfs_nccl_identity *other, struct tfs_why *why)
{
	if (!decode(bytes, other))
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
	if (strcmp(own->host, other->host))
		return false;
	for (size_t at = 0; at < own->peers.size; at += sizeof(other->uuid))
		if (!memcmp(own->peers.data + at, other->uuid, sizeof(other->uuid)))
			return true;
	return false;
}
