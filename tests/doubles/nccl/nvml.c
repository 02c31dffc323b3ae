/* As much of libnvidia-ml.so.1 as it takes to put every GPU of a process in one NVLink fabric. */
#include <stdlib.h>
#include <string.h>

enum {
	SUCCESS = 0,
	UNINITIALIZED = 1,
	NOT_SUPPORTED = 3
};

struct fabric_info {
	unsigned char cluster[16];
	int status;
	unsigned clique;
	unsigned char state;
};

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *pci_address, void **device);
int nvmlDeviceGetGpuFabricInfo(void *device, struct fabric_info *info);

static _Atomic int users;

int nvmlInit_v2(void)
{
	users++;
	return SUCCESS;
}

int nvmlShutdown(void)
{
	return users-- ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *pci_address, void **device)
{
	static int any_device;

	*device = &any_device;
	return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetGpuFabricInfo(void *device, struct fabric_info *info)
{
	char *rest = getenv("NVML_DOUBLE_FABRIC");

	if (!users)
		return UNINITIALIZED;
	if (!rest)
		return NOT_SUPPORTED;
	memset(info->cluster, (int)strtol(rest, &rest, 10), sizeof(info->cluster));
	info->clique = (unsigned)strtol(rest, &rest, 10);
	info->state = (unsigned char)strtol(rest, &rest, 10);
	info->status = (int)strtol(rest, &rest, 10);
	return SUCCESS;
}
