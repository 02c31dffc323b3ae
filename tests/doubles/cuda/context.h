/* The devices' primary contexts, and each thread's stack of current ones. */
#ifndef TFS_DOUBLES_CUDA_CONTEXT_H
#define TFS_DOUBLES_CUDA_CONTEXT_H

#include <cuda.h>

struct context {
	CUdevice device;
	unsigned retains;
	/* Counts last releases, each of which ends all that was made in the context. */
	unsigned generation;
	struct claim *claim;
};

/* NULL if the thread has none; never so in a call that needs one. */
struct context *context_current(void);
CUresult context_check_current(void);
/* Accepts only a context that is retained. */
CUresult context_find(CUcontext handle, struct context **context);
void context_report_leaks(void);

#endif
