/*
 * --discovery dir: and http://, which say where the lead is, and elect one if there is none.
 *
 * A discovery store has no atomic operation, so the election is Fischer's: see no live lead, write
 * a claim, wait for any rival's write to land, and win if the claim still stands. A write that was
 * too slow for that argument waits long enough for a sitting lead to put its own record back.
 * Nothing on the discovery store is believed until the node that it names has answered, so
 * leftovers do no harm.
 */
#ifndef TFS_CLUSTER_LEAD_ELECTION_H
#define TFS_CLUSTER_LEAD_ELECTION_H

#include "cluster/cluster.h"

/* Listens, and keeps node->joining pointed at the lead, or sets its is_elected. */
int tfs_election_start(struct tfs_cluster *cluster, struct tfs_why *why);

/* Once elected: the earlier lead's members, if any of them answered. */
const struct tfs_view *tfs_election_survivors(const struct tfs_cluster *cluster);

/* Turns the loop until the worker has let go. Takes a node without discovery. */
void tfs_election_finish(struct tfs_cluster *cluster);

#endif
