/* The strict provider's sends, receives, reads and completions. */
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "transport/strict_state.h"

#define FORGED_BYTES 128
#define RXM_EAGER_BYTES 16384

/* What this provider keeps in an operation's context. */
typedef struct {
    const strict_region *memory;
    int *queue;
    strict_write *write;
    long flushes_up_to; /* the writes that were complete when this flush was posted */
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
    if (!admit(domain, data, bytes, memory, FI_SEND, context))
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

/* ---- Reads. The real provider checks their keys and ranges at the target. ---- */

static bool is_own_address(struct fid_ep *endpoint, fi_addr_t address)
{
    const strict_domain *domain = endpoint->fid.context;
    char own[64] = "";
    char theirs[64] = "";
    CHECK(fi_getname(&endpoint->fid, own, &(size_t){sizeof own}) == 0);
    CHECK(fi_av_lookup(domain->addresses, address, theirs, &(size_t){sizeof theirs}) == 0);
    return memcmp(own, theirs, sizeof own) == 0;
}

static strict_write *make_write(char *to, size_t bytes)
{
    strict_write *write = malloc(sizeof *write + bytes);
    CHECK(write != NULL);
    *write = (strict_write){.to = to, .bytes = bytes};
    return write;
}

static ssize_t read_remote(struct fid_ep *endpoint, void *data, size_t bytes, void *descriptor,
                           fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
    strict_domain *domain = endpoint->fid.context;
    const strict_region *memory = descriptor;
    uint64_t base = domain->mr_mode & FI_MR_VIRT_ADDR ? (key >> REAL_KEY_BITS) * KEY_PAGE : 0;
    CHECK((domain->caps & FI_READ) && key != FI_KEY_NOTAVAIL && address >= base);
    bool is_flush = is_own_address(endpoint, from);
    if (!admit(domain, data, bytes, memory, FI_READ, context) ||
        (is_flush && strict_provider_counts.stalls_flushes))
        return -FI_EAGAIN;
    char *to = memory->nic_view ? memory->nic_view + ((char *)data - memory->start) : data;
    strict_write *write =
        memory->nic_view && strict_provider_counts.needs_flush ? make_write(to, bytes) : NULL;
    key += strict_provider_counts.garbles_keys;
    ssize_t code = real_rma.read(endpoint, write ? write->data : to, bytes, NULL, from,
                                 address - base, key % (1 << REAL_KEY_BITS), context);
    if (code != 0) {
        free(write);
        return code;
    }
    operation *read = context;
    read->write = write;
    read->flushes_up_to = is_flush ? domain->completed_writes : 0;
    if (write) {
        write->next = domain->writes;
        domain->writes = write;
    }
    domain->sends++;
    strict_provider_counts.flushes += is_flush;
    strict_provider_counts.reads_from_gpu += !is_flush;
    strict_provider_counts.reads_into_gpu += memory->nic_view != NULL;
    return 0;
}

static void flush_writes(strict_domain *domain, long up_to)
{
    for (strict_write **link = &domain->writes, *write; (write = *link);) {
        if (write->completion == 0 || write->completion > up_to) {
            link = &write->next;
            continue;
        }
        memcpy(write->to, write->data, write->bytes);
        *link = write->next;
        free(write);
    }
}

/* ---- Completions ---- */

static ssize_t read_completions(struct fid_cq *completions, void *buffer, size_t most)
{
    strict_domain *domain = completions->fid.context;
    struct fi_cq_msg_entry *entries = buffer;
    ssize_t count = 0;
    ssize_t code = 1;
    domain->wants_progress = false;
    for (struct fi_cq_msg_entry entry;
         (size_t)count < most && (code = real_cq.read(completions, &entry, 1)) == 1; count++) {
        const operation *done = entry.op_context;
        CHECK(!done->memory->closed);
        --*done->queue;
        if (done->write)
            done->write->completion = ++domain->completed_writes;
        flush_writes(domain, done->flushes_up_to);
        memmove(entries + 1, entries, (size_t)count * sizeof entry);
        entries[0] = entry;
    }
    return count > 0 ? count : code;
}

/* From API 1.20 on, an error's entry also has its source, after all that older headers know. */
static ssize_t read_error(struct fid_cq *completions, struct fi_cq_err_entry *error, uint64_t flags)
{
    const strict_domain *domain = completions->fid.context;
    ssize_t code = real_cq.readerr(completions, error, flags);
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
    for (strict_write *write; (write = domain->writes); free(write))
        domain->writes = write->next;
}
