/* Stands in for libfabric. The real one's tcp provider moves the bytes, but this one is called
 * verbs, and demands at once all that the manuals let verbs, efa and cxi demand: registered memory
 * that is bound to the endpoint, contexts of its own, tiny queues, retries after reading the
 * completions, and no descriptor to sleep on. It also reorders completions, and sends a forgery
 * ahead of short messages. As rxm, it takes only eager messages: the real one may crash on others.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/check.h"
#include "transport/strict_provider.h"

#define QUEUE_ENTRIES 8
#define MR_MODE (FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_ENDPOINT)
#define FORGED_BYTES 128
#define RXM_EAGER_BYTES 16384

#define REAL(function) ((__typeof__(function) *)(uintptr_t)dlsym(library, #function))

/* Keeps an object's own table in `real_<table>`, and gives it a copy with one entry replaced. */
#define OVERRIDE(pointer, table, entry, function)                                                  \
    do {                                                                                           \
        static __typeof__(real_##table) copy;                                                      \
        copy = real_##table = *(pointer);                                                          \
        copy.entry = (function);                                                                   \
        (pointer) = &copy;                                                                         \
    } while (0)

typedef struct region {
    struct fid_mr handle; /* first */
    struct region *next;
    const char *start;
    size_t bytes;
    uint64_t access;
    bool bound, enabled, closed;
} region;

/* What this provider keeps in an operation's context. */
typedef struct {
    const region *memory;
    int *queue;
} operation;

strict_counts strict_provider_counts;

/* A process has one endpoint at a time. */
static void *library;
static struct fi_info *real_infos;
static struct fi_ops_fabric real_fabric;
static struct fi_ops_domain real_domain;
static struct fi_ops_mr real_mr;
static struct fi_ops_cq real_cq;
static struct fi_ops_tagged real_tagged;
static struct fi_ops real_endpoint;
static region *regions;
static int sends, receives;
static bool wants_progress;

__attribute__((constructor)) static void load(void)
{
    CHECK((library = dlopen(REAL_LIBFABRIC, RTLD_NOW)) != NULL);
}

/* ---- Memory ---- */

static int close_region(struct fid *handle)
{
    region *memory = (region *)handle;
    CHECK(!memory->closed);
    memory->closed = true;
    strict_provider_counts.open_regions--;
    return 0;
}

static int bind_region(struct fid *handle, struct fid *endpoint, uint64_t flags)
{
    CHECK(endpoint->fclass == FI_CLASS_EP && flags == 0);
    ((region *)handle)->bound = true;
    return 0;
}

static int enable_region(struct fid *handle, int command, void *argument)
{
    CHECK(command == FI_ENABLE && !argument && ((region *)handle)->bound);
    ((region *)handle)->enabled = true;
    return 0;
}

static int register_region(struct fid *domain, const void *start, size_t bytes, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **result,
                           void *context)
{
    static struct fi_ops operations = {sizeof operations, close_region, bind_region, enable_region};
    (void)domain, (void)context;
    CHECK(offset == 0 && flags == 0 && (!regions || key > regions->handle.key));
    if (strict_provider_counts.out_of_locked_memory)
        return -FI_ENOMEM;
    region *memory = malloc(sizeof *memory);
    CHECK(memory != NULL);
    *memory =
        (region){{{FI_CLASS_MR, NULL, &operations}, memory, key}, regions, start, bytes, access};
    regions = memory;
    strict_provider_counts.open_regions++;
    *result = &memory->handle;
    return 0;
}

/* ---- Sends and receives ---- */

static bool admit(const char *data, size_t bytes, const region *memory, uint64_t access, int *queue,
                  void *context)
{
    static unsigned calls;
    CHECK(memory && memory->enabled && !memory->closed && (memory->access & access));
    CHECK(data >= memory->start && data + bytes <= memory->start + memory->bytes);
    CHECK(*queue < QUEUE_ENTRIES);
    CHECK(bytes <= RXM_EAGER_BYTES || strict_provider_counts.without_rxm);
    strict_provider_counts.long_messages += bytes > RXM_EAGER_BYTES;
    wants_progress |= ++calls * 2654435761U >> 29 == 0;
    strict_provider_counts.refusals += wants_progress;
    memset(context, 0xa5, sizeof(struct fi_context2));
    memcpy(context, &(operation){memory, queue}, sizeof(operation));
    return !wants_progress;
}

/* All but the proof, which comes first, would pass; the last byte shows if it does. */
static void forge(struct fid_ep *endpoint, const void *data, size_t bytes, fi_addr_t to,
                  uint64_t tag)
{
    unsigned char forgery[FORGED_BYTES];
    if (bytes > sizeof forgery || bytes > real_infos->tx_attr->inject_size)
        return;
    memcpy(forgery, data, bytes);
    forgery[strict_provider_counts.forgeries % 16] ^= 1;
    forgery[bytes - 1] ^= 0x40;
    strict_provider_counts.forgeries += real_tagged.inject(endpoint, forgery, bytes, to, tag) == 0;
}

static ssize_t send_tagged(struct fid_ep *endpoint, const void *data, size_t bytes, void *memory,
                           fi_addr_t to, uint64_t tag, void *context)
{
    if (!admit(data, bytes, memory, FI_SEND, &sends, context))
        return -FI_EAGAIN;
    /* Only packets have a proof, and only their region serves both ways. */
    if (((const region *)memory)->access & FI_RECV)
        forge(endpoint, data, bytes, to, tag);
    ssize_t code = real_tagged.send(endpoint, data, bytes, NULL, to, tag, context);
    sends += code == 0;
    return code;
}

static ssize_t receive_tagged(struct fid_ep *endpoint, void *data, size_t bytes, void *memory,
                              fi_addr_t from, uint64_t tag, uint64_t ignored, void *context)
{
    if (!admit(data, bytes, memory, FI_RECV, &receives, context))
        return -FI_EAGAIN;
    ssize_t code = real_tagged.recv(endpoint, data, bytes, NULL, from, tag, ignored, context);
    receives += code == 0;
    return code;
}

static ssize_t read_completions(struct fid_cq *completions, void *buffer, size_t most)
{
    struct fi_cq_msg_entry *entries = buffer;
    ssize_t count = 0;
    ssize_t code = 1;
    wants_progress = false;
    for (struct fi_cq_msg_entry entry;
         (size_t)count < most && (code = real_cq.read(completions, &entry, 1)) == 1; count++) {
        const operation *done = entry.op_context;
        CHECK(!done->memory->closed);
        --*done->queue;
        memmove(entries + 1, entries, (size_t)count * sizeof entry);
        entries[0] = entry;
    }
    return count > 0 ? count : code;
}

/* ---- Objects ---- */

static int close_endpoint(struct fid *endpoint)
{
    if (strict_provider_counts.open_regions > 0)
        return -FI_EBUSY;
    strict_provider_counts.open_endpoints--;
    sends = receives = 0;
    for (region *memory; (memory = regions); free(memory))
        regions = memory->next;
    return real_endpoint.close(endpoint);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
                         void *context)
{
    (void)info;
    sleep(strict_provider_counts.seconds_to_open);
    CHECK(real_domain.endpoint(domain, real_infos, result, context) == 0);
    OVERRIDE((*result)->tagged, tagged, send, send_tagged);
    (*result)->tagged->recv = receive_tagged;
    OVERRIDE((*result)->fid.ops, endpoint, close, close_endpoint);
    strict_provider_counts.open_endpoints++;
    return 0;
}

static int open_completions(struct fid_domain *domain, struct fi_cq_attr *wanted,
                            struct fid_cq **result, void *context)
{
    if (wanted->wait_obj != FI_WAIT_NONE && !strict_provider_counts.forbids_sleep)
        return -FI_ENOSYS;
    CHECK(wanted->format == FI_CQ_FORMAT_MSG && wanted->size >= 2 * (size_t)QUEUE_ENTRIES);
    CHECK(real_domain.cq_open(domain, wanted, result, context) == 0);
    OVERRIDE((*result)->ops, cq, read, read_completions);
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                       void *context)
{
    (void)info;
    CHECK(real_fabric.domain(fabric, real_infos, result, context) == 0);
    OVERRIDE((*result)->ops, domain, endpoint, open_endpoint);
    (*result)->ops->cq_open = open_completions;
    OVERRIDE((*result)->mr, mr, reg, register_region);
    return 0;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    (void)fabric, (void)queues, (void)count;
    CHECK(strict_provider_counts.forbids_sleep);
    return -FI_EAGAIN;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    (void)attr;
    CHECK(REAL(fi_fabric)(real_infos->fabric_attr, fabric, context) == 0);
    OVERRIDE((*fabric)->ops, fabric, domain, open_domain);
    (*fabric)->ops->trywait = try_wait;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    CHECK(!node && !service && flags == 0);
    if (!(hints->mode & FI_CONTEXT2) || (hints->domain_attr->mr_mode & MR_MODE) != MR_MODE)
        return -FI_ENODATA;
    struct fi_info *plain = fi_dupinfo(hints);
    plain->mode = 0;
    plain->domain_attr->mr_mode = 0;
    CHECK(real_infos ||
          REAL(fi_getinfo)(version, "127.0.0.1", NULL, FI_SOURCE, plain, &real_infos) == 0);
    fi_freeinfo(plain);
    struct fi_info *strict = *info = fi_dupinfo(real_infos);
    free(strict->fabric_attr->prov_name);
    strict->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
    strict->ep_attr->protocol = strict_provider_counts.without_rxm ? FI_PROTO_UNSPEC : FI_PROTO_RXM;
    strict->mode = FI_CONTEXT2;
    strict->domain_attr->mr_mode = MR_MODE;
    strict->tx_attr->size = strict->rx_attr->size = QUEUE_ENTRIES;
    return 0;
}

uint32_t fi_version(void)
{
    return REAL(fi_version)();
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
