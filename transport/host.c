#include "transport/host.h"

#include <glob.h>
#include <stdio.h>

#include "gpu/device.h"

#define BOOT_ID_LENGTH 36

struct tfs_word tfs_boot_id(void)
{
	struct tfs_word id = { "" };
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

	if (file) {
		id.text[fread(id.text, 1, BOOT_ID_LENGTH, file)] = '\0';
		fclose(file);
	}
	return id;
}

bool tfs_host_has_rdma(void)
{
	glob_t found = { 0 };
	bool has_any = !glob("/sys/class/infiniband/*", 0, NULL, &found);

	globfree(&found);
	return has_any;
}

bool tfs_host_has_active_rdma_port(void)
{
	glob_t found = { 0 };
	bool is_active = false;

	glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && !is_active; i++) {
		FILE *file = fopen(found.gl_pathv[i], "re");

		is_active = file && fgetc(file) == '4'; /* "4: ACTIVE" */
		if (file)
			fclose(file);
	}
	globfree(&found);
	return is_active;
}

/* Among all that the driver shows, since another node uses GPUs that this one does not. */
void tfs_gpu_list_reachable(int gpu, struct tfs_buf *uuids)
{
	struct tfs_gpu_info other;

	for (int ordinal = 0; !tfs_gpu_describe(ordinal, &other, NULL); ordinal++)
		if (tfs_gpu_can_access(gpu, ordinal))
			tfs_buf_append(uuids, other.uuid, sizeof(other.uuid));
}

bool tfs_gpu_is_listed(struct tfs_bytes uuids, const uint8_t uuid[16])
{
	for (size_t at = 0; at + 16 <= uuids.size; at += 16)
		if (!memcmp((const char *)uuids.data + at, uuid, 16))
			return true;
	return false;
}
