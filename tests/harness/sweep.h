/* What the runner does once a case has ended. Nothing here asserts. */
#ifndef TESTS_HARNESS_SWEEP_H
#define TESTS_HARNESS_SWEEP_H

#include <stdbool.h>

/* Kills and reaps this process's descendants. As a subreaper, it has lost none of them. */
void sweep_processes(void);

/* Detaches every mount below the folder. */
void sweep_mounts(const char *folder);

void sweep_folder(const char *folder);

/* A log is any file below the folder whose name ends in "log", and the driver's report. */
bool logs_hold_report(const char *folder);
void logs_print(const char *folder);

#endif
