#ifndef TFS_DOUBLES_CUDA_HANDLE_H
#define TFS_DOUBLES_CUDA_HANDLE_H

#include "backing.h"

/* Lends the memory behind a live handle; reports a violation and returns NULL for any other. */
struct backing *handle_backing(CUmemGenericAllocationHandle number);

#endif
