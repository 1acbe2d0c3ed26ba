/* What libfabric has gained since the oldest headers that this builds with. An endpoint for GPU
 * memory asks for a newer API than the headers may know, and must then keep to its layouts. */
#ifndef TT_TRANSPORT_FABRIC_ABI_H
#define TT_TRANSPORT_FABRIC_ABI_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#define TT_FI_HEADERS FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)

#define TT_FI_DMABUF_VERSION FI_VERSION(1, 20)

/* A provider that is older than an option answers FI_ENOPROTOOPT. */
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION < 14
#define FI_OPT_FI_HMEM_P2P 8
#define FI_HMEM_P2P_REQUIRED 1
#endif
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION < 18
#define FI_OPT_CUDA_API_PERMITTED 10
#endif

#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF (UINT64_C(1) << 40)

/* It takes the place of a registration's iovec. */
struct fi_mr_dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr;
};
#endif

/* Both have grown at the end. rxm copies all of its own fi_mr_attr, whatever the API's version. */
typedef struct {
    struct fi_mr_attr known;
    uint64_t newer[16];
} tt_fi_mr_attr;

typedef struct {
    struct fi_cq_err_entry known;
    fi_addr_t source;
} tt_fi_cq_err_entry;

#endif
