/*
 * The congestion control of accepted connections. A receiver dials its lanes, so the accepted end
 * is the one that sends bulk bytes.
 *
 * BBR paces its packets with a timer, which on a short, fast path costs more than sending them. A
 * socket that was established under BBR stays paced whatever it is switched to. So the listener has
 * the choice for short paths, which its connections inherit, and a long one is switched afterwards.
 */
#ifndef TFS_TRANSPORT_NET_CONGESTION_H
#define TFS_TRANSPORT_NET_CONGESTION_H

#include "common/why.h"

#define TFS_CONGESTION_NAME_SIZE 16

/* Zeroed, it leaves every socket as it is. */
struct tfs_congestion {
	char short_path[TFS_CONGESTION_NAME_SIZE], long_path[TFS_CONGESTION_NAME_SIZE];
	bool is_forced;
};

/* `name` serves every path. NULL or "auto" chooses among what this user may use. Can block. */
int tfs_congestion_choose(struct tfs_congestion *congestion, const char *name, struct tfs_why *why);

void tfs_congestion_set_listener(const struct tfs_congestion *congestion, int fd);

/* After the handshake, which has measured the path. False, and why, if a route has its own way. */
bool tfs_congestion_set_accepted(const struct tfs_congestion *congestion, int fd,
				 struct tfs_why *why);

#endif
