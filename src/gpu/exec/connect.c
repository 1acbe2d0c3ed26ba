/* Each allocation has an owner, which reads it, and a writer. The writer asks, the owner offers GPU
 * memory, and the writer accepts it. If either may not use peer memory, or the writer's mapping
 * fails, the owner offers shared host memory instead. */
#include "gpu/exec/connect.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/peer_memory.h"
#include "gpu/exec/rank.h"
#include "shm/import.h"
#include "shm/region.h"

typedef enum { NO_OFFER, OFFER_GPU, OFFER_HOST } offer;
typedef enum { NO_REPLY, WANTED, ACCEPTED, DECLINED, ACCEPTED_HOST } reply;

/* Stores to the two words release what goes with them, and loads acquire it. */
typedef struct {
    _Atomic uint32_t offer;   /* written by the owner, like `address` and all below it */
    _Atomic uint32_t reply;   /* written by the writer, like `wanted_bytes` */
    size_t wanted_bytes;      /* for an owner that does not know all devices, and so not the size */
    void *address;            /* in the owner's process */
    tt_gpu_block_offer block; /* that holds GPU memory */
    bool is_sent;             /* the writer declines a block that is not */
    tt_region_offset place;
} handshake_record;

_Static_assert(TT_GPU_KINDS * sizeof(handshake_record) <= TT_GPU_HANDSHAKE_BYTES,
               "a pair has room for these");

_Static_assert(TT_GPU_KINDS <= TT_GPU_BLOCK_KEYS, "a kind is its block's key");

/* One allocation, as its owner or its writer sees it. */
typedef struct {
    tt_gpu *gpu;
    int peer;
    int kind;
    tt_gpu_connection *state;
    handshake_record *handshake;
    size_t bytes;
    bool may_wait; /* for the peer's control thread; false on the service thread */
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
    tt_gpu_usage_add(&end->gpu->usage[TUTTI_MEMORY_HOST], TT_GPU_FIXED, end->bytes);
    end->state->on_host = memory;
    end->state->on_host_since = tt_now();
    return TUTTI_OK;
}

/* A peer that does not answer may only be stopped, so it is asked again until it counts as lost.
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

/* For a step that nothing will signal. */
static tutti_status try_again_later(const allocation *end)
{
    tt_gpu_connections_notify(end->gpu, end->gpu->team->rank, end->peer);
    return TUTTI_OK;
}

/* Polls for the memset, whose stream may share a hardware queue with a stream that waits. */
static tutti_status offer_gpu_memory(const allocation *end)
{
    tt_gpu *gpu = end->gpu;
    tt_gpu_connection *state = end->state;
    if (!state->offered) {
        TT_TRY(tt_gpu_blocks_take(gpu, end->bytes, &state->offered, &state->block));
        state->offered_bytes = end->bytes;
        if (tt_gpu_kind_is_polled(end->kind))
            TT_TRY(tt_cuda_check(
                tt_cuda.cuMemsetD8Async(state->offered, 0, end->bytes, gpu->setup_stream),
                "clear memory"));
    }
    tutti_status cleared = tt_cuda_state_of(tt_cuda.cuStreamQuery(gpu->setup_stream));
    if (cleared == TUTTI_IN_PROGRESS)
        return try_again_later(end);
    TT_TRY(cleared);
    tutti_status sent = tt_gpu_peer_block_send(gpu, end->peer, end->kind, state->block);
    if (sent == TUTTI_IN_PROGRESS)
        return try_again_later(end);
    if (sent != TUTTI_OK)
        tt_log(TT_LOG_INFO, gpu->team->rank, "%s", tutti_last_error());
    end->handshake->address = state->offered;
    end->handshake->block = tt_gpu_block_offer_of(state->block);
    end->handshake->is_sent = sent == TUTTI_OK;
    publish(end, &end->handshake->offer, OFFER_GPU);
    return TUTTI_OK;
}

static tt_gpu_mapping mapping_of_counters(const tt_team *team, int writer, int owner)
{
    const handshake_record *records = tt_gpu_pair_of(team, writer, owner);
    reply seen = load_state(&records[TT_GPU_COUNTERS].reply);
    if (seen == DECLINED || load_state(&records[TT_GPU_COUNTERS].offer) == OFFER_HOST)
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

/* False if it must be called again. A block that is not mapped then will be declined. */
static bool take_block(const allocation *end, bool refuses)
{
    tt_gpu *gpu = end->gpu;
    if (end->state->peer_block.start || !end->handshake->is_sent)
        return true;
    tutti_status status =
        refuses ? tt_gpu_peer_block_refuse(gpu, end->peer, end->kind)
                : tt_gpu_peer_block_map(gpu, end->peer, end->kind, end->handshake->block,
                                        &end->state->peer_block);
    if (status != TUTTI_OK && status != TUTTI_IN_PROGRESS)
        tt_log(TT_LOG_INFO, gpu->team->rank, "%s", tutti_last_error());
    return status != TUTTI_IN_PROGRESS;
}

/* Leaves NULL if it declines the offer, or cannot reply yet. */
static tutti_status answer_gpu_offer(const allocation *end, void **memory)
{
    bool refuses = must_use_host(end);
    if (!take_block(end, refuses))
        return try_again_later(end);
    char *mapped = end->state->peer_block.start;
    if (mapped)
        mapped += (char *)end->handshake->address - end->handshake->block.start;
    tt_gpu_mapping mapping = refuses || !mapped ? TT_GPU_MAPPING_FAILS : mapping_of_pair(end);
    if (mapping != TT_GPU_MAPPING_FAILS && end->kind == TT_GPU_COUNTERS)
        TT_TRY(tt_gpu_peer_access_test(end->gpu, end->peer, mapped, end->handshake->address,
                                       &mapping));
    if (mapping == TT_GPU_MAPPING_WORKS)
        *memory = mapped;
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

tt_gpu_connection *tt_gpu_connection_of(const tt_gpu *gpu, int peer, int kind)
{
    return &gpu->connections.states[tt_team_local_index(gpu->team, peer) * TT_GPU_KINDS + kind];
}

bool tt_gpu_connection_is_accepted(const tt_gpu *gpu, int peer, int kind)
{
    const handshake_record *records = tt_gpu_pair_of(gpu->team, peer, gpu->team->rank);
    return tt_gpu_connection_of(gpu, peer, kind)->offered &&
           load_state(&records[kind].reply) == ACCEPTED;
}

tt_gpu_block_offer tt_gpu_connection_offer(const tt_gpu *gpu, int peer, int kind)
{
    const handshake_record *records = tt_gpu_pair_of(gpu->team, gpu->team->rank, peer);
    return records[kind].block;
}

static tutti_status find_end(tt_gpu *gpu, int peer, int kind, bool writes, allocation *end)
{
    tt_gpu_connections *connections = &gpu->connections;
    if (!connections->states)
        connections->states =
            calloc((size_t)gpu->team->local_size * TT_GPU_KINDS, sizeof *connections->states);
    if (!connections->states)
        return TT_FAIL_SYSTEM("cannot allocate a table of GPU connections");
    int rank = gpu->team->rank;
    handshake_record *records =
        tt_gpu_pair_of(gpu->team, writes ? rank : peer, writes ? peer : rank);
    *end = (allocation){gpu, peer, kind, tt_gpu_connection_of(gpu, peer, kind), &records[kind]};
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
tt_gpu_channel *tt_gpu_channels_in(const tt_gpu *gpu, void *counters, tt_gpu_fifo_class fifo_class,
                                   bool sends)
{
    size_t channels = tt_gpu_fifo_max_channels(gpu->team->local_size);
    return (tt_gpu_channel *)counters + (2 * fifo_class + sends) * channels;
}

static tutti_status connect_locked(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                                   tt_gpu_fifo *fifo, bool *on_host)
{
    size_t channels = tt_gpu_fifo_max_channels(gpu->team->local_size);
    size_t counter_bytes = 2 * channels * TT_GPU_FIFO_CLASSES * sizeof(tt_gpu_channel);
    TT_TRY(tt_gpu_peer_access_serve(gpu, peer));
    TT_TRY(advance(gpu, peer, TT_GPU_COUNTERS, false, counter_bytes));
    TT_TRY(advance(gpu, peer, TT_GPU_COUNTERS, true, counter_bytes));
    TT_TRY(
        advance(gpu, peer, fifo_class, sends, tt_gpu_fifo_shape_of(gpu, fifo_class, peer).bytes));

    const tt_gpu_connection *counters = tt_gpu_connection_of(gpu, peer, TT_GPU_COUNTERS);
    const tt_gpu_connection *slots = tt_gpu_connection_of(gpu, peer, fifo_class);
    if (!counters->in || !counters->out || !(sends ? slots->out : slots->in)) {
        *on_host = must_use_host(&(allocation){gpu, peer});
        return TUTTI_OK;
    }
    *fifo = (tt_gpu_fifo){tt_gpu_channels_in(gpu, counters->in, fifo_class, sends),
                          tt_gpu_channels_in(gpu, counters->out, fifo_class, !sends),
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
    for (int kind = TT_GPU_COUNTERS; kind >= 0; kind--) {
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
    tt_inbox_close(&gpu->connections.inbox);
    for (int i = 0; gpu->connections.states && i < gpu->team->local_size * TT_GPU_KINDS; i++)
        free(gpu->connections.states[i].saved);
    free(gpu->connections.states);
    free(gpu->connections.access.peers);
    pthread_mutex_destroy(&gpu->connections.lock);
}
