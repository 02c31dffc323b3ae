/*
 * Runs each cmocka case in a process and a temporary folder of its own, and reports in TAP.
 *
 * A case that blocks in a mount cannot be ended from within, and CUDA, a mount namespace or a user
 * id cannot be undone. So the runner stays outside: however a case ends, it kills what the case
 * started, unmounts, searches the logs for sanitizer and driver reports, and removes the folder.
 * The logs of a failed case are printed. TENSORFS_TEST_FILTER selects cases by glob, and with
 * TENSORFS_TEST_LIST their names are printed instead.
 */
#ifndef TESTS_HARNESS_CASE_H
#define TESTS_HARNESS_CASE_H

#include "tests/harness/check.h"

#define CASES_BOTH_READ_PATHS 0x1u /* run each case again on nodes that have --page-cache */
#define CASES_SLOW 0x2u		   /* allow ten times the usual time */
#define CASES_NO_MOUNT 0x4u	   /* nodes only serve a socket, until require_mounts() */

/* The file in a case's folder where the CUDA double reports misuse; it must stay empty. */
#define CASE_DRIVER_REPORT "report"

/* Returns main's exit status. */
int cases_run(const struct CMUnitTest *cases, size_t count, unsigned flags);

const char *case_folder(void);
bool case_uses_page_cache(void);
bool case_uses_mounts(void);

/* For a case about files under CASES_NO_MOUNT: its nodes are mounted, or else it is skipped. */
void require_mounts(void);

/* Ends the case as skipped. */
_Noreturn void skip_because(const char *reason, ...) PRINTF_LIKE(1);

/* Runs `action` when the case has passed, latest first. The action may still fail the case. */
void defer(void (*action)(void *), void *argument);
void defer_cancel(const void *argument);

/* Zeroed memory and text that last as long as the case. First thread only. */
void *scratch(size_t size) __attribute__((returns_nonnull));
char *format(const char *template, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
char *vformat(const char *template, va_list arguments) __attribute__((format(printf, 1, 0)));
char *repeated(char letter, size_t count);

#endif
