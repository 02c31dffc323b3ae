/* Never loaded. Linking to this symbol makes the interposer depend on the name "libibverbs.so". */
#include <infiniband/verbs.h>

const char *ibv_get_device_name(struct ibv_device *device)
{
	return NULL;
}
