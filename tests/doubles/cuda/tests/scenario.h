/* The driver's state is per process, so each test of the double runs in a process of its own. */
#ifndef TFS_DOUBLES_CUDA_TESTS_SCENARIO_H
#define TFS_DOUBLES_CUDA_TESTS_SCENARIO_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#include "../backdoor.h"

#define UNIT ((size_t)2 << 20)
#define JUNK_BYTE 0xdb

struct scenario {
	void (*play)(void);
};

/* A scenario fails if it leaves a violation unclaimed. It need not free what it made. */
void scenario_run(void **state);
#define SCENARIO(play)                                              \
	{                                                           \
#play, scenario_run, NULL, NULL, &(struct scenario) \
		{                                                   \
			play                                        \
		}                                                   \
	}

/* The child ends with _exit unless play exits first. Waiting returns the wait status. */
pid_t child_start(void (*play)(void));
int child_wait(pid_t child);

/* Claims the report, which must contain the text. */
void assert_reported(const char *text);

#define assert_ok(call) assert_int_equal(call, CUDA_SUCCESS)
#define assert_violation(call, error, text)    \
	do {                                   \
		assert_int_equal(call, error); \
		assert_reported(text);         \
	} while (0)

/* NULL removes the order. */
void order_failure(const char *symbol, const char *order);

/* Initializes the driver and makes the device's context current. */
CUcontext use_device(CUdevice device);
CUmemAllocationProp shareable_on(CUdevice device);
CUmemGenericAllocationHandle new_handle(CUdevice device, size_t size);
CUdeviceptr new_reservation(size_t size);
void grant(CUdeviceptr address, size_t size, CUdevice device, CUmemAccess_flags access);
/* Neighbouring mappings of one UNIT each, which only the device may read and write. */
CUdeviceptr new_window(CUdevice device, size_t units);
CUstream new_stream(unsigned flags);
CUevent new_event(void);
unsigned char *new_pinned(size_t size);

/* The byte as it is now, without running any queued work. */
unsigned char peek(CUdeviceptr address);

#endif
