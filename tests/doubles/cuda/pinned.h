#ifndef TFS_DOUBLES_CUDA_PINNED_H
#define TFS_DOUBLES_CUDA_PINNED_H

#include "registry.h"

/* Reports a violation unless a copy may use the range as host memory, pinned or pageable. */
CUresult pinned_check_host_range(struct range range, bool written);

#endif
