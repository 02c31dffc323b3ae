/* Starting the driver, and questions about its devices. */
#include <stdio.h>

#include "call.h"
#include "machine.h"

#define FIRST_PCI_BUS 0x10

static CUresult initialize(unsigned flags)
{
	static bool done;
	CUresult result;

	/* Not a violation: this is how a library learns that its process was forked. */
	if (call_forked_after_init())
		return CUDA_ERROR_NOT_INITIALIZED;
	if (flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
	if (done)
		return CUDA_SUCCESS;
	result = machine_configure();
	if (result)
		return result;
	done = true;
	call_note_initialized();
	return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
	CUresult refusal = call_begin(__func__, CALL_ANY_TIME);

	return call_end(refusal ? refusal : initialize(flags));
}

static CUresult answer(int value, int *output)
{
	if (!output)
		return violation_null_output();
	*output = value;
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	CUresult refusal = call_begin(__func__, CALL_ANY_TIME);

	return call_end(refusal ? refusal : answer(CUDA_VERSION, version));
}

CUresult cuDeviceGetCount(int *count)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : answer(machine.device_count, count));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	/* Not a violation: this is how a user's ordinal is checked. */
	if (!refusal && (ordinal < 0 || ordinal >= machine.device_count))
		refusal = CUDA_ERROR_INVALID_DEVICE;
	return call_end(refusal ? refusal : answer(ordinal, device));
}

static CUresult begin_question(const char *name, CUdevice device, const void *output)
{
	CUresult refusal = call_begin(name, CALL_NEEDS_INIT);

	if (refusal)
		return refusal;
	return output ? machine_check_device(device) : violation_null_output();
}

static CUresult check_buffer(int size)
{
	return size > 0 ? CUDA_SUCCESS : violation(CUDA_ERROR_INVALID_VALUE, "the buffer is empty");
}

static int pci_bus(CUdevice device)
{
	return FIRST_PCI_BUS + machine.board_of_device[device];
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	CUresult result = begin_question(__func__, device, name);

	if (!result)
		result = check_buffer(size);
	if (!result)
		snprintf(name, (size_t)size, "CUDA test double%s",
			 machine.is_mig ? " MIG 1g.4gb" : "");
	return call_end(result);
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
	CUresult result = begin_question(__func__, device, id);

	if (!result)
		result = check_buffer(size);
	if (!result)
		snprintf(id, (size_t)size, "0000:%02X:00.0", (unsigned)pci_bus(device));
	return call_end(result);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	CUresult result = begin_question(__func__, device, uuid);

	if (!result)
		*uuid = machine_uuid(machine.board_of_device[device]);
	return call_end(result);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	CUresult result = begin_question(__func__, device, bytes);

	if (!result)
		*bytes = machine.bytes_per_device;
	return call_end(result);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	CUresult result = begin_question(__func__, device, value);

	/* Not a violation: an older driver answers so about an attribute that it does not know. */
	if (!result && (attribute == 0 || (unsigned)attribute >= MAX_ATTRIBUTES))
		result = CUDA_ERROR_INVALID_VALUE;
	if (!result)
		*value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID
				 ? pci_bus(device)
				 : machine.attributes[attribute];
	return call_end(result);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	CUresult result = begin_question(__func__, device, can);

	if (!result)
		result = machine_check_device(peer);
	if (!result)
		*can = device != peer && machine_are_peers(device, peer);
	return call_end(result);
}
