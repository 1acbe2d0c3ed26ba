/* The life of a request, and of the state that requests share. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "stats/trace.h"
#include "tagged/state.h"

tutti_status tt_tagged_create(tt_monitor *monitor, const tt_transport *transport,
                              const tt_arithmetic *arithmetic, tt_tagged **result)
{
    tt_tagged *tagged = *result = malloc(sizeof *tagged);
    if (!tagged)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    *tagged = (tt_tagged){{tt_tagged_on_network},
                          monitor->team,
                          monitor,
                          transport,
                          arithmetic,
                          .references = 1,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    tt_condition_init(&tagged->changed);
    TAILQ_INIT(&tagged->from_any);
    TAILQ_INIT(&tagged->unexpected);
    TAILQ_INIT(&tagged->blocked);
    tt_table_init(&tagged->posted);
    tt_table_init(&tagged->announced);
    tt_table_init(&tagged->patterns);
    return TUTTI_OK;
}

static void drop_reference(tt_tagged *tagged)
{
    /* Acquire and release: the last holder frees what the others wrote. */
    if (atomic_fetch_sub_explicit(&tagged->references, 1, memory_order_acq_rel) != 1)
        return;
    pthread_mutex_destroy(&tagged->lock);
    pthread_cond_destroy(&tagged->changed.base);
    free(tagged);
}

void tt_tagged_destroy(tt_tagged *tagged)
{
    tt_tagged_drop_unexpected(tagged);
    for (int rank = 0; tagged->peers && rank < tagged->team->size; rank++)
        free(tagged->peers[rank]);
    free(tagged->peers);
    tt_table_free(&tagged->posted);
    tt_table_free(&tagged->announced);
    tt_table_free(&tagged->patterns);
    drop_reference(tagged);
}

/* ---- Peers ---- */

bool tt_tagged_open(tt_tagged *tagged)
{
    if (TT_LIKELY(tagged->peers))
        return true;
    tagged->peers = calloc((size_t)tagged->team->size, sizeof(tt_tagged_peer *));
    if (tagged->peers && tagged->transport->remote)
        tt_remote_set_handler(tagged->transport->remote, &tagged->handler);
    return tagged->peers != NULL;
}

TT_COLD static tt_tagged_peer *make_peer(tt_tagged *tagged, int rank)
{
    const tt_team *team = tagged->team;
    const tt_shm_lanes *shm = &tagged->transport->shm;
    tt_tagged_peer *peer = tagged->peers[rank] = malloc(sizeof *peer);
    if (!peer) {
        tt_team_raise_own(team, TT_FAIL_SYSTEM("cannot allocate the lanes to rank %d", rank));
        return NULL;
    }
    *peer = (tt_tagged_peer){.rank = rank, .packet_bytes = TT_MAX_NETWORK_MESSAGE};
    for (tt_stage stage = 0; stage < TT_STAGES; stage++)
        TAILQ_INIT(&peer->queues[stage]);
    if (rank != team->rank && tt_team_is_local(team, rank)) {
        peer->sender = tt_shm_sender(shm, team, TT_LANE_TAGGED, rank);
        peer->receiver = &shm->receivers[TT_LANE_TAGGED][rank];
        peer->packet_bytes = shm->long_message_bytes;
    }
    return peer;
}

tt_tagged_peer *tt_tagged_peer_of(tt_tagged *tagged, int rank)
{
    return TT_LIKELY(tagged->peers[rank]) ? tagged->peers[rank] : make_peer(tagged, rank);
}

void tt_tagged_activate(tt_tagged *tagged, tt_tagged_peer *peer)
{
    if (peer->is_active || peer->rank == tagged->team->rank)
        return;
    peer->is_active = true;
    struct tt_tagged_peers *list = peer->sender ? &tagged->local_peers : &tagged->remote_peers;
    LIST_INSERT_HEAD(list, peer, link);
}

/* ---- Stages ---- */

static tt_requests *queue_of(const tt_tagged_request *request)
{
    return request->peer ? &request->peer->queues[request->stage] : &request->tagged->from_any;
}

static void enter_stage(tt_tagged_request *request, tt_tagged_peer *peer, tt_stage stage)
{
    tt_tagged *tagged = request->tagged;
    const tt_signature *call = &request->args.call;
    request->peer = peer;
    request->stage = stage;
    TAILQ_INSERT_TAIL(queue_of(request), request, link);
    if (stage == TT_POSTED)
        tt_table_add(&tagged->posted, &request->entry,
                     tt_table_key(call->root, (int32_t)call->detail), request);
    if (stage == TT_ANNOUNCED)
        tt_table_add(&tagged->announced, &request->entry,
                     tt_table_key(call->root, (int32_t)request->id), request);
    if (peer) {
        peer->requests++;
        tt_tagged_activate(tagged, peer);
    }
}

static void leave_stage(tt_tagged_request *request)
{
    TAILQ_REMOVE(queue_of(request), request, link);
    if (request->stage == TT_POSTED)
        tt_table_remove(&request->tagged->posted, &request->entry);
    if (request->stage == TT_ANNOUNCED)
        tt_table_remove(&request->tagged->announced, &request->entry);
    if (request->peer)
        request->peer->requests--;
}

void tt_tagged_move(tt_tagged_request *request, tt_tagged_peer *peer, tt_stage stage)
{
    leave_stage(request);
    enter_stage(request, peer, stage);
}

/* ---- The end ---- */

void tt_tagged_set_error(tt_tagged_request *request, tutti_status status, const char *format, ...)
{
    if (request->status != TUTTI_OK)
        return;
    request->status = status;
    char message[TT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    tt_prefix prefix = tt_attributes_prefix(request->tagged->team->attributes);
    if (asprintf(&request->error, "%s%s", prefix.text, message) < 0)
        request->error = NULL;
}

static void count(const tt_tagged_request *request)
{
    tt_stats *stats = request->tagged->monitor->stats;
    const tt_signature *signature = &request->args.call;
    bool failed = request->status != TUTTI_OK;
    int64_t now = tt_now();
    tt_sum_add(&stats->tagged[signature->kind == TT_RECV].sum, failed ? 0 : request->message.bytes,
               (uint64_t)(now - request->began));
    if (TT_UNLIKELY(stats->trace)) {
        tt_call call = {.signature = *signature, .stream = TUTTI_HOST};
        tt_trace_add(stats->trace,
                     &(tt_event){{&call, 1, .failed = failed}, request->began, now, .peer = -1});
    }
}

void tt_tagged_end(tt_tagged_request *request)
{
    tt_tagged *tagged = request->tagged;
    tt_tagged_call *args = &request->args;
    leave_stage(request);
    tagged->pending--;
    count(request);
    if (args->allocated && request->status != TUTTI_OK)
        free(args->buffer);
    else if (args->allocated)
        *args->allocated = args->buffer;
    if (args->envelope)
        *args->envelope = request->message;
    bool has_waiter = request->waiters > 0;
    /* Release: pairs with tt_tagged_has_ended. */
    atomic_store_explicit(&request->has_ended, true, memory_order_release);
    if (has_waiter)
        tt_wake_tagged(tagged->team, tagged->team->rank, TT_ANY_EVENT);
}

tutti_status tt_tagged_result(const tt_tagged_request *request)
{
    if (request->status == TUTTI_OK)
        return TUTTI_OK;
    return TT_FAIL(request->status, "%s", request->error ? request->error : "a message has failed");
}

void tt_tagged_release(tt_tagged_request *request)
{
    /* Acquire and release: as in drop_reference. */
    if (atomic_fetch_sub_explicit(&request->references, 1, memory_order_acq_rel) != 1)
        return;
    drop_reference(request->tagged);
    free(request->error);
    free(request);
}

void tt_tagged_cancel_locked(tt_tagged_request *request, const char *reason)
{
    char call[TT_SIGNATURE_TEXT_BYTES];
    tt_tagged_set_error(request, TUTTI_ERR_ABORTED, "%s %s",
                        tt_signature_describe(&request->args.call, call), reason);
    tt_tagged_end(request);
}

void tt_tagged_cancel(tt_tagged_request *request)
{
    tt_tagged *tagged = request->tagged;
    pthread_mutex_lock(&tagged->lock);
    if (!tt_tagged_has_ended(request) && request->stage == TT_POSTED)
        tt_tagged_cancel_locked(request, "was cancelled");
    pthread_mutex_unlock(&tagged->lock);
}

/* ---- The start ---- */

static tutti_status prepare(tt_tagged *tagged, int rank, tt_tagged_peer **peer)
{
    if (TT_UNLIKELY(tagged->is_closing))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "the communicator is being destroyed");
    if (!tt_tagged_open(tagged))
        return tt_team_raise_own(tagged->team, TT_FAIL_SYSTEM("cannot allocate a request"));
    *peer = rank == TUTTI_ANY_SOURCE ? NULL : tt_tagged_peer_of(tagged, rank);
    /* Under the lock, so that no request begins after tt_tagged_fail_all. */
    return tt_team_error(tagged->team);
}

static void start(tt_tagged_request *request, tt_tagged_peer *peer)
{
    tt_tagged *tagged = request->tagged;
    tt_signature *call = &request->args.call;
    tagged->pending++;
    tt_users_add(&tagged->monitor->tagged_users, tt_thread_id());
    if (!peer || call->kind == TT_RECV) {
        call->number = ++tagged->receives;
        enter_stage(request, peer, TT_POSTED);
        tt_tagged_match_receive(request);
    } else {
        call->number = ++tagged->sends;
        request->id = ++peer->last_id;
        request->message.bytes = tt_signature_bytes(call);
        enter_stage(request, peer, TT_QUEUED);
        if (peer->rank == tagged->team->rank)
            tt_tagged_send_to_self(request);
    }
    if (request->peer && request->peer->sender)
        tt_tagged_serve(tagged, request->peer, false);
    else if (!request->peer)
        tt_tagged_serve_local(tagged);
}

tutti_status tt_tagged_post(tt_tagged *tagged, const tt_tagged_call *call, tutti_request **result)
{
    tt_tagged_request *request = malloc(sizeof *request);
    if (!request)
        return tt_team_raise_own(tagged->team, TT_FAIL_SYSTEM("cannot allocate a request"));
    *request = (tt_tagged_request){tt_request_start(true),
                                   tagged,
                                   *call,
                                   tt_now(),
                                   .references = 1,
                                   .message = {call->call.root, (int32_t)call->call.detail}};
    tt_tagged_peer *peer = NULL;
    pthread_mutex_lock(&tagged->lock);
    tutti_status status = prepare(tagged, call->call.root, &peer);
    if (status != TUTTI_OK) {
        pthread_mutex_unlock(&tagged->lock);
        free(request);
        return status;
    }
    /* Relaxed: the communicator's reference keeps it alive meanwhile. */
    atomic_fetch_add_explicit(&tagged->references, 1, memory_order_relaxed);
    start(request, peer);
    peer = request->peer;
    bool has_packet = !tt_tagged_has_ended(request) && request->stage != TT_POSTED;
    if (peer && tt_tagged_is_remote(tagged, peer) &&
        (has_packet || peer->credit_owed >= TT_CREDIT_AFTER)) {
        pthread_mutex_unlock(&tagged->lock);
        tt_tagged_start_network(tagged, peer->rank);
        pthread_mutex_lock(&tagged->lock);
    }
    if (!tt_tagged_has_ended(request))
        tt_tagged_hand_over(tagged);
    pthread_mutex_unlock(&tagged->lock);
    *result = &request->base;
    return TUTTI_OK;
}
