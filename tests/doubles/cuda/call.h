/*
 * The gate that every entry point passes. One lock, taken here, guards all state of the double;
 * the functions in the other headers expect it held unless they say otherwise.
 */
#ifndef TFS_DOUBLES_CUDA_CALL_H
#define TFS_DOUBLES_CUDA_CALL_H

#include <cuda.h>
#include <stdbool.h>

enum call_traits {
	CALL_ANY_TIME = 0,
	CALL_NEEDS_INIT = 1 << 0,
	CALL_SEES_STICKY = 1 << 1,
	CALL_NEEDS_CONTEXT = 1 << 2,
	/* If it is made to fail, the caller has no way to know when its work is over. */
	CALL_WAITS = 1 << 3,
	/* If it is made to fail, the caller cannot help leaking. */
	CALL_FREES = 1 << 4,
	/* Not the driver's: always allowed and never made to fail. */
	CALL_BACKDOOR = 1 << 5,

	CALL_ON_DEVICE = CALL_NEEDS_INIT | CALL_SEES_STICKY,
	CALL_IN_CONTEXT = CALL_ON_DEVICE | CALL_NEEDS_CONTEXT,
};

/* Takes the lock whatever it returns. call_end drops it and passes the result through. */
CUresult call_begin(const char *name, unsigned traits);
CUresult call_end(CUresult result);
const char *call_name(void);

/* For the stretches of a call in which other threads may enter. */
void call_unlock(void);
void call_lock(void);

/* Forbids driver calls on this thread, which runs host functions. Needs no lock. */
void call_forbid_on_this_thread(void);

void call_note_initialized(void);
bool call_forked_after_init(void);
bool call_leaks_are_excused(void);

CUresult sticky_error(void);
/* Returns the error. The first one stays. */
CUresult sticky_raise(CUresult error);
void sticky_clear_for_new_context(void);

/* Reports that the current call broke a rule, and returns the error. */
CUresult violation(CUresult error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Reports a NULL where the call was to store its result. */
CUresult violation_null_output(void);

#endif
