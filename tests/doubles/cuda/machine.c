#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"

#define DEFAULT_BOARDS 2
#define DEFAULT_BYTES_PER_DEVICE (4ULL << 30)
#define UUID_TEXT_SIZE 41

struct machine machine;

static const int default_attributes[MAX_ATTRIBUTES] = {
	[CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
	[CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT] = 2,
	[CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
	[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
	[CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS] = 1,
	[CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED] = 1,
};

/* Boards differ in the first byte, so that a short prefix names one. */
CUuuid machine_uuid(int board)
{
	CUuuid uuid;

	memcpy(uuid.bytes, "?double of a GPU", sizeof(uuid.bytes));
	uuid.bytes[0] = (char)(0x10 + board);
	return uuid;
}

CUdevice machine_device_of_board(int board)
{
	for (CUdevice device = 0; device < machine.device_count; device++) {
		if (machine.board_of_device[device] == board)
			return device;
	}
	return -1;
}

CUresult machine_check_device(CUdevice device)
{
	if (device < 0 || device >= machine.device_count)
		return violation(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
	return CUDA_SUCCESS;
}

bool machine_are_peers(CUdevice a, CUdevice b)
{
	int group = (int)machine.peer_group;

	return a == b ||
	       (group && machine.board_of_device[a] / group == machine.board_of_device[b] / group);
}

CUresult machine_require(CUdevice_attribute attribute)
{
	if (!machine.attributes[attribute])
		return violation(CUDA_ERROR_NOT_SUPPORTED, "needs device attribute %d, which is 0",
				 (int)attribute);
	return CUDA_SUCCESS;
}

static void format_uuid(int board, char text[UUID_TEXT_SIZE])
{
	CUuuid uuid = machine_uuid(board);
	size_t length = (size_t)snprintf(text, UUID_TEXT_SIZE, "GPU");

	for (size_t i = 0; i < sizeof(uuid.bytes); i++) {
		bool opens_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

		length += (size_t)snprintf(text + length, UUID_TEXT_SIZE - length, "%s%02x",
					   opens_group ? "-" : "", (unsigned char)uuid.bytes[i]);
	}
}

/* An entry is a board's number or a prefix of just one board's UUID. Returns -1 otherwise. */
static int board_named(const char *entry, size_t length, int boards)
{
	char *end;
	long number = strtol(entry, &end, 10);
	int found = -1;

	if (length && end == entry + length)
		return number >= 0 && number < boards ? (int)number : -1;
	for (int board = 0; board < boards; board++) {
		char uuid[UUID_TEXT_SIZE];

		format_uuid(board, uuid);
		if (length <= strlen("GPU-") || strncmp(entry, uuid, length) != 0)
			continue;
		if (found >= 0)
			return -1;
		found = board;
	}
	return found;
}

/* As in the real driver, the list ends at its first bad entry. */
static CUresult choose_visible_boards(int boards)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");

	machine.device_count = 0;
	for (int board = 0; !list && board < boards; board++)
		machine.board_of_device[machine.device_count++] = board;
	while (list && *list) {
		size_t length = strcspn(list, ",");
		int board = board_named(list, length, boards);

		if (board < 0)
			break;
		if (machine_device_of_board(board) >= 0)
			return CUDA_ERROR_INVALID_DEVICE;
		machine.board_of_device[machine.device_count++] = board;
		list += length + (list[length] == ',');
	}
	return machine.device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static CUresult override_attributes(void)
{
	const char *list = getenv("CUDA_DOUBLE_ATTRIBUTES");

	memcpy(machine.attributes, default_attributes, sizeof(default_attributes));
	while (list && *list) {
		char *end;
		unsigned long attribute = strtoul(list, &end, 10);

		if (end == list || *end != '=' || attribute >= MAX_ATTRIBUTES)
			return violation(CUDA_ERROR_INVALID_VALUE,
					 "CUDA_DOUBLE_ATTRIBUTES is not like 102=0,124=1");
		machine.attributes[attribute] = (int)strtol(end + 1, &end, 10);
		list = end + (*end == ',');
	}
	return CUDA_SUCCESS;
}

/* Leaves value alone if the variable is not set. */
static CUresult read_number(const char *variable, uint64_t limit, uint64_t *value)
{
	const char *text = getenv(variable);
	char *end;

	if (!text || !*text)
		return CUDA_SUCCESS;
	*value = strtoull(text, &end, 10);
	if (*end || *value > limit)
		return violation(CUDA_ERROR_INVALID_VALUE, "%s is not a number up to %llu",
				 variable, (unsigned long long)limit);
	return CUDA_SUCCESS;
}

CUresult machine_configure(void)
{
	uint64_t boards = DEFAULT_BOARDS;
	CUresult result = read_number("CUDA_DOUBLE_DEVICES", MAX_DEVICES, &boards);

	machine.bytes_per_device = DEFAULT_BYTES_PER_DEVICE;
	if (!result)
		result = read_number("CUDA_DOUBLE_MEMORY", MAX_BYTES_PER_DEVICE,
				     &machine.bytes_per_device);
	machine.peer_group = MAX_DEVICES;
	if (!result)
		result = read_number("CUDA_DOUBLE_PEERS", MAX_DEVICES, &machine.peer_group);
	if (!result)
		result = read_number("CUDA_DOUBLE_IMEX", 1, &machine.has_imex);
	if (!result)
		result = read_number("CUDA_DOUBLE_MIG", 1, &machine.is_mig);
	if (!result)
		result = override_attributes();
	return result ? result : choose_visible_boards((int)boards);
}
