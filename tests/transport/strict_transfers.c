/* The strict provider's sends, receives, reads and completions. */
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "transport/strict_state.h"

#define FORGED_BYTES 128
#define RXM_EAGER_BYTES 16384

/* What this provider keeps in an operation's context. */
typedef struct {
    const strict_region *memory;
    int *queue;
} operation;

static struct fi_ops_cq real_cq;
static struct fi_ops_tagged real_tagged;
static struct fi_ops_rma real_rma;

static bool admit(strict_domain *domain, const char *data, size_t bytes,
                  const strict_region *memory, uint64_t access, void *context)
{
    int *queue = access == FI_RECV ? &domain->receives : &domain->sends;
    CHECK(memory && memory->domain == domain);
    CHECK(memory->enabled && !memory->closed && (memory->access & access));
    CHECK(data >= memory->start && data + bytes <= memory->start + memory->bytes);
    CHECK(*queue < QUEUE_ENTRIES);
    domain->wants_progress |= ++domain->calls * 2654435761U >> 29 == 0;
    strict_provider_counts.refusals += domain->wants_progress;
    memset(context, 0xa5, sizeof(struct fi_context2));
    memcpy(context, &(operation){memory, queue}, sizeof(operation));
    return !domain->wants_progress;
}

/* ---- Sends and receives ---- */

/* Its descriptor alone could hide GPU memory, but no other region may overlap that. */
static void check_tagged(const strict_region *memory, size_t bytes)
{
    CHECK(memory && !memory->nic_view);
    CHECK(bytes <= RXM_EAGER_BYTES || strict_provider_counts.without_rxm);
    strict_provider_counts.long_messages += bytes > RXM_EAGER_BYTES;
}

/* All but the proof, which comes first, would pass; the last byte shows if it does. */
static void forge(struct fid_ep *endpoint, const void *data, size_t bytes, fi_addr_t to,
                  uint64_t tag)
{
    unsigned char forgery[FORGED_BYTES];
    if (bytes > sizeof forgery || bytes > strict_real_info->tx_attr->inject_size)
        return;
    memcpy(forgery, data, bytes);
    forgery[strict_provider_counts.forgeries % 16] ^= 1;
    forgery[bytes - 1] ^= 0x40;
    strict_provider_counts.forgeries += real_tagged.inject(endpoint, forgery, bytes, to, tag) == 0;
}

static ssize_t send_tagged(struct fid_ep *endpoint, const void *data, size_t bytes,
                           void *descriptor, fi_addr_t to, uint64_t tag, void *context)
{
    strict_domain *domain = endpoint->fid.context;
    const strict_region *memory = descriptor;
    check_tagged(memory, bytes);
    if (!admit(domain, data, bytes, memory, FI_SEND, context) ||
        strict_provider_counts.stalls_sends)
        return -FI_EAGAIN;
    /* Only packets have a proof, and only their region, of those by fi_mr_reg, serves both ways. */
    if (!memory->is_lasting && (memory->access & FI_RECV))
        forge(endpoint, data, bytes, to, tag);
    ssize_t code = real_tagged.send(endpoint, data, bytes, NULL, to, tag, context);
    domain->sends += code == 0;
    return code;
}

static ssize_t receive_tagged(struct fid_ep *endpoint, void *data, size_t bytes, void *descriptor,
                              fi_addr_t from, uint64_t tag, uint64_t ignored, void *context)
{
    strict_domain *domain = endpoint->fid.context;
    check_tagged(descriptor, bytes);
    if (!admit(domain, data, bytes, descriptor, FI_RECV, context))
        return -FI_EAGAIN;
    ssize_t code = real_tagged.recv(endpoint, data, bytes, NULL, from, tag, ignored, context);
    domain->receives += code == 0;
    return code;
}

/* ---- Reads ---- */

static ssize_t read_remote(struct fid_ep *endpoint, void *data, size_t bytes, void *descriptor,
                           fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
    strict_domain *domain = endpoint->fid.context;
    const strict_region *memory = descriptor;
    struct sockaddr_in target;
    CHECK((domain->caps & FI_READ) && key != FI_KEY_NOTAVAIL);
    CHECK(fi_av_lookup(domain->addresses, from, &target, &(size_t){sizeof target}) == 0);
    bool is_flush = target.sin_port == domain->name.sin_port;
    if (!admit(domain, data, bytes, memory, FI_READ, context) ||
        (is_flush && strict_provider_counts.stalls_flushes))
        return -FI_EAGAIN;
    bool needs_flush = memory->nic_view && strict_provider_counts.needs_flush;
    strict_read *read = malloc(sizeof *read + (needs_flush ? bytes : 0));
    CHECK(read != NULL);
    *read = (strict_read){.context = context,
                          .target = target,
                          .address = address,
                          .key = key + strict_provider_counts.garbles_keys,
                          .to = memory->nic_view ? memory->nic_view + ((char *)data - memory->start)
                                                 : data,
                          .bytes = bytes,
                          .needs_flush = needs_flush,
                          .flushes_up_to = is_flush ? domain->completed_reads : 0};
    domain->reads[domain->read_count++] = read;
    domain->sends++;
    strict_provider_counts.flushes += is_flush;
    strict_provider_counts.reads_from_gpu += !is_flush;
    strict_provider_counts.reads_into_gpu += memory->nic_view != NULL;
    return 0;
}

static void flush(strict_domain *domain, long up_to)
{
    for (strict_read **link = &domain->invisible, *read; (read = *link);) {
        if (read->number > up_to) {
            link = &read->next;
            continue;
        }
        memcpy(read->to, read->data, read->bytes);
        *link = read->next;
        free(read);
    }
}

/* Carries out any one of those under way. Returns its context, or NULL if it has failed. */
static void *end_a_read(strict_domain *domain)
{
    strict_read **chosen = &domain->reads[domain->calls % (unsigned)domain->read_count];
    strict_read *read = *chosen;
    *chosen = domain->reads[--domain->read_count];
    void *context = read->context;
    CHECK(!((const operation *)context)->memory->closed);
    if (!strict_nic_read(read, read->needs_flush ? read->data : read->to)) {
        domain->failed_read = context;
        free(read);
        return NULL;
    }
    read->number = ++domain->completed_reads;
    flush(domain, read->flushes_up_to);
    if (read->needs_flush) {
        read->next = domain->invisible;
        domain->invisible = read;
    } else {
        free(read);
    }
    return context;
}

/* ---- Completions ---- */

static ssize_t read_completions(struct fid_cq *completions, void *buffer, size_t most)
{
    strict_domain *domain = completions->fid.context;
    struct fi_cq_msg_entry *entries = buffer;
    ssize_t count = 0;
    ssize_t code = 1;
    domain->wants_progress = false;
    if (domain->failed_read)
        return -FI_EAVAIL;
    void *read = domain->read_count > 0 ? end_a_read(domain) : NULL;
    if (read) {
        entries[count++] = (struct fi_cq_msg_entry){read, FI_RMA | FI_READ};
        domain->sends--;
    }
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

/* From API 1.20 on, an error's entry also has its source, after all that older headers know. */
static ssize_t read_error(struct fid_cq *completions, struct fi_cq_err_entry *error, uint64_t flags)
{
    strict_domain *domain = completions->fid.context;
    if (domain->failed_read)
        *error = (struct fi_cq_err_entry){domain->failed_read, .err = FI_EACCES,
                                          .prov_errno = FI_EACCES};
    ssize_t code = domain->failed_read ? 1 : real_cq.readerr(completions, error, flags);
    domain->failed_read = NULL;
    if (code == 1 && error->op_context)
        --*((const operation *)error->op_context)->queue;
    if (code == 1 && domain->api_version >= FI_VERSION(1, 20))
        memset(&error->err_data_size + 1, 0xff, sizeof(fi_addr_t));
    return code;
}

void strict_transfers_attach(struct fid_ep *endpoint)
{
    OVERRIDE(endpoint->tagged, tagged, copy.send = send_tagged, copy.recv = receive_tagged);
    OVERRIDE(endpoint->rma, rma, copy.read = read_remote);
}

void strict_completions_attach(struct fid_cq *completions)
{
    OVERRIDE(completions->ops, cq, copy.read = read_completions, copy.readerr = read_error);
}

void strict_transfers_free(strict_domain *domain)
{
    while (domain->read_count > 0)
        free(domain->reads[--domain->read_count]);
    for (strict_read *read; (read = domain->invisible); free(read))
        domain->invisible = read->next;
}
