/* Stands in for libfabric. The real one's tcp provider moves the bytes, but this one is called
 * verbs, and demands at once all that the manuals let verbs, efa and cxi demand: registered memory
 * that is bound to the endpoint, contexts of its own, tiny queues, retries after reading the
 * completions, and no descriptor to sleep on. It also reorders completions, and sends a forgery
 * ahead of short messages. As rxm, it takes only eager messages: the real one may crash on others.
 *
 * It offers FI_HMEM, for reads alone. Its NIC has no place in sysfs, so GPUDirect RDMA takes
 * TUTTI_GDR_LEVEL=sys. */
#include <dlfcn.h>

#include "base/compiler.h"
#include "transport/strict_state.h"

#define MR_MODE (FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_ENDPOINT)
#define HMEM_MR_MODE (MR_MODE | FI_MR_HMEM | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR)
#define RMA_CAPS (FI_RMA | FI_READ | FI_REMOTE_READ)

#define REAL(function) ((__typeof__(function) *)(uintptr_t)dlsym(library, #function))

strict_counts strict_provider_counts;
struct fi_info *strict_real_info;

static void *library;
static struct fi_ops_fabric real_fabric;
static struct fi_ops_domain real_domain;
static struct fi_ops real_domain_object;
static struct fi_ops_ep real_endpoint;
static struct fi_ops real_endpoint_object;

__attribute__((constructor)) static void load(void)
{
    CHECK((library = dlopen(REAL_LIBFABRIC, RTLD_NOW)) != NULL);
}

static int close_endpoint(struct fid *endpoint)
{
    const strict_domain *domain = endpoint->context;
    if (domain->open_regions > 0)
        return -FI_EBUSY;
    strict_provider_counts.open_endpoints--;
    return real_endpoint_object.close(endpoint);
}

static int set_option(struct fid *endpoint, int level, int name, const void *value, size_t bytes)
{
    strict_domain *domain = endpoint->context;
    CHECK(level == FI_OPT_ENDPOINT && !domain->regions);
    if (name == FI_OPT_CUDA_API_PERMITTED) {
        CHECK(bytes == sizeof(bool));
        domain->forbids_cuda = !*(const bool *)value;
        return fi_version() < FI_VERSION(1, 18) ? -FI_ENOPROTOOPT : 0;
    }
    CHECK(name == FI_OPT_FI_HMEM_P2P && bytes == sizeof(int));
    domain->requires_p2p = *(const int *)value == FI_HMEM_P2P_REQUIRED;
    if (!strict_provider_counts.without_rxm)
        return -FI_ENOPROTOOPT;
    return strict_provider_counts.declines_p2p ? -FI_EOPNOTSUPP : 0;
}

static int open_endpoint(struct fid_domain *handle, struct fi_info *info, struct fid_ep **result,
                         void *context)
{
    strict_domain *domain = handle->fid.context;
    CHECK(!context && info->tx_attr->size <= QUEUE_ENTRIES);
    /* With the bit, rxm would call CUDA for its bounce buffers. The others need it. */
    CHECK((info->caps & FI_HMEM) ==
          (strict_provider_counts.without_rxm ? domain->caps & FI_HMEM : 0));
    sleep(strict_provider_counts.seconds_to_open);
    CHECK(real_domain.endpoint(handle, strict_real_info, result, domain) == 0);
    strict_transfers_attach(*result);
    OVERRIDE((*result)->ops, endpoint, copy.setopt = set_option);
    OVERRIDE((*result)->fid.ops, endpoint_object, copy.close = close_endpoint);
    strict_provider_counts.open_endpoints++;
    return 0;
}

static int open_completions(struct fid_domain *handle, struct fi_cq_attr *wanted,
                            struct fid_cq **result, void *context)
{
    if (wanted->wait_obj != FI_WAIT_NONE && !strict_provider_counts.forbids_sleep &&
        !strict_provider_counts.allows_sleep)
        return -FI_ENOSYS;
    CHECK(!context);
    CHECK(wanted->format == FI_CQ_FORMAT_MSG && wanted->size >= 2 * (size_t)QUEUE_ENTRIES);
    CHECK(real_domain.cq_open(handle, wanted, result, handle->fid.context) == 0);
    strict_completions_attach(*result);
    return 0;
}

static int open_addresses(struct fid_domain *handle, struct fi_av_attr *wanted,
                          struct fid_av **result, void *context)
{
    strict_domain *domain = handle->fid.context;
    CHECK(real_domain.av_open(handle, wanted, result, context) == 0);
    domain->addresses = *result;
    return 0;
}

static int close_domain(struct fid *handle)
{
    strict_domain *domain = handle->context;
    CHECK(domain->open_regions == 0 && real_domain_object.close(handle) == 0);
    strict_memory_free(domain);
    strict_transfers_free(domain);
    free(domain);
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                       void *context)
{
    strict_domain *domain = malloc(sizeof *domain);
    CHECK(domain && !context && real_fabric.domain(fabric, strict_real_info, result, domain) == 0);
    *domain = (strict_domain){.api_version = info->fabric_attr->api_version,
                              .caps = info->caps,
                              .mr_mode = info->domain_attr->mr_mode};
    CHECK(!(domain->caps & FI_HMEM) || (domain->mr_mode & FI_MR_HMEM));
    OVERRIDE((*result)->ops, domain, copy.endpoint = open_endpoint, copy.cq_open = open_completions,
             copy.av_open = open_addresses);
    OVERRIDE((*result)->fid.ops, domain_object, copy.close = close_domain);
    strict_memory_attach(*result);
    return 0;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    (void)fabric;
    CHECK(count == 1);
    const strict_domain *domain = queues[0]->context;
    if (strict_provider_counts.allows_sleep)
        return domain->read_count > 0 || domain->failed_read ? -FI_EAGAIN : 0;
    CHECK(strict_provider_counts.forbids_sleep);
    return -FI_EAGAIN;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    (void)attr;
    CHECK(REAL(fi_fabric)(strict_real_info->fabric_attr, fabric, context) == 0);
    OVERRIDE((*fabric)->ops, fabric, copy.domain = open_domain, copy.trywait = try_wait);
    return 0;
}

static void find_real_info(const struct fi_info *hints)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct fi_info *plain = fi_dupinfo(hints);
    plain->caps = FI_TAGGED;
    plain->mode = 0;
    plain->domain_attr->mr_mode = 0;
    uint32_t version = TT_MIN(REAL(fi_version)(), (uint32_t)TT_FI_HEADERS);
    pthread_mutex_lock(&lock);
    CHECK(strict_real_info ||
          REAL(fi_getinfo)(version, "127.0.0.1", NULL, FI_SOURCE, plain, &strict_real_info) == 0);
    pthread_mutex_unlock(&lock);
    fi_freeinfo(plain);
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    CHECK(!node && !service && flags == 0 && version <= fi_version());
    bool wants_hmem = hints->caps & FI_HMEM;
    int mr_mode = wants_hmem ? HMEM_MR_MODE : MR_MODE;
    CHECK(!wants_hmem || (hints->caps & RMA_CAPS) == RMA_CAPS);
    if (!(hints->mode & FI_CONTEXT2) || (hints->domain_attr->mr_mode & mr_mode) != mr_mode ||
        (wants_hmem && strict_provider_counts.declines_hmem))
        return -FI_ENODATA;
    find_real_info(hints);
    bool is_rxm = !strict_provider_counts.without_rxm;
    struct fi_info *strict = *info = fi_dupinfo(strict_real_info);
    free(strict->fabric_attr->prov_name);
    strict->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
    strict->fabric_attr->api_version = version;
    strict->caps = hints->caps | (strict->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM));
    strict->ep_attr->protocol = is_rxm ? FI_PROTO_RXM : FI_PROTO_UNSPEC;
    strict->mode = FI_CONTEXT2;
    /* cxi's reads take offsets. */
    strict->domain_attr->mr_mode = is_rxm ? mr_mode : mr_mode & ~FI_MR_VIRT_ADDR;
    /* The limits that were set on the plain fi_info must carry over. */
    strict->tx_attr->size = strict->rx_attr->size = wants_hmem ? 2 * QUEUE_ENTRIES : QUEUE_ENTRIES;
    return 0;
}

uint32_t fi_version(void)
{
    if (strict_provider_counts.predates_dmabuf)
        return FI_VERSION(1, 17);
    return TT_MAX(REAL(fi_version)(), (uint32_t)TT_FI_DMABUF_VERSION);
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return REAL(fi_dupinfo)(info);
}

void fi_freeinfo(struct fi_info *info)
{
    REAL(fi_freeinfo)(info);
}

const char *fi_strerror(int errnum)
{
    return REAL(fi_strerror)(errnum);
}
