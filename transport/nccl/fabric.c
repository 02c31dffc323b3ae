#include "transport/nccl/fabric.h"

#include <dlfcn.h>
#include <string.h>

#define REGISTRATION_COMPLETED 3

/* nvmlGpuFabricInfo_t. It is declared here because nvml.h comes with neither CUDA's nor NCCL's. */
struct fabric_info {
	uint8_t cluster[16];
	int status;
	unsigned clique;
	unsigned char state;
};

/* Each returns 0 for success. */
struct nvml {
	int (*init)(void);
	int (*shutdown)(void);
	int (*find_device)(const char *pci_address, void **device);
	int (*get_fabric)(void *device, struct fabric_info *info);
};

static bool load_symbol(void *library, const char *name, void *slot)
{
	void *address = dlsym(library, name);

	memcpy(slot, &address, sizeof(address));
	return address;
}

/* The library stays loaded, since NCCL is going to use it too. */
static bool load(struct nvml *nvml)
{
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);

	return library && load_symbol(library, "nvmlInit_v2", &nvml->init) &&
	       load_symbol(library, "nvmlShutdown", &nvml->shutdown) &&
	       load_symbol(library, "nvmlDeviceGetHandleByPciBusId_v2", &nvml->find_device) &&
	       load_symbol(library, "nvmlDeviceGetGpuFabricInfo", &nvml->get_fabric);
}

struct tfs_fabric tfs_fabric_find(const char *pci_address)
{
	struct tfs_fabric fabric = { 0 };
	struct fabric_info info = { 0 };
	struct nvml nvml;
	void *device;

	if (!load(&nvml) || nvml.init())
		return fabric;
	if (!nvml.find_device(pci_address, &device) && !nvml.get_fabric(device, &info) &&
	    info.state == REGISTRATION_COMPLETED && !info.status) {
		memcpy(fabric.cluster, info.cluster, sizeof(fabric.cluster));
		fabric.clique = info.clique;
	}
	nvml.shutdown();
	return fabric;
}

/* A host whose NVSwitches lead nowhere else registers its GPUs with a cluster of all zeros. */
bool tfs_fabric_is_shared(const struct tfs_fabric *a, const struct tfs_fabric *b)
{
	return !tfs_is_zero(a->cluster, sizeof(a->cluster)) &&
	       !memcmp(a->cluster, b->cluster, sizeof(a->cluster)) && a->clique == b->clique;
}
