/* Stands in for libnvidia-ml.so.1. The bus of a GPU's address decides what is said of it. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
	UNINITIALIZED = 1,
	NOT_SUPPORTED = 3,
	NOT_FOUND = 6,
	VERSION_MISMATCH = 25
};

struct device {
	const char *pci_address;
	uint8_t cluster_byte, state;
	bool knows_version_2;
};

struct info {
	uint8_t cluster[16];
	int status;
	unsigned clique;
	uint8_t state;
};

struct info_v2 {
	unsigned version;
	uint8_t cluster[16];
	int status;
	unsigned clique;
	uint8_t state;
	unsigned health;
};

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *pci_address, const struct device **device);
int nvmlDeviceGetGpuFabricInfo(const struct device *device, struct info *info);
int nvmlDeviceGetGpuFabricInfoV(const struct device *device, struct info_v2 *info);

static const struct device devices[] = {
	{ "0000:0A:00.0", 0xab, 3, true },  /* in a fabric */
	{ "0000:0B:00.0", 0xcd, 3, false }, /* the same, with an older driver */
	{ "0000:0C:00.0", 0x00, 3, true },  /* behind a switch of its own host */
	{ "0000:0D:00.0", 0xab, 2, true },  /* still registering */
};

static int users;

int nvmlInit_v2(void)
{
	users++;
	return 0;
}

int nvmlShutdown(void)
{
	users--;
	return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *pci_address, const struct device **device)
{
	if (users != 1)
		return UNINITIALIZED;
	for (*device = devices; *device < devices + sizeof(devices) / sizeof(*devices); ++*device)
		if (!strcmp((*device)->pci_address, pci_address))
			return 0;
	return NOT_FOUND;
}

int nvmlDeviceGetGpuFabricInfo(const struct device *device, struct info *info)
{
	if (device->knows_version_2)
		return NOT_SUPPORTED;
	*info = (struct info){ .clique = 7, .state = device->state };
	memset(info->cluster, device->cluster_byte, sizeof(info->cluster));
	return 0;
}

int nvmlDeviceGetGpuFabricInfoV(const struct device *device, struct info_v2 *info)
{
	if (!device->knows_version_2 || info->version != (sizeof(*info) | 2U << 24))
		return VERSION_MISMATCH;
	*info = (struct info_v2){ .version = info->version, .clique = 7, .state = device->state };
	memset(info->cluster, device->cluster_byte, sizeof(info->cluster));
	return 0;
}
