#include "common/spin.h"

#include <sched.h>

#include "common/util.h"

#define CREDIT_MAX 2

/* A thread that keeps the core this long is computing. Only a sleeper may interrupt it. */
#define CROWDED_NS 500000
#define REST_NS 50000000

void tfs_spin_begin(struct tfs_spin *spin)
{
	spin->started_ns = spin->looked_ns = spin->limit_ns ? tfs_clock_ns(CLOCK_MONOTONIC) : 0;
}

bool tfs_spin_again(struct tfs_spin *spin)
{
	if (!spin->credit || spin->looked_ns < spin->resting_until_ns ||
	    spin->looked_ns - spin->started_ns >= spin->limit_ns)
		return false;
	sched_yield();

	uint64_t now_ns = tfs_clock_ns(CLOCK_MONOTONIC);

	if (now_ns - spin->looked_ns >= CROWDED_NS)
		spin->resting_until_ns = now_ns + REST_NS;
	spin->looked_ns = now_ns;
	return true;
}

void tfs_spin_end(struct tfs_spin *spin)
{
	if (spin->limit_ns && tfs_clock_ns(CLOCK_MONOTONIC) - spin->started_ns < spin->limit_ns)
		spin->credit += spin->credit < CREDIT_MAX;
	else
		spin->credit -= spin->credit > 0;
}
