/* Surveying a host, against a made-up /sys and a double of NVML. */
#include "cluster/topology/hardware.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/path.h"
#include "tests/cluster/topology/nodes.h"

static char root[PATH_MAX];

static int make_root(void **state)
{
	snprintf(root, sizeof(root), "%s/tensorfs-sysfs-XXXXXX",
		 getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
	return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static int remove_root(void **state)
{
	return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *folder, const char *name, const char *line)
{
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", root, folder);
	assert_int_equal(tfs_make_folders(path, 0700, NULL), 0);
	snprintf(path, sizeof(path), "%s/%s/%s", root, folder, name);

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fprintf(file, "%s\n", line);
	fclose(file);
}

static void assert_nic(const struct tfs_nic *nic, const char *name, uint32_t speed_mbps, int numa)
{
	assert_string_equal(nic->name, name);
	assert_int_equal(nic->speed_mbps, speed_mbps);
	assert_int_equal(nic->numa_node, numa);
}

static void host_that_shows_nothing_is_unknown(void **state)
{
	struct tfs_host host;

	tfs_hardware_detect(root, NULL, 0, &host);
	assert_string_equal(host.boot_id, "");
	assert_int_equal(host.nic_count, 0);
}

static void physical_nics_that_are_up_are_listed_with_rdma_first(void **state)
{
	struct tfs_host host;

	put("proc/sys/kernel/random", "boot_id", "1234");
	put("sys/class/net/eth0", "operstate", "up");
	put("sys/class/net/eth0", "speed", "25000");
	put("sys/class/net/eth0/device", "numa_node", "-1");
	put("sys/class/net/eth1", "operstate", "down");
	put("sys/class/net/eth1/device", "numa_node", "0");
	put("sys/class/net/veth7", "operstate", "up");
	put("sys/class/infiniband/mlx5_0/device", "numa_node", "1");
	put("sys/class/infiniband/mlx5_0/ports/1", "state", "4: ACTIVE");
	put("sys/class/infiniband/mlx5_0/ports/1", "rate", "2.5 Gb/sec (1X SDR)");
	put("sys/class/infiniband/mlx5_0/ports/2", "state", "1: DOWN");
	put("sys/class/infiniband/mlx5_0/ports/2", "rate", "400 Gb/sec (4X NDR)");
	put("sys/class/infiniband/mlx5_1/ports/1", "state", "1: DOWN");
	tfs_hardware_detect(root, NULL, 0, &host);
	assert_string_equal(host.boot_id, "1234");
	assert_int_equal(host.nic_count, 2);
	assert_nic(&host.nics[0], "mlx5_0", 2500, 1);
	assert_nic(&host.nics[1], "eth0", 25000, TFS_NO_NUMA_NODE);
	assert_true(host.nics[0].is_rdma && !host.nics[1].is_rdma);
}

static void container_lists_its_virtual_nics_up_to_the_bound(void **state)
{
	struct tfs_host host;

	put("sys/class/net/lo", "operstate", "unknown");
	for (int i = 0; i <= TFS_NICS_MAX; i++) {
		char folder[64];

		snprintf(folder, sizeof(folder), "sys/class/net/net%d", i);
		put(folder, "operstate", "up");
		put(folder, "speed", "-1");
	}
	tfs_hardware_detect(root, NULL, 0, &host);
	assert_int_equal(host.nic_count, TFS_NICS_MAX);
	assert_nic(&host.nics[0], "net0", 0, TFS_NO_NUMA_NODE);
}

static void gpus_have_their_numa_nodes_and_only_real_fabrics(void **state)
{
	const struct tfs_gpu_info gpus[] = {
		{ .pci_address = "0000:0A:00.0" }, { .pci_address = "0000:0B:00.0" },
		{ .pci_address = "0000:0C:00.0" }, { .pci_address = "0000:0D:00.0" },
		{ .pci_address = "0000:0E:00.0" },
	};
	struct tfs_host host;

	put("sys/bus/pci/devices/0000:0a:00.0", "numa_node", "3");
	tfs_hardware_detect(root, gpus, TFS_COUNT(gpus), &host);
	assert_int_equal(host.gpus[0].numa_node, 3);
	assert_int_equal(host.gpus[1].numa_node, TFS_NO_NUMA_NODE);
	assert_string_equal(host.gpus[0].fabric, "abababab-abab-abab-abab-abababababab/7");
	assert_string_equal(host.gpus[1].fabric, "cdcdcdcd-cdcd-cdcd-cdcd-cdcdcdcdcdcd/7");
	for (size_t i = 2; i < TFS_COUNT(gpus); i++)
		assert_string_equal(host.gpus[i].fabric, "");
}

#define IN_A_ROOT(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)

int main(void)
{
	const struct CMUnitTest cases[] = {
		IN_A_ROOT(host_that_shows_nothing_is_unknown),
		IN_A_ROOT(physical_nics_that_are_up_are_listed_with_rdma_first),
		IN_A_ROOT(container_lists_its_virtual_nics_up_to_the_bound),
		IN_A_ROOT(gpus_have_their_numa_nodes_and_only_real_fabrics),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
