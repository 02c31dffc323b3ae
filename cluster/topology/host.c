#include "cluster/topology/host.h"

#include <errno.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cluster/view/counted.h"
#include "common/text.h"

int tfs_network_check(const char *network, struct tfs_why *why)
{
	char printable[4 * TFS_NETWORK_MAX + 1];
	size_t depth = 0;

	if (strlen(network) > TFS_NETWORK_MAX)
		return tfs_fail(why, -EINVAL, "it is longer than %d bytes; use shorter names",
				TFS_NETWORK_MAX);
	tfs_escape(network, "", printable, sizeof(printable));
	if (strcmp(network, printable) != 0)
		return tfs_fail(why, -EINVAL, "it has unprintable bytes; use plain UTF-8 text");
	for (const char *level = *network ? network : NULL; level; depth++) {
		size_t length = strcspn(level, ",");

		/* A table shows "-" for nothing. */
		if (!length || (length == 1 && *level == '-'))
			return tfs_fail(why, -EINVAL,
					"level %zu has no name; write it like zone1,spine2,rack3",
					depth + 1);
		level = level[length] ? level + length + 1 : NULL;
	}
	if (depth > TFS_NETWORK_DEPTH_MAX)
		return tfs_fail(why, -EINVAL, "it has %zu levels; give at most %d", depth,
				TFS_NETWORK_DEPTH_MAX);
	return 0;
}

/* Never 0, which stands for nothing. */
static uint64_t hash(const void *bytes, size_t size, uint64_t seed)
{
	return XXH64(bytes, size, seed) | 1;
}

static uint64_t hash_text(const char *text)
{
	return *text ? hash(text, strlen(text), 0) : 0;
}

uint64_t tfs_host_fabric(const struct tfs_host *host)
{
	for (uint32_t i = 1; i < host->gpu_count; i++)
		if (strcmp(host->gpus[i].fabric, host->gpus[0].fabric) != 0)
			return 0;
	return host->gpu_count ? hash_text(host->gpus[0].fabric) : 0;
}

uint64_t tfs_host_gpu_set(const struct tfs_host *host)
{
	uint64_t set = 0;

	for (uint32_t i = 0; i < host->gpu_count; i++)
		set = hash(host->gpus[i].uuid, sizeof(host->gpus[i].uuid), set);
	return set;
}

static void encode_nic(const struct tfs_nic *nic, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_put_text(buf, nic->name);
	tfs_put_u8(buf, nic->is_rdma);
	tfs_put_u32(buf, nic->speed_mbps);
	tfs_put_u32(buf, (uint32_t)nic->numa_node);
	tfs_counted_end(buf, start);
}

static void encode_gpu(const struct tfs_host_gpu *gpu, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_buf_append(buf, gpu->uuid, sizeof(gpu->uuid));
	tfs_put_text(buf, gpu->name);
	tfs_put_u8(buf, gpu->major);
	tfs_put_u8(buf, gpu->minor);
	tfs_put_u64(buf, gpu->memory);
	tfs_put_u32(buf, (uint32_t)gpu->numa_node);
	tfs_put_text(buf, gpu->fabric);
	tfs_counted_end(buf, start);
}

static void encode_host(const struct tfs_host *host, struct tfs_buf *buf)
{
	tfs_put_text(buf, host->boot_id);
	tfs_put_text(buf, host->network);
	tfs_put_u8(buf, host->has_partition);
	tfs_put_u32(buf, host->partition);
	tfs_put_u32(buf, host->nic_count);
	for (uint32_t i = 0; i < host->nic_count; i++)
		encode_nic(&host->nics[i], buf);
	tfs_put_u32(buf, host->gpu_count);
	for (uint32_t i = 0; i < host->gpu_count; i++)
		encode_gpu(&host->gpus[i], buf);
}

void tfs_member_describe(struct tfs_member *member, const struct tfs_host *host,
			 struct tfs_buf *storage)
{
	const char *level = host->network;

	member->host = hash_text(host->boot_id);
	for (size_t depth = 0; depth < TFS_NETWORK_DEPTH_MAX; depth++) {
		size_t length = strcspn(level, ",");

		member->network[depth] = length ? (uint32_t)hash(level, length, 0) : 0;
		level += length + !!level[length];
	}
	encode_host(host, storage);
	member->description = tfs_buf_bytes(storage);
}

static void get_text_into(struct tfs_reader *reader, char *text, size_t capacity)
{
	tfs_copy_text(text, capacity, tfs_get_text(reader, capacity - 1));
}

static void decode_nic(struct tfs_reader *reader, struct tfs_nic *nic)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	get_text_into(&fields, nic->name, sizeof(nic->name));
	nic->is_rdma = tfs_get_u8(&fields);
	nic->speed_mbps = tfs_get_u32(&fields);
	nic->numa_node = (int32_t)tfs_get_u32(&fields);
	tfs_reader_require(reader, !fields.failed);
}

static void decode_gpu(struct tfs_reader *reader, struct tfs_host_gpu *gpu)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	tfs_get_raw(&fields, gpu->uuid, sizeof(gpu->uuid));
	get_text_into(&fields, gpu->name, sizeof(gpu->name));
	gpu->major = tfs_get_u8(&fields);
	gpu->minor = tfs_get_u8(&fields);
	gpu->memory = tfs_get_u64(&fields);
	gpu->numa_node = (int32_t)tfs_get_u32(&fields);
	get_text_into(&fields, gpu->fabric, sizeof(gpu->fabric));
	tfs_reader_require(reader, !fields.failed);
}

bool tfs_member_host(const struct tfs_member *member, struct tfs_host *host)
{
	struct tfs_reader reader = tfs_reader_of(member->description);

	get_text_into(&reader, host->boot_id, sizeof(host->boot_id));
	get_text_into(&reader, host->network, sizeof(host->network));
	host->has_partition = tfs_get_u8(&reader);
	host->partition = tfs_get_u32(&reader);
	host->nic_count = tfs_get_u32(&reader);
	tfs_reader_require(&reader,
			   host->partition <= TFS_PARTITION_MAX && host->nic_count <= TFS_NICS_MAX);
	for (uint32_t i = 0; i < host->nic_count && !reader.failed; i++)
		decode_nic(&reader, &host->nics[i]);
	host->gpu_count = tfs_get_u32(&reader);
	tfs_reader_require(&reader, host->gpu_count <= TENSORFS_GPUS_MAX);
	for (uint32_t i = 0; i < host->gpu_count && !reader.failed; i++)
		decode_gpu(&reader, &host->gpus[i]);
	if (reader.failed)
		*host = (struct tfs_host){ 0 };
	return !reader.failed;
}
