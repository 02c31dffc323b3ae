#include "fs/fuse/libfuse.h"

#include "common/loader.h"

/* Its structs changed with its name, so only the library that matches these headers will do. */
#define SONAME (FUSE_MINOR_VERSION >= 17 ? "libfuse3.so.4" : "libfuse3.so.3")
#define SYMBOL(name) { "fuse_" #name, offsetof(struct tfs_libfuse, name) },

struct tfs_libfuse tfs_fuse;

int tfs_libfuse_load(struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = { TFS_LIBFUSE_FUNCTIONS(SYMBOL)
							     SYMBOL(session_new) };
	int err = tfs_library_load(SONAME, symbols, TFS_COUNT(symbols), &tfs_fuse, why);

	return err ? tfs_fail(why, err, "libfuse 3 is missing (%s); install fuse3", why->text) : 0;
}
