#include "call.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "capture.h"
#include "context.h"
#include "inject.h"
#include "queue.h"
#include "registry.h"
#include "report.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialized;
static bool forked_after_init;
static bool freeing_was_refused;
static CUresult sticky;

static _Thread_local const char *name_of_call;
static _Thread_local bool in_host_function;

void call_lock(void)
{
	pthread_mutex_lock(&lock);
}

void call_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

const char *call_name(void)
{
	return name_of_call;
}

void call_forbid_on_this_thread(void)
{
	in_host_function = true;
}

void call_note_initialized(void)
{
	initialized = true;
}

bool call_forked_after_init(void)
{
	return forked_after_init;
}

bool call_leaks_are_excused(void)
{
	return freeing_was_refused;
}

CUresult violation(CUresult error, const char *format, ...)
{
	char rule[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(rule, sizeof(rule), format, arguments);
	va_end(arguments);
	report(name_of_call, rule);
	return error;
}

CUresult violation_null_output(void)
{
	return violation(CUDA_ERROR_INVALID_VALUE, "an output pointer is NULL");
}

/* By number, since older headers lack some of the names. */
static bool is_sticky(CUresult error)
{
	static const unsigned codes[] = { 214, 226, 700, 702, 710, 714, 715,
					  716, 717, 718, 719, 721, 810, 911 };

	for (size_t i = 0; i < sizeof(codes) / sizeof(codes[0]); i++) {
		if (codes[i] == (unsigned)error)
			return true;
	}
	return false;
}

CUresult sticky_error(void)
{
	return sticky;
}

CUresult sticky_raise(CUresult error)
{
	if (!sticky)
		sticky = error;
	freeing_was_refused = true;
	return error;
}

void sticky_clear_for_new_context(void)
{
	if (sticky == CUDA_ERROR_ASSERT)
		sticky = CUDA_SUCCESS;
}

static CUresult apply_injected_failure(const char *name, unsigned traits)
{
	CUresult error = inject_failure(name);

	if (!error)
		return CUDA_SUCCESS;
	if (traits & CALL_WAITS)
		queue_excuse_present_work();
	if (traits & CALL_FREES)
		freeing_was_refused = true;
	return is_sticky(error) ? sticky_raise(error) : error;
}

static CUresult check_preconditions(unsigned traits)
{
	if (in_host_function && !(traits & CALL_BACKDOOR))
		return violation(CUDA_ERROR_NOT_PERMITTED, "called from a host function");
	if ((traits & CALL_NEEDS_INIT) && forked_after_init)
		return violation(CUDA_ERROR_NOT_INITIALIZED, "the process forked after cuInit");
	if ((traits & CALL_NEEDS_INIT) && !initialized)
		return violation(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
	if ((traits & CALL_SEES_STICKY) && sticky)
		return sticky;
	return (traits & CALL_NEEDS_CONTEXT) ? context_check_current() : CUDA_SUCCESS;
}

CUresult call_begin(const char *name, unsigned traits)
{
	CUresult result;

	call_lock();
	name_of_call = name;
	result = check_preconditions(traits);
	if (result || (traits & CALL_BACKDOOR))
		return result;
	report_count(name, 1);
	result = capture_check_call();
	return result ? result : apply_injected_failure(name, traits);
}

CUresult call_end(CUresult result)
{
	call_unlock();
	return result;
}

static void enter_child(void)
{
	forked_after_init = initialized;
	inject_forget_counts();
	call_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(call_lock, call_unlock, enter_child);
}

/* A forked child holds only copies of its parent's records, and could not free them. */
__attribute__((destructor)) static void report_leaks(void)
{
	call_lock();
	if (!forked_after_init && !freeing_was_refused) {
		registry_report_leaks();
		context_report_leaks();
	}
	call_unlock();
}
