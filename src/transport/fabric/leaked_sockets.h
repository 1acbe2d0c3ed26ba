/* libfabric's tcp provider (1.17 and 2.6 alike) forgets a connection that it has accepted, but not
 * yet answered, when its endpoint closes. These functions find such sockets and close them. */
#ifndef TT_TRANSPORT_FABRIC_LEAKED_SOCKETS_H
#define TT_TRANSPORT_FABRIC_LEAKED_SOCKETS_H

#include <rdma/fabric.h>

typedef struct tt_leaked_socket tt_leaked_socket;

/* Adds the sockets on the endpoint's port to `list`. The endpoint must still be open: afterwards
 * the port may be anybody's. */
void tt_leaked_sockets_find(tt_leaked_socket **list, const struct fi_info *info,
                            struct fid *endpoint);

/* Once all of the provider's objects are closed: closes those that remain, and empties the list. */
void tt_leaked_sockets_close(tt_leaked_socket **list);

#endif
