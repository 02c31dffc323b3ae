#ifndef TFS_DOUBLES_CUDA_STREAM_H
#define TFS_DOUBLES_CUDA_STREAM_H

#include "queue.h"

/* The queue behind a stream. The default streams are those of the current context. */
CUresult stream_queue(CUstream handle, struct queue **queue);

#endif
