/*
 * Looking again and again before going to sleep, since waking an idle core costs more than a small
 * tensor's whole journey. A waiter spins only while its waits have been short, gives way to any
 * thread that wants the core, and stops once that has cost it a turn.
 */
#ifndef TFS_COMMON_SPIN_H
#define TFS_COMMON_SPIN_H

#include <stdbool.h>
#include <stdint.h>

#define TFS_SPIN_DEFAULT_US 500
#define TFS_SPIN_MAX_US 10000 /* well below a heartbeat, or an idle node would never rest */

/* One thread's. Zeroed, it never spins. */
struct tfs_spin {
	uint64_t limit_ns;
	uint64_t started_ns, looked_ns;
	uint64_t resting_until_ns;
	unsigned credit; /* short waits earn it, and long ones use it up */
};

void tfs_spin_begin(struct tfs_spin *spin);
bool tfs_spin_again(struct tfs_spin *spin); /* false: it is time to sleep */
void tfs_spin_end(struct tfs_spin *spin);   /* when the wait is over, asleep or not */

#endif
