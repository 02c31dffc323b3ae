#include "common/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

int tfs_library_load(const char *soname, const struct tfs_symbol *symbols, size_t count,
		     void *table, struct tfs_why *why)
{
	void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return tfs_fail(why, -ENOENT, "%s", dlerror());
	for (size_t i = 0; i < count; i++) {
		void *function = dlsym(library, symbols[i].name);

		if (!function && !symbols[i].is_optional)
			return tfs_fail(why, -ENOSYS, "%s is too old: it lacks %s", soname,
					symbols[i].name);
		memcpy((char *)table + symbols[i].offset, &function, sizeof(function));
	}
	return 0;
}
