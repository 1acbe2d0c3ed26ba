#include "transport/gpudirect_rank.h"

#include <sched.h>
#include <sys/mman.h>

#include "comm/comm.h"
#include "transport/fabric/endpoint.h"

#define MEMORY_BYTES (SLOT_BYTES * SLOTS * 2)
#define TAG 7

bool has_gpu_at_init = true;
tt_pci_distance distance_to_nic = TT_PCI_SWITCHES;

__typeof__(tt_fabric_endpoint_open) __real_tt_fabric_endpoint_open, __wrap_tt_fabric_endpoint_open;
__typeof__(tt_pci_distance_between) __wrap_tt_pci_distance_between;

tutti_status __wrap_tt_fabric_endpoint_open(tt_fabric_endpoint *endpoint,
                                            const tt_network_options *options)
{
    tt_network_options changed = *options;
    changed.near = has_gpu_at_init ? GPU_NAME : NULL;
    return __real_tt_fabric_endpoint_open(endpoint, &changed);
}

tt_pci_distance __wrap_tt_pci_distance_between(const char *id, const char *other_id)
{
    (void)id, (void)other_id;
    return distance_to_nic;
}

static tutti_status add(const proxy_rank *proxy, const tt_network_memory *memory)
{
    tt_remote_enter(proxy->remote);
    tutti_status status = tt_remote_add_memory(proxy->remote, memory);
    tt_remote_leave(proxy->remote);
    return status;
}

proxy_rank proxy_open(tutti_comm *comm)
{
    proxy_rank proxy = {comm, comm->transport.remote, comm->rank, memfd_create("gpu", MFD_CLOEXEC)};
    CHECK(proxy.file >= 0 && ftruncate(proxy.file, MEMORY_BYTES + TT_PAGE) == 0);
    proxy.gpu = mmap(NULL, MEMORY_BYTES + TT_PAGE, PROT_NONE, MAP_SHARED, proxy.file, 0);
    proxy.host = malloc(MEMORY_BYTES);
    CHECK(proxy.gpu != MAP_FAILED && proxy.host);
    for (size_t at = 0; at < MEMORY_BYTES; at += MEMORY_BYTES / 4)
        CHECK_OK(add(&proxy, &(tt_network_memory){proxy.host + at, MEMORY_BYTES / 4}));
    return proxy;
}

tutti_status proxy_add_gpu(const proxy_rank *proxy, bool has_dmabuf, bool has_flush_page)
{
    tt_network_memory memory = {proxy->gpu, MEMORY_BYTES, .is_on_gpu = true,
                                .dmabuf = has_dmabuf ? dup(proxy->file) : -1,
                                .flush_page = has_flush_page ? proxy->gpu + MEMORY_BYTES : NULL};
    tutti_status status = add(proxy, &memory);
    CHECK(!has_dmabuf || close(memory.dmabuf) == 0);
    return status;
}

const char *proxy_obstacle(const proxy_rank *proxy)
{
    tt_remote_enter(proxy->remote);
    const char *obstacle = tt_remote_gpudirect_obstacle(proxy->remote, GPU_NAME);
    tt_remote_leave(proxy->remote);
    return obstacle;
}

tt_gpudirect proxy_gpudirect_to(const proxy_rank *proxy, int peer)
{
    tt_gpudirect answer;
    tt_remote_enter(proxy->remote);
    while ((answer = tt_remote_gpudirect_to(proxy->remote, peer)) == TT_GPUDIRECT_UNKNOWN)
        sched_yield();
    tt_remote_leave(proxy->remote);
    return answer;
}

void proxy_close(const proxy_rank *proxy)
{
    tutti_destroy(proxy->comm);
    CHECK(munmap(proxy->gpu, MEMORY_BYTES + TT_PAGE) == 0 && close(proxy->file) == 0);
    free(proxy->host);
}

/* ---- Traffic ---- */

typedef struct {
    tt_posted_receive posted; /* first */
    char *gpu_slot;           /* or NULL */
    char *host_slot;
    void *given;
} receive;

typedef struct {
    const proxy_rank *proxy;
    proxy_traffic traffic;
    tt_remote_lane *lane;
    unsigned sent, finished, posted, consumed;
    uint32_t numbers[SLOTS];
    receive receives[SLOTS];
    char scratch[2][SLOT_BYTES];
} run;

static uint32_t bytes_of(unsigned message)
{
    static const uint32_t sizes[] = {SLOT_BYTES, TT_GPUDIRECT_ABOVE_BYTES + 1, 16385, 100000,
                                     65536};
    return sizes[message % TT_COUNT_OF(sizes)];
}

static void fill(char *data, int sender, unsigned message)
{
    uint32_t state = 2 * message + (uint32_t)sender;
    for (size_t i = 0; i < bytes_of(message); i++)
        data[i] = (char)((state = state * 1664525 + 1013904223) >> 24);
}

static void send_next(run *r)
{
    const proxy_rank *proxy = r->proxy;
    uint32_t bytes = bytes_of(r->sent);
    size_t at = r->sent % SLOTS * SLOT_BYTES;
    if (!tt_remote_claim(r->lane, &r->numbers[r->sent % SLOTS]))
        return;
    bool from_gpu = r->traffic.from == IN_GPU;
    fill(from_gpu ? r->scratch[0] : proxy->host + at, proxy->rank, r->sent);
    CHECK(!from_gpu || pwrite(proxy->file, r->scratch[0], bytes, (off_t)at) == bytes);
    tt_message_in message = {(from_gpu ? proxy->gpu : proxy->host) + at, TAG, .bytes = bytes};
    tt_remote_send(r->lane, r->numbers[r->sent++ % SLOTS], &message, false, 0);
}

static void *place(tt_posted_receive *posted, bool by_rdma)
{
    receive *self = (receive *)posted;
    return self->given = by_rdma && self->gpu_slot ? self->gpu_slot : self->host_slot;
}

static void post_next(run *r)
{
    size_t at = (SLOTS + r->posted % SLOTS) * SLOT_BYTES;
    receive *next = &r->receives[r->posted % SLOTS];
    *next = (receive){{TAG, bytes_of(r->posted++), .place = place},
                      r->traffic.into == IN_GPU ? r->proxy->gpu + at : NULL,
                      r->proxy->host + at};
    tt_remote_post_receive(r->lane, &next->posted);
}

static void consume_next(run *r)
{
    const receive *next = &r->receives[r->consumed % SLOTS];
    const tt_message_in *message = tt_remote_test(r->lane, &next->posted);
    if (!message)
        return;
    const char *data = message->data;
    /* One that came before its receive was posted is in a buffer of the lane's. */
    CHECK(next->given ? data == next->given && r->traffic.into != IN_LANE : data != NULL);
    if (data == next->gpu_slot) {
        CHECK(pread(r->proxy->file, r->scratch[1], message->bytes, data - r->proxy->gpu) ==
              message->bytes);
        data = r->scratch[1];
    }
    fill(r->scratch[0], r->traffic.peer, r->consumed);
    CHECK(memcmp(data, r->scratch[0], bytes_of(r->consumed++)) == 0);
    tt_remote_consume(r->lane);
}

static void advance(run *r)
{
    while (r->posted < r->traffic.receives && r->posted - r->consumed < SLOTS)
        post_next(r);
    if (r->sent < r->traffic.sends && r->sent - r->finished < SLOTS)
        send_next(r);
    if (!tt_remote_progress(r->proxy->remote, -1))
        sched_yield();
    if (r->finished < r->sent)
        r->finished += tt_remote_is_sent(r->lane, r->numbers[r->finished % SLOTS]);
    if (r->consumed < r->posted)
        consume_next(r);
}

bool proxy_run(const proxy_rank *proxy, proxy_traffic traffic)
{
    run *r = calloc(1, sizeof *r);
    CHECK(r != NULL);
    r->proxy = proxy;
    r->traffic = traffic;
    /* The peer may still need this rank's progress for the run before. */
    if (traffic.start)
        ranks_barrier(traffic.start);
    tt_remote_enter(proxy->remote);
    r->lane = tt_remote_lane_to(proxy->remote, TT_LANE_TRANSFER, traffic.peer);
    if (traffic.start)
        ranks_barrier(traffic.start);
    bool is_done = false;
    while (!is_done && !tt_team_failed(&proxy->comm->team)) {
        advance(r);
        is_done = r->finished == traffic.sends && r->consumed == traffic.receives;
    }
    tt_remote_leave(proxy->remote);
    free(r);
    return is_done;
}

void proxy_send(const proxy_rank *proxy, int peer, const void *data, size_t bytes)
{
    tt_remote_lane *lane = tt_remote_lane_to(proxy->remote, TT_LANE_TRANSFER, peer);
    uint32_t number;
    CHECK(tt_remote_claim(lane, &number));
    tt_remote_send(lane, number, &(tt_message_in){data, TAG, .bytes = (uint32_t)bytes}, false, 0);
}
