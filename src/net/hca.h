/* This host's RDMA devices, as TUTTI_HCA or else TUTTI_IFACE selects them. */
#ifndef TT_NET_HCA_H
#define TT_NET_HCA_H

#include "net/hca_filter.h"
#include "net/interface.h"

#define TT_HCA_UNUSABLE (-1)

typedef struct {
    tt_hca_filter filter;
    tt_interfaces interfaces; /* whose addresses an RDMA device may use */
} tt_hca_selection;

tutti_status tt_hca_select(bool loopback_only, tt_hca_selection *selection);

/* Describes a device's port in `nic`, and says how good it is for any rank: greater is better.
 * `via` is the IP address by which it would be used, or NULL for its native one. */
int64_t tt_hca_grade(const tt_hca_selection *selection, const char *name, int port,
                     const tt_interface *via, tt_nic *nic);

/* The port of that device to which the interface belongs. */
int tt_hca_port_of(const char *name, const tt_interface *interface);

typedef struct {
    int count;        /* of the best active ports */
    bool are_trusted; /* to carry RDMA, though nobody has asked for it */
} tt_hca_summary;

/* From sysfs alone, which is far cheaper than to load libfabric. */
tt_hca_summary tt_hca_summarize(const tt_hca_selection *selection);

#endif
