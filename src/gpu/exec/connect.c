/* The sender asks, the receiver offers GPU memory, and the sender accepts it. If the sender cannot
 * map it, or a setting says so, the receiver offers shared host memory instead. */
#include "gpu/exec/connect.h"

#include <stdlib.h>

#include "base/clock.h"
#include "control/peer_memory.h"
#include "gpu/exec/rank.h"
#include "shm/import.h"
#include "shm/region.h"

typedef enum { NO_OFFER, OFFER_GPU, OFFER_HOST } offer;
typedef enum { NO_REPLY, WANTED, ACCEPTED, DECLINED } reply;

/* Stores to the two words release what goes with them, and loads acquire it. */
typedef struct {
    _Atomic uint32_t offer; /* written by the receiver, like `address` and all below it */
    _Atomic uint32_t reply; /* written by the sender, like `time_sliced` */
    uint32_t time_sliced; /* gives the FIFO's shape to a receiver that does not know all devices */
    void *address;        /* for a sender in the same process */
    tt_cuda_ipc_handle handle; /* for another process, like the FIFO's offset in that memory */
    size_t offset;
    tt_region_offset place;
} handshake_record;

_Static_assert(TT_GPU_FIFO_CLASSES * sizeof(handshake_record) <= TT_GPU_PAIR_BYTES,
               "a pair has room for these");

/* One FIFO, as one of its ends sees it. */
typedef struct {
    tt_gpu *gpu;
    int peer;
    tt_gpu_connection *state;
    handshake_record *handshake;
    tt_gpu_fifo_shape shape;
    bool may_wait; /* for the peer's control thread; false on the service thread */
} fifo_end;

static void notify_peer(const tt_gpu *gpu, int at, int from)
{
    tt_gpu_page *page = tt_gpu_page_of(gpu->team, at);
    /* Release: pairs with tt_gpu_connections_serve. */
    __atomic_fetch_or(&page->connect_requests[from / 64], UINT64_C(1) << from % 64,
                      __ATOMIC_RELEASE);
    tt_wake(gpu->team, at);
}

static void publish(const fifo_end *end, _Atomic uint32_t *word, uint32_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
    notify_peer(end->gpu, end->peer, end->gpu->team->rank);
}

static uint32_t load_state(const _Atomic uint32_t *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static bool is_in_process(const fifo_end *end)
{
    return tt_team_same_process(end->gpu->team, end->gpu->team->rank, end->peer);
}

static void free_region(void *base)
{
    tt_region_free_host(base);
}

static void unpin_import(void *import)
{
    tt_import_unpin(import);
}

static tutti_status make_host_memory(const fifo_end *end)
{
    void *memory;
    TT_TRY(tt_region_alloc_host(end->shape.bytes, &memory));
    TT_TRY(tt_gpu_keep_host(end->gpu, memory, free_region));
    TT_TRY(tt_gpu_pin(end->gpu, memory, end->shape.bytes, &end->handshake->address));
    end->state->on_host = memory;
    end->state->on_host_since = tt_now();
    return TUTTI_OK;
}

/* A peer that does not answer may only be suspended, so it is asked again until it counts as lost.
 * The caller's wait reports a peer that has gone. */
static tutti_status offer_host_memory(const fifo_end *end)
{
    tt_gpu_connection *state = end->state;
    if (!state->on_host)
        TT_TRY(make_host_memory(end));
    if (is_in_process(end) || tt_team_share_host(end->gpu->team, end->peer, state->on_host,
                                                 end->shape.bytes, &end->handshake->place)) {
        state->in = end->handshake->address;
        publish(end, &end->handshake->offer, OFFER_HOST);
        return TUTTI_OK;
    }
    /* Each attempt blocks for about a second, which a tt_deadline would count as a suspension. */
    int64_t timeout = end->gpu->settings.peer_timeout;
    if (timeout == 0 || tt_now() - state->on_host_since < 2 * timeout ||
        tt_team_gone(end->gpu->team, end->peer))
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_SYSTEM, "rank %d cannot map the host memory for GPU messages",
                   end->peer);
}

/* A peer's kernel may write to a FIFO after this rank has freed it. The peer's mapping keeps a
 * whole block alive, but the driver would reuse part of a block for the program. So a FIFO that
 * another process maps lies in blocks that hold only FIFOs. */
static tutti_status allocate_fifo(const fifo_end *end)
{
    tt_gpu_connections *connections = &end->gpu->connections;
    size_t bytes = end->shape.bytes;
    if (is_in_process(end) || bytes % TT_CUDA_BLOCK_BYTES == 0)
        return tt_gpu_new_memory(end->gpu, bytes, &end->state->offered);
    if (!connections->block || connections->block_used + bytes > TT_CUDA_BLOCK_BYTES) {
        void *block;
        TT_TRY(tt_gpu_new_memory(end->gpu, TT_CUDA_BLOCK_BYTES, &block));
        connections->block = block;
        connections->block_used = 0;
    }
    end->handshake->offset = connections->block_used;
    end->state->offered = connections->block + connections->block_used;
    connections->block_used += bytes;
    return TUTTI_OK;
}

/* Polls for the memset, whose stream may share a hardware queue with a stream that waits. */
static tutti_status offer_gpu_memory(const fifo_end *end)
{
    tt_gpu *gpu = end->gpu;
    if (!end->state->offered) {
        TT_TRY(allocate_fifo(end));
        size_t bytes = end->shape.channels * sizeof(tt_gpu_channel);
        TT_TRY(
            tt_cuda_check(tt_cuda.cuMemsetD8Async(end->state->offered, 0, bytes, gpu->setup_stream),
                          "clear memory"));
    }
    tutti_status cleared = tt_cuda_state_of(tt_cuda.cuStreamQuery(gpu->setup_stream));
    if (cleared == TUTTI_IN_PROGRESS) {
        notify_peer(gpu, gpu->team->rank, end->peer);
        return TUTTI_OK;
    }
    TT_TRY(cleared);
    end->handshake->address = end->state->offered;
    /* If this fails, the sender will decline the empty handle. */
    if (!is_in_process(end))
        tt_cuda.cuIpcGetMemHandle(&end->handshake->handle,
                                  (char *)end->state->offered - end->handshake->offset);
    publish(end, &end->handshake->offer, OFFER_GPU);
    return TUTTI_OK;
}

static tutti_status connect_receiver(const fifo_end *end)
{
    reply seen = load_state(&end->handshake->reply);
    if (end->state->in)
        return TUTTI_OK;
    if (seen == DECLINED || end->gpu->settings.gpu_path == TT_GPU_PATH_HOST)
        return end->may_wait ? offer_host_memory(end) : TUTTI_OK;
    if (seen == ACCEPTED)
        end->state->in = end->state->offered;
    return load_state(&end->handshake->offer) == NO_OFFER ? offer_gpu_memory(end) : TUTTI_OK;
}

static tutti_status map_gpu_memory(const fifo_end *end, void **memory)
{
    tt_gpu *gpu = end->gpu;
    *memory = NULL;
    if (is_in_process(end)) {
        if (tt_cuda_enable_peer_access(gpu->context->handle,
                                       gpu->process->ranks[end->peer].context))
            *memory = end->handshake->address;
        return TUTTI_OK;
    }
    void *mapped;
    if (tt_cuda.cuIpcOpenMemHandle_v2(&mapped, end->handshake->handle, TT_CUDA_IPC_ENABLE_PEER) !=
        0)
        return TUTTI_OK;
    /* If the offer was withdrawn, the memory may be freed and the handle may name other memory.
     * Sequentially consistent: pairs with tt_gpu_connections_close. */
    if (atomic_load(&end->handshake->offer) == OFFER_GPU)
        *memory = (char *)mapped + end->handshake->offset;
    return tt_gpu_keep(gpu, TT_CUDA_IMPORT, mapped, NULL);
}

/* Leaves NULL if the receiver has gone meanwhile, which the wait will then report. */
static tutti_status map_host_memory(const fifo_end *end, void **on_gpu)
{
    *on_gpu = is_in_process(end) ? end->handshake->address : NULL;
    if (*on_gpu)
        return TUTTI_OK;
    tt_import *import;
    uint64_t owner = tt_team_process(end->gpu->team, end->peer);
    const void *memory = tt_import_pin(owner, end->handshake->place, &import);
    if (!memory)
        return TUTTI_OK;
    TT_TRY(tt_gpu_keep_host(end->gpu, import, unpin_import));
    return tt_gpu_pin(end->gpu, (void *)memory, end->shape.bytes, on_gpu);
}

static tutti_status connect_sender(const fifo_end *end)
{
    if (end->state->out)
        return TUTTI_OK;
    offer seen = load_state(&end->handshake->offer);
    reply replied = load_state(&end->handshake->reply);
    void *memory = NULL;
    if (seen == OFFER_HOST) {
        TT_TRY(map_host_memory(end, &memory));
        end->state->out_is_on_host = true;
    } else if (seen == OFFER_GPU && replied != DECLINED) {
        TT_TRY(map_gpu_memory(end, &memory));
        publish(end, &end->handshake->reply, memory ? ACCEPTED : DECLINED);
    } else if (replied == NO_REPLY) {
        end->handshake->time_sliced = end->shape.may_park;
        publish(end, &end->handshake->reply, WANTED);
    }
    end->state->out = memory;
    return TUTTI_OK;
}

static tutti_status find_end(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                             fifo_end *end)
{
    tt_gpu_connections *connections = &gpu->connections;
    if (!connections->states)
        connections->states =
            calloc((size_t)gpu->team->size * TT_GPU_FIFO_CLASSES, sizeof *connections->states);
    if (!connections->states)
        return TT_FAIL_SYSTEM("cannot allocate a table of GPU connections");
    int rank = gpu->team->rank;
    handshake_record *records = tt_gpu_pair_of(gpu->team, sends ? rank : peer, sends ? peer : rank);
    *end = (fifo_end){gpu, peer, &connections->states[peer * TT_GPU_FIFO_CLASSES + fifo_class],
                      &records[fifo_class]};
    return TUTTI_OK;
}

static tutti_status connect_locked(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                                   tt_gpu_channel **fifo, bool *on_host)
{
    fifo_end end;
    TT_TRY(find_end(gpu, peer, fifo_class, sends, &end));
    end.shape = tt_gpu_fifo_shape_of(gpu, fifo_class, peer);
    end.may_wait = true;
    TT_TRY(sends ? connect_sender(&end) : connect_receiver(&end));
    *fifo = sends ? end.state->out : end.state->in;
    *on_host = sends ? end.state->out_is_on_host : end.state->on_host != NULL;
    return TUTTI_OK;
}

tutti_status tt_gpu_connect(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                            tt_gpu_channel **fifo, bool *on_host)
{
    pthread_mutex_lock(&gpu->connections.lock);
    tutti_status status = connect_locked(gpu, peer, fifo_class, sends, fifo, on_host);
    pthread_mutex_unlock(&gpu->connections.lock);
    return status;
}

/* FIFOs in host memory are left to the issuing threads, so the sender needs no shape here. */
static tutti_status serve_peer(tt_gpu *gpu, int peer)
{
    for (tt_gpu_fifo_class fifo_class = 0; fifo_class < TT_GPU_FIFO_CLASSES; fifo_class++) {
        fifo_end end;
        TT_TRY(find_end(gpu, peer, fifo_class, true, &end));
        if (load_state(&end.handshake->offer) == OFFER_GPU &&
            load_state(&end.handshake->reply) != DECLINED)
            TT_TRY(connect_sender(&end));
        TT_TRY(find_end(gpu, peer, fifo_class, false, &end));
        if (load_state(&end.handshake->reply) == WANTED) {
            end.shape =
                tt_gpu_fifo_shape_for(fifo_class, gpu->team->size, end.handshake->time_sliced);
            TT_TRY(connect_receiver(&end));
        }
    }
    return TUTTI_OK;
}

static tutti_status serve_requests(tt_gpu *gpu, uint64_t *connect_requests, int first_peer)
{
    /* Acquire: pairs with notify_peer. */
    uint64_t peers = __atomic_exchange_n(connect_requests, 0, __ATOMIC_ACQUIRE);
    for (; peers; peers &= peers - 1)
        TT_TRY(serve_peer(gpu, first_peer + __builtin_ctzll(peers)));
    return TUTTI_OK;
}

tutti_status tt_gpu_connections_serve(tt_gpu *gpu)
{
    if (pthread_mutex_trylock(&gpu->connections.lock) != 0)
        return TUTTI_OK;
    tutti_status status = TUTTI_OK;
    for (int first = 0; first < gpu->team->size && status == TUTTI_OK; first += 64)
        if (__atomic_load_n(&gpu->page->connect_requests[first / 64], __ATOMIC_RELAXED))
            status = TT_CUDA_IN_CONTEXT(
                gpu->context->handle,
                serve_requests(gpu, &gpu->page->connect_requests[first / 64], first));
    pthread_mutex_unlock(&gpu->connections.lock);
    return status;
}

void tt_gpu_connections_close(tt_gpu *gpu)
{
    for (int i = 0; gpu->connections.states && i < gpu->team->size * TT_GPU_FIFO_CLASSES; i++) {
        const tt_gpu_connection *state = &gpu->connections.states[i];
        if (!state->offered || state->in)
            continue;
        handshake_record *records =
            tt_gpu_pair_of(gpu->team, i / TT_GPU_FIFO_CLASSES, gpu->team->rank);
        atomic_store(&records[i % TT_GPU_FIFO_CLASSES].offer, NO_OFFER);
    }
    free(gpu->connections.states);
    pthread_mutex_destroy(&gpu->connections.lock);
}
