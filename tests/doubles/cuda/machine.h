/*
 * The pretended hardware, as the environment describes it when cuInit first succeeds. A board is a
 * GPU's number in the machine; a device is its ordinal in this process.
 */
#ifndef TFS_DOUBLES_CUDA_MACHINE_H
#define TFS_DOUBLES_CUDA_MACHINE_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_DEVICES 16
#define MAX_ATTRIBUTES 256
#define MAX_BYTES_PER_DEVICE (256ULL << 30)

/* Newer than the oldest supported header. */
#define ATTRIBUTE_FABRIC 128
#define ATTRIBUTE_MPS 133

struct machine {
	int device_count;
	int board_of_device[MAX_DEVICES];
	uint64_t bytes_per_device;
	uint64_t peer_group; /* so many neighbouring boards are peers */
	uint64_t has_imex, is_mig;
	int attributes[MAX_ATTRIBUTES];
};

extern struct machine machine;

CUresult machine_configure(void);
CUuuid machine_uuid(int board);
/* Returns -1 if the board is hidden from this process. */
CUdevice machine_device_of_board(int board);
CUresult machine_check_device(CUdevice device);
bool machine_are_peers(CUdevice a, CUdevice b); /* or the same */
/* It is a violation to use a feature whose attribute is 0. */
CUresult machine_require(CUdevice_attribute attribute);

#endif
