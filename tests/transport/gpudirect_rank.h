/* A rank that drives its lanes as the GPU proxy does. Its GPU memory is a file that is mapped
 * without access, so a core that touches it ends the test; its kernels are pread and pwrite. */
#ifndef TESTS_TRANSPORT_GPUDIRECT_RANK_H
#define TESTS_TRANSPORT_GPUDIRECT_RANK_H

#include "base/pci.h"
#include "support/common.h"
#include "transport/remote.h"

#define GPU_NAME "0000:3b:00.0"
#define SLOT_BYTES (256 * KIB)
#define SLOTS 8 /* each way, in each kind of memory */

typedef enum { IN_GPU, IN_HOST, IN_LANE } slot_kind;

typedef struct {
    tutti_comm *comm;
    tt_remote *remote;
    int rank;
    int file;
    char *gpu;
    char *host;
} proxy_rank;

/* What the next communicator finds. */
extern bool has_gpu_at_init;
extern tt_pci_distance distance_to_nic;

/* Adds the host slots, but not yet the GPU's. */
proxy_rank proxy_open(tutti_comm *comm);
tutti_status proxy_add_gpu(const proxy_rank *proxy, bool has_dmabuf, bool has_flush_page);
const char *proxy_obstacle(const proxy_rank *proxy);
tt_gpudirect proxy_gpudirect_to(const proxy_rank *proxy, int peer);
void proxy_close(const proxy_rank *proxy);

typedef struct {
    int peer;
    unsigned sends;
    unsigned receives;
    slot_kind from;
    slot_kind into; /* IN_GPU gives host slots to what is not fetched; IN_LANE expects no asking */
    const rank_context *start; /* if set, the ranks meet once they have stopped all progress */
} proxy_traffic;

/* Checks every byte. False if the communicator fails first. */
bool proxy_run(const proxy_rank *proxy, proxy_traffic traffic);

/* Between tt_remote_enter and tt_remote_leave. */
void proxy_send(const proxy_rank *proxy, int peer, const void *data, size_t bytes);

#endif
