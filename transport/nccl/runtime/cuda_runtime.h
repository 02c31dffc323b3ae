/*
 * nccl.h includes the CUDA runtime's headers for the sake of one type. This folder stands in for
 * them, so that a build needs only cuda.h and nccl.h, and not the whole toolkit.
 */
#ifndef TFS_TRANSPORT_NCCL_RUNTIME_CUDA_RUNTIME_H
#define TFS_TRANSPORT_NCCL_RUNTIME_CUDA_RUNTIME_H

#include <cuda.h>

typedef CUstream cudaStream_t;

#endif
