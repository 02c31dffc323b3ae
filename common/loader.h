/* Libraries that a host may lack, and that are therefore loaded at run time. Any thread. */
#ifndef TFS_COMMON_LOADER_H
#define TFS_COMMON_LOADER_H

#include <stdbool.h>
#include <stddef.h>

#include "common/why.h"

struct tfs_symbol {
	const char *name;
	size_t offset;	  /* of its function pointer, in the table that is being filled */
	bool is_optional; /* its pointer is then NULL where the library lacks it */
};

/* The symbol for the member of `type` that is named after its function. */
#define TFS_SYMBOL(type, name) { #name, offsetof(type, name) },

/*
 * Opens the library and fills in `table`. The library stays loaded for as long as the process
 * lives. Gives -ENOENT if it cannot be opened, and -ENOSYS if it lacks a symbol that is required;
 * the table is then not to be used.
 */
int tfs_library_load(const char *soname, const struct tfs_symbol *symbols, size_t count,
		     void *table, struct tfs_why *why);

#endif
