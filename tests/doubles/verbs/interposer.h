/* What the interposer's files share. README.md describes the settings. */
#ifndef TFS_DOUBLES_VERBS_INTERPOSER_H
#define TFS_DOUBLES_VERBS_INTERPOSER_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* These are functions here, not the macros that wrap them. */
#undef ibv_query_port

/* The real library's function of this name. */
#define REAL(name) ((__typeof__(name) *)real_symbol(#name))

void *real_symbol(const char *name);

/* A word of VERBS_DOUBLE: its value, "" if it has none, or NULL. It ends at a space. */
const char *setting(const char *name);
uint64_t number_setting(const char *name, uint64_t otherwise);

/* Whether a setting applies to the device: it does to all, unless its value names one. */
bool applies(const char *name, const struct ibv_context *context);

/* Appends a line to the file that VERBS_DOUBLE_LOG names. */
void record(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
