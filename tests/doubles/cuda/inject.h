#ifndef TFS_DOUBLES_CUDA_INJECT_H
#define TFS_DOUBLES_CUDA_INJECT_H

#include <cuda.h>

/* The error that the test wants this call to return, if any. symbol must be static. */
CUresult inject_failure(const char *symbol);
void inject_forget_counts(void);

#endif
