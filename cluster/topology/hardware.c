#include "cluster/topology/hardware.h"

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "gpu/nvml.h"

#define SPEED_MAX_MBPS 100e6

struct line {
	char text[TFS_BOOT_ID_MAX + 1];
};

/* Empty if the file cannot be read. */
static struct line read_line(const char *folder, const char *name)
{
	struct line line = { "" };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);

	FILE *file = fopen(path, "re");

	if (!file)
		return line;
	if (!fgets(line.text, sizeof(line.text), file))
		*line.text = '\0';
	fclose(file);
	line.text[strcspn(line.text, "\n")] = '\0';
	return line;
}

static int32_t read_numa_node(const char *folder, const char *name)
{
	uint64_t node;

	return tfs_parse_u64(read_line(folder, name).text, &node) || node > INT32_MAX
		       ? TFS_NO_NUMA_NODE
		       : (int32_t)node;
}

/* The number that starts the line. A link that does not know says -1. */
static uint32_t read_speed_mbps(const char *folder, const char *name, double unit_mbps)
{
	double speed = strtod(read_line(folder, name).text, NULL) * unit_mbps;

	return speed > 0 && speed < SPEED_MAX_MBPS ? (uint32_t)speed : 0;
}

/* Sorted. Free it with globfree(). */
static glob_t list(const char *folder, const char *pattern)
{
	char path[PATH_MAX];
	glob_t found = { 0 };

	snprintf(path, sizeof(path), "%s/%s", folder, pattern);
	glob(path, 0, NULL, &found);
	return found;
}

static void add_nic(struct tfs_host *host, const char *folder, bool is_rdma, uint32_t speed_mbps)
{
	if (host->nic_count == TFS_NICS_MAX)
		return;

	struct tfs_nic *nic = &host->nics[host->nic_count++];

	*nic = (struct tfs_nic){ .is_rdma = is_rdma,
				 .speed_mbps = speed_mbps,
				 .numa_node = read_numa_node(folder, "device/numa_node") };
	tfs_copy_text(nic->name, sizeof(nic->name), strrchr(folder, '/') + 1);
}

static void add_rdma_device(struct tfs_host *host, const char *folder)
{
	glob_t ports = list(folder, "ports/*");
	uint64_t speed_mbps = 0;
	bool is_active = false;

	for (size_t i = 0; i < ports.gl_pathc; i++) {
		if (strcmp(read_line(ports.gl_pathv[i], "state").text, "4: ACTIVE") != 0)
			continue;
		is_active = true;
		speed_mbps = tfs_max(speed_mbps, read_speed_mbps(ports.gl_pathv[i], "rate", 1000));
	}
	globfree(&ports);
	if (is_active)
		add_nic(host, folder, true, (uint32_t)speed_mbps);
}

static bool is_physical(const char *folder)
{
	glob_t device = list(folder, "device");
	bool has_device = device.gl_pathc;

	globfree(&device);
	return has_device;
}

/* Some drivers never say "up". */
static bool carries_traffic(const char *folder)
{
	struct line state = read_line(folder, "operstate");

	return strcmp(strrchr(folder, '/'), "/lo") != 0 &&
	       (!strcmp(state.text, "up") || !strcmp(state.text, "unknown"));
}

static void add_interfaces(struct tfs_host *host, const glob_t *interfaces, bool virtual_too)
{
	for (size_t i = 0; i < interfaces->gl_pathc; i++) {
		const char *folder = interfaces->gl_pathv[i];

		if (carries_traffic(folder) && (virtual_too || is_physical(folder)))
			add_nic(host, folder, false, read_speed_mbps(folder, "speed", 1));
	}
}

/* A host of containers has hundreds of virtual interfaces, and a container has nothing else. */
static void find_nics(const char *root, struct tfs_host *host)
{
	glob_t devices = list(root, "sys/class/infiniband/*");
	glob_t interfaces = list(root, "sys/class/net/*");

	for (size_t i = 0; i < devices.gl_pathc; i++)
		add_rdma_device(host, devices.gl_pathv[i]);

	uint32_t rdma_count = host->nic_count;

	add_interfaces(host, &interfaces, false);
	if (host->nic_count == rdma_count)
		add_interfaces(host, &interfaces, true);
	globfree(&interfaces);
	globfree(&devices);
}

/* CUDA writes a PCI address in capitals, and sysfs does not. */
static int32_t numa_node_of(const char *root, const struct tfs_gpu_info *gpu)
{
	char name[64];

	snprintf(name, sizeof(name), "sys/bus/pci/devices/%s/numa_node", gpu->pci_address);
	for (char *letter = name; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return read_numa_node(root, name);
}

static void describe_gpus(const char *root, const struct tfs_gpu_info *gpus, struct tfs_host *host)
{
	struct tfs_fabric fabrics[TENSORFS_GPUS_MAX];

	tfs_gpus_find_fabrics(gpus, host->gpu_count, fabrics);
	for (uint32_t i = 0; i < host->gpu_count; i++) {
		struct tfs_host_gpu *gpu = &host->gpus[i];

		*gpu = (struct tfs_host_gpu){ .major = gpus[i].major,
					      .minor = gpus[i].minor,
					      .memory = gpus[i].memory,
					      .numa_node = numa_node_of(root, &gpus[i]) };
		memcpy(gpu->uuid, gpus[i].uuid, sizeof(gpu->uuid));
		tfs_copy_text(gpu->name, sizeof(gpu->name), gpus[i].name);
		tfs_copy_text(gpu->fabric, sizeof(gpu->fabric), tfs_fabric_name(&fabrics[i]).text);
	}
}

void tfs_hardware_detect(const char *root, const struct tfs_gpu_info *gpus, uint32_t gpu_count,
			 struct tfs_host *host)
{
	*host = (struct tfs_host){ .gpu_count = gpu_count };
	tfs_copy_text(host->boot_id, sizeof(host->boot_id),
		      read_line(root, "proc/sys/kernel/random/boot_id").text);
	find_nics(root, host);
	describe_gpus(root, gpus, host);
}
