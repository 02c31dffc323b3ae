/* Capturing a stream into a graph, and all the calls that spoil a capture. No graph is made. */
#ifndef TFS_DOUBLES_CUDA_CAPTURE_H
#define TFS_DOUBLES_CUDA_CAPTURE_H

#include "queue.h"

/*
 * Each reports a violation, and invalidates the captures, if the present call conflicts with any.
 */
CUresult capture_check_call(void);
CUresult capture_check_wait(struct queue *queue);
CUresult capture_check_legacy(const struct context *context);
CUresult capture_check_context(const struct context *context);
CUresult capture_refuse_event(void);

#endif
