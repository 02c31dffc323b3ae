#include "gpu/nvml.h"

#include <stdio.h>
#include <string.h>

#include "common/loader.h"
#include "common/text.h"

/* The little of nvml.h that is needed, since that header does not come with CUDA's runtime. */
#define REGISTRATION_COMPLETED 3
#define STRUCT_VERSION_2 (2U << 24)

struct fabric_info {
	uint8_t cluster[16];
	int status;
	unsigned clique;
	uint8_t state;
};

struct fabric_info_v2 {
	unsigned version;
	struct fabric_info info;
	unsigned health;
};

/* Each returns 0 for success. */
struct nvml {
	int (*init)(void);
	int (*shutdown)(void);
	int (*find_device)(const char *pci_address, void **device);
	int (*get_fabric)(void *device, struct fabric_info *info);	 /* deprecated, or NULL */
	int (*get_fabric_v2)(void *device, struct fabric_info_v2 *info); /* or NULL */
};

static bool load(struct nvml *nvml)
{
	static const struct tfs_symbol symbols[] = {
		{ "nvmlInit_v2", offsetof(struct nvml, init) },
		{ "nvmlShutdown", offsetof(struct nvml, shutdown) },
		{ "nvmlDeviceGetHandleByPciBusId_v2", offsetof(struct nvml, find_device) },
		{ "nvmlDeviceGetGpuFabricInfo", offsetof(struct nvml, get_fabric),
		  .is_optional = true },
		{ "nvmlDeviceGetGpuFabricInfoV", offsetof(struct nvml, get_fabric_v2),
		  .is_optional = true },
	};

	return !tfs_library_load("libnvidia-ml.so.1", symbols, TFS_COUNT(symbols), nvml, NULL);
}

static bool ask(const struct nvml *nvml, void *device, struct fabric_info *info)
{
	struct fabric_info_v2 answer = { .version = sizeof(answer) | STRUCT_VERSION_2 };

	if (nvml->get_fabric_v2 && !nvml->get_fabric_v2(device, &answer)) {
		*info = answer.info;
		return true;
	}
	return nvml->get_fabric && !nvml->get_fabric(device, info);
}

/* GPUs that an NVSwitch joins within one host report a cluster of zeros. */
static void find_fabric(const struct nvml *nvml, const struct tfs_gpu_info *gpu,
			struct tfs_fabric *fabric)
{
	struct fabric_info info = { 0 };
	void *device;

	if (nvml->find_device(gpu->pci_address, &device) || !ask(nvml, device, &info) ||
	    info.state != REGISTRATION_COMPLETED || info.status ||
	    tfs_is_zero(info.cluster, sizeof(info.cluster)))
		return;
	memcpy(fabric->cluster, info.cluster, sizeof(fabric->cluster));
	fabric->clique = info.clique;
}

void tfs_gpus_find_fabrics(const struct tfs_gpu_info *gpus, size_t count,
			   struct tfs_fabric *fabrics)
{
	struct nvml nvml;

	memset(fabrics, 0, count * sizeof(*fabrics));
	if (!count || !load(&nvml) || nvml.init())
		return;
	for (size_t i = 0; i < count; i++)
		find_fabric(&nvml, &gpus[i], &fabrics[i]);
	nvml.shutdown();
}

bool tfs_fabric_is_shared(const struct tfs_fabric *a, const struct tfs_fabric *b)
{
	return !tfs_is_zero(a->cluster, sizeof(a->cluster)) &&
	       !memcmp(a->cluster, b->cluster, sizeof(a->cluster)) && a->clique == b->clique;
}

struct tfs_fabric_name tfs_fabric_name(const struct tfs_fabric *fabric)
{
	struct tfs_fabric_name name = { "" };

	if (!tfs_is_zero(fabric->cluster, sizeof(fabric->cluster)))
		snprintf(name.text, sizeof(name.text), "%s/%u",
			 tfs_uuid_text(fabric->cluster).text + strlen("GPU-"), fabric->clique);
	return name;
}
