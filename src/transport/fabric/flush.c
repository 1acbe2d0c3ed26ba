/* A read's completion goes to the host and its data to the GPU, and PCIe does not order the two. It
 * does keep a NIC's read of a GPU behind that NIC's earlier writes to it. So the NIC reads a word
 * of this rank's own GPU memory, and only then are the messages before it delivered. */
#include <rdma/fi_rma.h>

#include "base/clock.h"
#include "transport/fabric/state.h"

bool tt_fabric_begin_flush(tt_network *network)
{
    tt_fabric_flush *flush = &network->flush;
    if (TT_LIKELY(STAILQ_EMPTY(&flush->waiting)) || !STAILQ_EMPTY(&flush->covered) ||
        network->bulk_sends_left == 0 || network->stopped)
        return false;
    tt_rdma_source page = tt_fabric_source_of(network, flush->page);
    ssize_t code =
        fi_read(network->endpoint.handle, &flush->sink, sizeof flush->sink, flush->read.descriptor,
                flush->self, page.address, page.key, &flush->read.context);
    if (code == 0) {
        STAILQ_CONCAT(&flush->covered, &flush->waiting);
        network->bulk_sends_left--;
    } else if (code == -FI_EAGAIN || code == -FI_EINTR) {
        network->refused = true;
    } else {
        tt_fabric_fail(network, tt_libfabric_check("fi_read of this rank's GPU memory", code));
    }
    return code == 0;
}

void tt_fabric_end_flush(tt_network *network)
{
    tt_fabric_flush *flush = &network->flush;
    network->bulk_sends_left++;
    flush->waited = 0;
    for (tt_operation *fetch; (fetch = STAILQ_FIRST(&flush->covered));) {
        STAILQ_REMOVE_HEAD(&flush->covered, link);
        tt_fabric_deliver(network, fetch->peer, &fetch->frame);
        tt_bulk_recycle(network, fetch);
    }
}

bool tt_fabric_is_flushing(const tt_network *network)
{
    return !STAILQ_EMPTY(&network->flush.waiting) || !STAILQ_EMPTY(&network->flush.covered);
}

void tt_fabric_time_flush(tt_network *network, int64_t elapsed)
{
    if (network->stopped || network->timeout == 0 || !tt_fabric_is_flushing(network))
        return;
    network->flush.waited += elapsed;
    if (network->flush.waited > network->timeout)
        tt_fabric_fail(network, TT_FAIL(TUTTI_ERR_SYSTEM,
                                        "%s has not flushed its writes to GPU memory for %.1f s; "
                                        "TUTTI_GDR_LEVEL=off does without them",
                                        network->endpoint.info->domain_attr->name,
                                        (double)network->flush.waited / TT_SECOND));
}
