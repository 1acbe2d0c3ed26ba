#include "host/low_latency.h"

#include "control/history.h"

/* Longer messages are still being written while their reader prefetches them, and their cache lines
 * then cross between the cores several times. */
#define MAX_ANTICIPATED 512

#define MAX_SCRATCH_BLOCKS 256

void tt_low_latency_prepare(tt_host *host)
{
    bool pair = host->team->size == 2;
    tt_lane_kind kind = pair ? TT_LANE_COLLECTIVE : TT_LANE_MULTICAST;
    host->low_latency.outgoing = &host->shm.senders[kind][pair ? 1 - host->team->rank : 0];
    host->low_latency.incoming = host->shm.receivers[kind];
}

static bool scatters_parts(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_IN_PER_RANK) && tt_kind_needs_every_rank(kind);
}

/* A rank sends the sum of its terms, which must be no wider than they are. Even shares are known by
 * their total. */
static bool admit_terms(tt_host *host, const tt_call *call, const tt_plan *plan)
{
    return plan->key.kind == TT_ALLREDUCE && plan->key.shares->is_regular && call->terms->is_even &&
           tt_call_accumulator_size(call) == call->unit &&
           tt_buffer_reserve(&host->scratch, call->count * call->unit, "a partial sum") == TUTTI_OK;
}

bool tt_low_latency_admit(tt_host *host, const tt_call *call, const tt_plan *plan)
{
    const tt_signature *signature = &call->signature;
    tt_kind kind = plan->key.kind;
    bool one_message = kind == TT_ALLREDUCE || kind == TT_BARRIER || kind == TT_ALLGATHER ||
                       kind == TT_BROADCAST || (scatters_parts(kind) && host->team->size == 2);
    /* A peer that runs the plan must neither use zero copy nor split its message. */
    size_t most = kind == TT_BROADCAST ? TT_MIN_ONE_WAY_PIECE
                                       : TT_MIN(host->min_zcopy - 1, host->shm.message_bytes);
    if (!one_message || plan->direct_phases != 1 || signature->op == TT_OP_PREMUL_SUM ||
        call->count * call->unit > most)
        return false;
    if (call->terms && !admit_terms(host, call, plan))
        return false;
    host->low_latency.admitted[signature->kind] =
        (tt_low_latency_call){signature->count, call->terms ? call->terms->total : 0,
                              signature->type, signature->op, true};
    return tt_low_latency_is_admitted(host, call);
}

typedef struct {
    const tt_call *call;
    uint64_t tag;
    size_t bytes;
    /* With two ranks, the peer most likely writes into the slot that it was last handed.
     * Prefetching that while polling brings the data together with the flag. */
    const char *anticipated;
    size_t anticipated_bytes;
    tt_stats *stats;
    tt_call_timer timer;
    bool profiled; /* a constant wherever it is tested */
    uint64_t step_began;
} exchange;

TT_ALWAYS_INLINE exchange begin(tt_host *host, const tt_call *call, bool profiled)
{
    return (exchange){.call = call,
                      .stats = host->stats,
                      .timer = tt_stats_begin(host->stats, call),
                      .profiled = profiled,
                      .tag = tt_host_next_tag(host, tt_signature_digest(&call->signature),
                                              call->signature.description),
                      .bytes = call->count * call->unit};
}

TT_ALWAYS_INLINE void begin_step(exchange *x)
{
    if (x->profiled)
        x->step_began = tt_cycles();
}

TT_ALWAYS_INLINE void end_step(const exchange *x, unsigned primitive)
{
    if (x->profiled)
        tt_stats_profile(x->stats, primitive, x->bytes, x->step_began);
}

TT_ALWAYS_INLINE void record(tt_host *host, const exchange *x, size_t sent, size_t received)
{
    tt_history_record_collective(host->team->own, &x->call->signature);
    tt_stats_count(x->stats, &x->timer, x->call, x->bytes);
    tt_counter_add(&x->stats->sent[TT_VIA_SHM], sent * x->bytes);
    tt_counter_add(&x->stats->received[TT_VIA_SHM], received * x->bytes);
}

TT_ALWAYS_INLINE tt_work work_of(const exchange *x, bool failed)
{
    return (tt_work){x->call, 1, TT_ALGO_ONE_SHOT, failed};
}

TT_ALWAYS_INLINE tutti_status fail(tt_host *host, const exchange *x)
{
    tt_stats_end(x->stats, &x->timer, work_of(x, true));
    return tt_host_fail(host);
}

TT_ALWAYS_INLINE void copy(void *to, const void *from, size_t bytes)
{
    if (bytes > 0 && to != from)
        memcpy(to, from, bytes);
}

/* Not straight into the message: a copy takes the readers' cache lines faster. */
TT_ALWAYS_INLINE const void *sum_terms(const tt_host *host, exchange *x)
{
    const tt_call *call = x->call;
    if (call->terms->input_count == 1)
        return call->terms->inputs[0];
    tt_combination sum = {.type = call->signature.type,
                          .op = call->signature.op,
                          .source_count = (int)call->terms->input_count,
                          .destination_count = 1,
                          .sources = call->terms->inputs,
                          .destinations = &host->scratch.data};
    begin_step(x);
    host->arithmetic->combine(&sum, call->count);
    end_step(x, TT_REDUCES | TT_COPIES);
    return host->scratch.data;
}

TT_ALWAYS_INLINE void post(tt_host *host, exchange *x, const void *data)
{
    tt_sender *outgoing = host->low_latency.outgoing;
    begin_step(x);
    x->anticipated = tt_sender_slot(outgoing);
    copy(tt_sender_begin(outgoing, x->bytes), data, x->bytes);
    tt_sender_post(outgoing, x->tag, 0);
    tt_wake(host->team, TT_EVERY_RANK);
    if (outgoing->protocol == TT_SHM_HANDOVER && x->bytes <= MAX_ANTICIPATED)
        x->anticipated_bytes = x->bytes;
    end_step(x, TT_SENDS);
}

/* The peers up to `end` are awaited next. Their cells are fetched as they arrive, side by side. */
TT_ALWAYS_INLINE bool await_message(tt_host *host, exchange *x, int peer, int end)
{
    const tt_receiver *lane = &host->low_latency.incoming[peer];
    tt_stall *stall = &host->low_latency.stall;
    bool arrived;
    for (;;) {
        /* Read first: what a peer sent before it aborted still counts. */
        bool failed = tt_team_failed(host->team);
        tt_prefetch_for_writing(x->anticipated, x->anticipated_bytes);
        arrived = tt_host_expect(lane, &x->tag, peer, stall);
        if (arrived || failed)
            break;
        for (int next = peer + 1; next < end; next++)
            if (next != host->team->rank)
                __builtin_prefetch(tt_receiver_cell(&host->low_latency.incoming[next]));
        if (tt_host_pause(host, x->call, stall, true)) {
            tt_call_timer timer = x->timer; /* a copy, so that the exchange can stay in registers */
            tt_host_report(host, &timer, work_of(x, false), stall);
        }
    }
    tt_host_resume(host);
    return arrived;
}

/* NULL if the communicator fails first. */
TT_ALWAYS_INLINE const void *receive(tt_host *host, exchange *x, int peer, int end)
{
    if (!await_message(host, x, peer, end))
        return NULL;
    const tt_receiver *lane = &host->low_latency.incoming[peer];
    if (x->bytes > TT_INLINE_BYTES)
        tt_receiver_prefetch(lane, x->bytes);
    if (tt_receiver_cell(lane)->protocol == TT_SHM_HANDOVER)
        tt_sender_adopt(host->low_latency.outgoing, tt_receiver_cell(lane));
    return tt_receiver_data(lane);
}

TT_ALWAYS_INLINE tutti_status finish(tt_host *host, const exchange *x, bool sent)
{
    tt_sender *outgoing = host->low_latency.outgoing;
    tt_wake(host->team, TT_EVERY_RANK);
    /* Owning these cache lines now saves the next call a trip to the readers' caches. */
    if (sent && tt_sender_has_room(outgoing, x->bytes))
        tt_sender_prefetch(outgoing, outgoing->protocol == TT_SHM_BCOPY ? x->bytes : 0);
    tt_host_complete(host, x->call->signature.number);
    tt_stats_end(x->stats, &x->timer, work_of(x, false));
    return TUTTI_OK;
}

TT_ALWAYS_INLINE tutti_status broadcast(tt_host *host, const tt_call *call, bool profiled)
{
    exchange x = begin(host, call, profiled);
    int root = call->signature.root;
    bool is_root = root == host->team->rank;
    if (is_root)
        post(host, &x, call->in);
    record(host, &x, is_root, !is_root);
    const void *data = is_root ? call->in : receive(host, &x, root, 0);
    if (!data)
        return fail(host, &x);
    begin_step(&x);
    copy(call->out, data, x.bytes);
    if (!is_root)
        tt_receiver_consume(&host->low_latency.incoming[root]);
    end_step(&x, is_root ? TT_COPIES : TT_RECEIVES | TT_COPIES);
    return finish(host, &x, is_root);
}

TT_ALWAYS_INLINE int peer_at(int index, int rank)
{
    return index + (index >= rank);
}

/* Inlined, so that two ranks get a version without loops. */
TT_ALWAYS_INLINE tutti_status exchange_with_all(tt_host *host, const tt_call *call, int ranks,
                                                bool has_terms, bool profiled)
{
    exchange x = begin(host, call, profiled);
    int rank = host->team->rank;
    tt_kind kind = call->signature.kind;
    const char *in = has_terms ? sum_terms(host, &x) : call->in;
    bool scatters = ranks == 2 && scatters_parts(kind);
    post(host, &x, scatters && rank == 0 ? in + x.bytes : in);

    /* All else that can be done is done while the messages travel. */
    tt_receiver *incoming = host->low_latency.incoming;
    /* With two ranks, polling at once would take the cell's cache line from a peer about to write
     * it. */
    if (ranks == 2)
        tt_relax();
    else
        for (int i = 0; i < ranks - 1; i++)
            __builtin_prefetch(tt_receiver_cell(&incoming[peer_at(i, rank)]));
    record(host, &x, 1, (size_t)ranks - 1);
    const void **sources = host->sources;
    sources[rank] = scatters && rank == 1 ? in + x.bytes : in;
    tt_combination combination = {.type = call->signature.type,
                                  .op = call->signature.op,
                                  .ranks = has_terms ? (int)call->terms->total : ranks,
                                  .source_count = ranks,
                                  .destination_count = 1,
                                  .sources = sources,
                                  .destinations = &call->out,
                                  .final = true};
    bool moves = kind == TT_ALLGATHER || kind == TT_ALLTOALL;
    if (moves) {
        begin_step(&x);
        copy((char *)call->out + rank * x.bytes, sources[rank], x.bytes);
        end_step(&x, TT_COPIES);
    }

    for (int i = 0; i < ranks - 1; i++)
        if (!(sources[peer_at(i, rank)] = receive(host, &x, peer_at(i, rank),
                                                  ranks == 2 || host->team->crowded ? 0 : ranks)))
            return fail(host, &x);
    if (tt_kind_reduces(kind)) {
        begin_step(&x);
        host->arithmetic->combine(&combination, call->count);
        end_step(&x, TT_RECEIVES | TT_REDUCES | TT_COPIES);
    }
    for (int i = 0; i < ranks - 1; i++) {
        int peer = peer_at(i, rank);
        if (moves) {
            begin_step(&x);
            copy((char *)call->out + peer * x.bytes, sources[peer], x.bytes);
            end_step(&x, TT_RECEIVES | TT_COPIES);
        }
        tt_receiver_consume(&incoming[peer]);
    }
    return finish(host, &x, true);
}

/* Not inlined, to keep the most common call's code short. */
__attribute__((noinline)) static tutti_status run_profiled(tt_host *host, const tt_call *call)
{
    return call->signature.kind == TT_BROADCAST
               ? broadcast(host, call, true)
               : exchange_with_all(host, call, host->team->size, call->terms != NULL, true);
}

__attribute__((noinline)) static tutti_status run_broadcast(tt_host *host, const tt_call *call)
{
    return broadcast(host, call, false);
}

__attribute__((noinline)) static tutti_status run_with_many(tt_host *host, const tt_call *call)
{
    return exchange_with_all(host, call, host->team->size, false, false);
}

__attribute__((noinline)) static tutti_status run_over_terms(tt_host *host, const tt_call *call)
{
    return host->team->size == 2 ? exchange_with_all(host, call, 2, true, false)
                                 : exchange_with_all(host, call, host->team->size, true, false);
}

tutti_status tt_low_latency_run(tt_host *host, const tt_call *call)
{
    if (TT_UNLIKELY(host->stats->profiles))
        return run_profiled(host, call);
    if (call->signature.kind == TT_BROADCAST)
        return run_broadcast(host, call);
    if (call->terms)
        return run_over_terms(host, call);
    return host->team->size == 2 ? exchange_with_all(host, call, 2, false, false)
                                 : run_with_many(host, call);
}

/* ---- Any other short all-reduce over terms ---- */

/* A plan's steps, without the waits for room and the rounds. Messages are summed where they lie. */
typedef struct {
    tt_host *host;
    exchange x;
    const tt_plan *plan;
    size_t wide_bytes;
    char *blocks[MAX_SCRATCH_BLOCKS]; /* of scratch; and one more, for a sum that is only sent */
} short_run;

bool tt_low_latency_suits_plan(tt_host *host, const tt_call *call, const tt_plan *plan)
{
    size_t bytes = call->count * tt_call_accumulator_size(call);
    if (call->terms->total == 1 || call->signature.op == TT_OP_PREMUL_SUM ||
        plan->key.kind != TT_ALLREDUCE || plan->direct_phases != 1 ||
        plan->scratch_blocks >= MAX_SCRATCH_BLOCKS || host->stats->profiles)
        return false;
    /* As in tt_low_latency_admit. A round's pieces are whole cache lines of the inputs. */
    size_t longest = plan->max_span * (bytes + (size_t)TT_CACHE_LINE * 4);
    return bytes < host->min_zcopy && longest <= host->shm.message_bytes &&
           tt_sender_has_room(host->low_latency.outgoing, plan->max_span * bytes) &&
           tt_buffer_reserve(&host->scratch, (plan->scratch_blocks + 1) * bytes,
                             "partial results") == TUTTI_OK;
}

static size_t message_bytes(const short_run *run, const tt_step *step, tt_operand message)
{
    const tt_call *call = run->x.call;
    return step->span * (message.form == TT_PARTIAL ? run->wide_bytes : call->count * call->unit);
}

/* NULL if the communicator fails first. */
static const void *source_of(short_run *run, const tt_step *step, tt_operand source)
{
    tt_host *host = run->host;
    if (source.space == TT_IN)
        return run->x.call->terms->inputs[source.input];
    if (source.space == TT_SCRATCH)
        return step->span ? run->blocks[source.index] : host->scratch.data;
    run->x.bytes = message_bytes(run, step, source);
    tt_counter_add(&host->stats->received[TT_VIA_SHM], run->x.bytes);
    int ranks = host->team->size;
    return receive(host, &run->x, (int)source.index, ranks == 2 || host->team->crowded ? 0 : ranks);
}

static void combine_step(const short_run *run, const tt_step *step, void *to, bool final)
{
    const tt_host *host = run->host;
    const tt_call *call = run->x.call;
    tt_combination sum = {.type = call->signature.type,
                          .op = call->signature.op,
                          .ranks = (int)call->terms->total,
                          .source_count = (int)step->source_count,
                          .destination_count = 1,
                          .sources = host->sources,
                          .destinations = &to,
                          .wide = run->wide_bytes > call->count * call->unit ? host->wide : NULL,
                          .final = final};
    host->arithmetic->combine(&sum, call->count);
}

/* Such a step writes to one place in this rank, or to the message, or to both. */
static bool run_step(short_run *run, const tt_step *step)
{
    tt_host *host = run->host;
    const tt_operand *sources = tt_plan_sources(run->plan, step);
    for (uint32_t i = 0; i < step->source_count; i++) {
        host->wide[i] = sources[i].form == TT_PARTIAL;
        if (!(host->sources[i] = source_of(run, step, sources[i])))
            return false;
    }
    const tt_operand *first = sources + step->source_count;
    const tt_operand *last = first + step->destination_count - 1;
    const void *result = host->sources[0];
    if (tt_plan_is_message(*sources) && first->space == TT_SCRATCH && step->source_count == 1) {
        for (uint32_t i = 0; i < step->span; i++)
            run->blocks[first->index + i] = (char *)result + i * run->wide_bytes;
    } else if (!tt_plan_is_message(*first)) {
        void *to = first->space == TT_OUT ? run->x.call->out : run->blocks[first->index];
        combine_step(run, step, to, first->form == TT_FINAL);
        result = to;
    }
    if (!tt_plan_is_message(*last))
        return true;
    run->x.bytes = message_bytes(run, step, *last);
    if (tt_plan_is_message(*first) && !tt_step_copies(step, sources)) {
        combine_step(run, step, run->blocks[run->plan->scratch_blocks], false);
        result = run->blocks[run->plan->scratch_blocks];
    }
    post(host, &run->x, result);
    tt_counter_add(&host->stats->sent[TT_VIA_SHM], run->x.bytes);
    return true;
}

tutti_status tt_low_latency_run_plan(tt_host *host, const tt_call *call, const tt_plan *plan)
{
    short_run run;
    run.host = host;
    run.x = begin(host, call, false);
    run.plan = plan;
    run.wide_bytes = call->count * tt_call_accumulator_size(call);
    for (uint32_t i = 0; i <= plan->scratch_blocks; i++)
        run.blocks[i] = (char *)host->scratch.data + i * run.wide_bytes;
    record(host, &run.x, 0, 0);
    for (uint32_t i = 0; i < plan->step_count; i++)
        if (!run_step(&run, &plan->steps[i]))
            return fail(host, &run.x);
    for (int i = 0; i < host->team->size - 1; i++)
        tt_receiver_consume(&host->low_latency.incoming[peer_at(i, host->team->rank)]);
    return finish(host, &run.x, true);
}
