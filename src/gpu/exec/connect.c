/* Each allocation has an owner, which reads it, and a writer. The writer asks, the owner offers GPU
 * memory, and the writer accepts it. If either may not use peer memory, or the writer's mapping
 * fails, the owner offers shared host memory instead. */
#include "gpu/exec/connect.h"

#include <stdlib.h>

#include "base/clock.h"
#include "control/peer_memory.h"
#include "gpu/exec/rank.h"
#include "shm/import.h"
#include "shm/region.h"

typedef enum { NO_OFFER, OFFER_GPU, OFFER_HOST } offer;
typedef enum { NO_REPLY, WANTED, ACCEPTED, DECLINED, ACCEPTED_HOST } reply;

/* The kinds of memory: the slots of each FIFO class, and the counters of all. */
enum { COUNTERS = TT_GPU_FIFO_CLASSES, KINDS };

/* Stores to the two words release what goes with them, and loads acquire it. */
typedef struct {
    _Atomic uint32_t offer; /* written by the owner, like `address` and all below it */
    _Atomic uint32_t reply; /* written by the writer, like `wanted_bytes` */
    size_t wanted_bytes;    /* for an owner that does not know all devices, and so not the size */
    void *address;          /* for a writer in the same process */
    tt_cuda_ipc_handle handle; /* for another process, like the offset in that memory */
    size_t offset;
    tt_region_offset place;
} handshake_record;

_Static_assert(KINDS * sizeof(handshake_record) <= TT_GPU_HANDSHAKE_BYTES,
               "a pair has room for these");

/* One allocation, as its owner or its writer sees it. */
typedef struct {
    tt_gpu *gpu;
    int peer;
    int kind;
    tt_gpu_connection *state;
    handshake_record *handshake;
    size_t bytes;
    bool is_polled; /* so it must start as zeros */
    bool may_wait;  /* for the peer's control thread; false on the service thread */
} allocation;

void tt_gpu_connections_notify(const tt_gpu *gpu, int at, int from)
{
    tt_gpu_page *page = tt_gpu_page_of(gpu->team, at);
    int index = tt_team_local_index(gpu->team, from);
    /* Release: pairs with tt_gpu_connections_serve. */
    __atomic_fetch_or(&page->connect_requests[index / 64], UINT64_C(1) << index % 64,
                      __ATOMIC_RELEASE);
    tt_wake(gpu->team, at);
}

static void publish(const allocation *end, _Atomic uint32_t *word, uint32_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
    atomic_fetch_add_explicit(&end->gpu->connections.steps, 1, memory_order_relaxed);
    tt_gpu_connections_notify(end->gpu, end->peer, end->gpu->team->rank);
}

static uint32_t load_state(const _Atomic uint32_t *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static bool is_in_process(const allocation *end)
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

static tutti_status make_host_memory(const allocation *end)
{
    void *memory;
    TT_TRY(tt_region_alloc_host(end->bytes, &memory));
    TT_TRY(tt_gpu_keep_host(end->gpu, memory, free_region));
    TT_TRY(tt_gpu_pin(end->gpu, memory, end->bytes, &end->handshake->address));
    end->state->on_host = memory;
    end->state->on_host_since = tt_now();
    return TUTTI_OK;
}

/* A peer that does not answer may only be suspended, so it is asked again until it counts as lost.
 * The caller's wait reports a peer that has gone. */
static tutti_status offer_host_memory(const allocation *end)
{
    tt_gpu_connection *state = end->state;
    if (!state->on_host)
        TT_TRY(make_host_memory(end));
    if (is_in_process(end) || tt_team_share_host(end->gpu->team, end->peer, state->on_host,
                                                 end->bytes, &end->handshake->place)) {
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

/* The first with room, or else the fullest. */
static tt_gpu_open_block *open_block_for(tt_gpu_open_block *blocks, size_t bytes)
{
    tt_gpu_open_block *fullest = blocks;
    for (tt_gpu_open_block *block = blocks; block < blocks + TT_GPU_OPEN_BLOCKS; block++) {
        if (block->left >= bytes)
            return block;
        fullest = block->left < fullest->left ? block : fullest;
    }
    return fullest;
}

/* A peer's kernel may write to this memory after this rank has freed it. The peer's mapping keeps a
 * whole block alive, but the driver would reuse part of a block for the program. So what another
 * process maps lies in blocks that hold nothing else. */
static tutti_status allocate(const allocation *end)
{
    size_t bytes = end->bytes;
    if (is_in_process(end) || bytes % TT_CUDA_BLOCK_BYTES == 0)
        return tt_gpu_new_memory(end->gpu, bytes, &end->state->offered);
    tt_gpu_open_block *block = open_block_for(end->gpu->connections.open_blocks, bytes);
    if (block->left < bytes) {
        void *start;
        TT_TRY(tt_gpu_new_memory(end->gpu, TT_CUDA_BLOCK_BYTES, &start));
        *block = (tt_gpu_open_block){start, TT_CUDA_BLOCK_BYTES};
    }
    end->handshake->offset = TT_CUDA_BLOCK_BYTES - block->left;
    end->state->offered = block->start + end->handshake->offset;
    block->left -= bytes;
    return TUTTI_OK;
}

/* Polls for the memset, whose stream may share a hardware queue with a stream that waits. */
static tutti_status offer_gpu_memory(const allocation *end)
{
    tt_gpu *gpu = end->gpu;
    if (!end->state->offered) {
        TT_TRY(allocate(end));
        if (end->is_polled)
            TT_TRY(tt_cuda_check(
                tt_cuda.cuMemsetD8Async(end->state->offered, 0, end->bytes, gpu->setup_stream),
                "clear memory"));
    }
    tutti_status cleared = tt_cuda_state_of(tt_cuda.cuStreamQuery(gpu->setup_stream));
    if (cleared == TUTTI_IN_PROGRESS) {
        tt_gpu_connections_notify(gpu, gpu->team->rank, end->peer);
        return TUTTI_OK;
    }
    TT_TRY(cleared);
    end->handshake->address = end->state->offered;
    /* If this fails, the writer will decline the empty handle. */
    if (!is_in_process(end))
        tt_cuda.cuIpcGetMemHandle(&end->handshake->handle,
                                  (char *)end->state->offered - end->handshake->offset);
    publish(end, &end->handshake->offer, OFFER_GPU);
    return TUTTI_OK;
}

static tt_gpu_mapping mapping_of_counters(const tt_team *team, int writer, int owner)
{
    const handshake_record *records = tt_gpu_pair_of(team, writer, owner);
    reply seen = load_state(&records[COUNTERS].reply);
    if (seen == DECLINED || load_state(&records[COUNTERS].offer) == OFFER_HOST)
        return TT_GPU_MAPPING_FAILS;
    return seen == ACCEPTED ? TT_GPU_MAPPING_WORKS : TT_GPU_MAPPING_UNTESTED;
}

/* The counters test both directions, and slots follow them. So a pair has one path, and zero copy,
 * which goes with slots in GPU memory, never reads over a link that works only the other way. */
static tt_gpu_mapping mapping_of_pair(const allocation *end)
{
    const tt_team *team = end->gpu->team;
    tt_gpu_mapping out = mapping_of_counters(team, team->rank, end->peer);
    tt_gpu_mapping in = mapping_of_counters(team, end->peer, team->rank);
    return TT_MAX(out, in);
}

/* Once true, it stays so. */
static bool must_use_host(const allocation *end)
{
    return !tt_gpu_peer_access_is_allowed(end->gpu, end->peer) ||
           mapping_of_pair(end) == TT_GPU_MAPPING_FAILS;
}

static tutti_status connect_owner(const allocation *end)
{
    reply seen = load_state(&end->handshake->reply);
    if (seen == ACCEPTED_HOST)
        end->state->in = end->handshake->address;
    offer made = load_state(&end->handshake->offer);
    if (end->state->in || made == OFFER_HOST)
        return TUTTI_OK;
    /* An offer that has been made stands until the writer declines it. */
    if (seen == DECLINED || (made == NO_OFFER && must_use_host(end)))
        return end->may_wait ? offer_host_memory(end) : TUTTI_OK;
    if (seen == ACCEPTED)
        end->state->in = end->state->offered;
    return made == NO_OFFER ? offer_gpu_memory(end) : TUTTI_OK;
}

static tutti_status map_gpu_memory(const allocation *end, void **memory)
{
    tt_gpu *gpu = end->gpu;
    *memory = NULL;
    if (is_in_process(end)) {
        if (tt_cuda_enable_peer_access(gpu->context->handle,
                                       tt_gpu_in_process(gpu, end->peer)->context))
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

/* Leaves NULL if it declines the offer, or cannot reply yet. */
static tutti_status answer_gpu_offer(const allocation *end, void **memory)
{
    tt_gpu_connection *state = end->state;
    bool refuses = must_use_host(end);
    if (!refuses && !state->mapped)
        TT_TRY(map_gpu_memory(end, &state->mapped));
    tt_gpu_mapping mapping =
        refuses || !state->mapped ? TT_GPU_MAPPING_FAILS : mapping_of_pair(end);
    if (mapping != TT_GPU_MAPPING_FAILS && end->kind == COUNTERS)
        TT_TRY(tt_gpu_peer_access_test(end->gpu, end->peer, state->mapped, end->handshake->address,
                                       &mapping));
    if (mapping == TT_GPU_MAPPING_WORKS)
        *memory = state->mapped;
    if (mapping != TT_GPU_MAPPING_UNTESTED)
        publish(end, &end->handshake->reply, *memory ? ACCEPTED : DECLINED);
    return TUTTI_OK;
}

/* Leaves NULL if the owner has gone meanwhile, which the wait will then report. */
static tutti_status map_host_memory(const allocation *end, void **on_gpu)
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
    return tt_gpu_pin(end->gpu, (void *)memory, end->bytes, on_gpu);
}

static tutti_status connect_writer(const allocation *end)
{
    if (end->state->out)
        return TUTTI_OK;
    offer seen = load_state(&end->handshake->offer);
    reply replied = load_state(&end->handshake->reply);
    void *memory = NULL;
    if (seen == OFFER_HOST) {
        TT_TRY(map_host_memory(end, &memory));
        end->state->out_is_on_host = true;
        if (memory)
            publish(end, &end->handshake->reply, ACCEPTED_HOST);
    } else if (seen == OFFER_GPU && replied != DECLINED) {
        TT_TRY(answer_gpu_offer(end, &memory));
    } else if (replied == NO_REPLY) {
        end->handshake->wanted_bytes = end->bytes;
        publish(end, &end->handshake->reply, WANTED);
    }
    end->state->out = memory;
    return TUTTI_OK;
}

static tt_gpu_connection *state_of(const tt_gpu *gpu, int peer, int kind)
{
    return &gpu->connections.states[tt_team_local_index(gpu->team, peer) * KINDS + kind];
}

static tutti_status find_end(tt_gpu *gpu, int peer, int kind, bool writes, allocation *end)
{
    tt_gpu_connections *connections = &gpu->connections;
    if (!connections->states)
        connections->states =
            calloc((size_t)gpu->team->local_size * KINDS, sizeof *connections->states);
    if (!connections->states)
        return TT_FAIL_SYSTEM("cannot allocate a table of GPU connections");
    int rank = gpu->team->rank;
    handshake_record *records =
        tt_gpu_pair_of(gpu->team, writes ? rank : peer, writes ? peer : rank);
    *end = (allocation){gpu,
                        peer,
                        kind,
                        state_of(gpu, peer, kind),
                        &records[kind],
                        .is_polled = kind == COUNTERS || tt_gpu_fifo_is_short(kind)};
    return TUTTI_OK;
}

static tutti_status advance(tt_gpu *gpu, int peer, int kind, bool writes, size_t bytes)
{
    allocation end;
    TT_TRY(find_end(gpu, peer, kind, writes, &end));
    end.bytes = bytes;
    end.may_wait = true;
    return writes ? connect_writer(&end) : connect_owner(&end);
}

/* The counters are by FIFO class, then by whether their owner sends, and then by channel. */
static tutti_status connect_locked(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                                   tt_gpu_fifo *fifo, bool *on_host)
{
    size_t channels = tt_gpu_fifo_max_channels(gpu->team->local_size);
    size_t counter_bytes = 2 * channels * TT_GPU_FIFO_CLASSES * sizeof(tt_gpu_channel);
    TT_TRY(tt_gpu_peer_access_serve(gpu, peer));
    TT_TRY(advance(gpu, peer, COUNTERS, false, counter_bytes));
    TT_TRY(advance(gpu, peer, COUNTERS, true, counter_bytes));
    TT_TRY(
        advance(gpu, peer, fifo_class, sends, tt_gpu_fifo_shape_of(gpu, fifo_class, peer).bytes));

    const tt_gpu_connection *counters = state_of(gpu, peer, COUNTERS);
    const tt_gpu_connection *slots = state_of(gpu, peer, fifo_class);
    if (!counters->in || !counters->out || !(sends ? slots->out : slots->in)) {
        *on_host = must_use_host(&(allocation){gpu, peer});
        return TUTTI_OK;
    }
    *fifo = (tt_gpu_fifo){(tt_gpu_channel *)counters->in + (2 * fifo_class + sends) * channels,
                          (tt_gpu_channel *)counters->out + (2 * fifo_class + !sends) * channels,
                          sends ? slots->out : slots->in};
    *on_host = sends ? slots->out_is_on_host : slots->on_host != NULL;
    tt_gpu_peer_access_log(gpu, peer, *on_host);
    return TUTTI_OK;
}

tutti_status tt_gpu_connect(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                            tt_gpu_fifo *fifo, bool *on_host)
{
    pthread_mutex_lock(&gpu->connections.lock);
    tutti_status status = connect_locked(gpu, peer, fifo_class, sends, fifo, on_host);
    pthread_mutex_unlock(&gpu->connections.lock);
    return status;
}

/* Host memory is left to the issuing threads, so the writer needs no size here. */
static tutti_status serve_peer(tt_gpu *gpu, int peer)
{
    TT_TRY(tt_gpu_peer_access_serve(gpu, peer));
    /* The counters come first, since the slots wait for them. */
    for (int kind = COUNTERS; kind >= 0; kind--) {
        allocation end;
        TT_TRY(find_end(gpu, peer, kind, true, &end));
        if (load_state(&end.handshake->offer) == OFFER_GPU &&
            load_state(&end.handshake->reply) != DECLINED)
            TT_TRY(connect_writer(&end));
        TT_TRY(find_end(gpu, peer, kind, false, &end));
        if (load_state(&end.handshake->reply) == WANTED) {
            end.bytes = end.handshake->wanted_bytes;
            TT_TRY(connect_owner(&end));
        }
    }
    return TUTTI_OK;
}

static tutti_status serve_requests(tt_gpu *gpu, uint64_t *connect_requests, int first_index)
{
    /* Acquire: pairs with tt_gpu_connections_notify. */
    uint64_t peers = __atomic_exchange_n(connect_requests, 0, __ATOMIC_ACQUIRE);
    for (; peers; peers &= peers - 1)
        TT_TRY(
            serve_peer(gpu, tt_team_local_peer(gpu->team, first_index + __builtin_ctzll(peers))));
    return TUTTI_OK;
}

tutti_status tt_gpu_connections_serve(tt_gpu *gpu)
{
    if (pthread_mutex_trylock(&gpu->connections.lock) != 0)
        return TUTTI_OK;
    tutti_status status = TUTTI_OK;
    for (int first = 0; first < gpu->team->local_size && status == TUTTI_OK; first += 64)
        if (__atomic_load_n(&gpu->page->connect_requests[first / 64], __ATOMIC_RELAXED))
            status = TT_CUDA_IN_CONTEXT(
                gpu->context->handle,
                serve_requests(gpu, &gpu->page->connect_requests[first / 64], first));
    pthread_mutex_unlock(&gpu->connections.lock);
    return status;
}

void tt_gpu_connections_close(tt_gpu *gpu)
{
    for (int i = 0; gpu->connections.states && i < gpu->team->local_size * KINDS; i++) {
        const tt_gpu_connection *state = &gpu->connections.states[i];
        if (!state->offered || state->in)
            continue;
        handshake_record *records =
            tt_gpu_pair_of(gpu->team, tt_team_local_peer(gpu->team, i / KINDS), gpu->team->rank);
        atomic_store(&records[i % KINDS].offer, NO_OFFER);
    }
    free(gpu->connections.states);
    free(gpu->connections.access.peers);
    pthread_mutex_destroy(&gpu->connections.lock);
}
