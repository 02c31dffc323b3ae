/*
 * Bulk bytes over TCP, on connections of their own, called lanes, so that they never queue in front
 * of control messages. The receiver dials them and keeps them for later transfers.
 */
#ifndef TFS_TRANSPORT_TCP_H
#define TFS_TRANSPORT_TCP_H

#include "transport/transport.h"

/*
 * `streams` is how many lanes a large transfer is striped over; 0 chooses by the number of cores.
 */
struct tfs_transport *tfs_tcp_create(struct tfs_listener *listener, unsigned streams);

#endif
