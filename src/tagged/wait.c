/* Threads that wait for requests. A long wait is published as the rank's TT_STALL_TAGGED. */
#include "tagged/state.h"

#define REPORT_EVERY (10 * TT_MILLISECOND)

/* One thread's wait. It is listed among the blocked ones once it is long. */
typedef struct tt_blocked {
    TAILQ_ENTRY(tt_blocked) link;
    tt_tagged_request *request;
    const tt_wait_options *options;
    int64_t began; /* 0 while it spins */
    int64_t next_report;
    int64_t next_check; /* of the caller's */
    bool is_listed;
    tt_company company;

    /* These begin afresh when the request advances. */
    uint64_t progress;
    int64_t since;
    tt_deadline deadline;
} tt_blocked;

/* Data that is ahead of the request's own in the lane counts too. */
static uint64_t progress_of(const tt_tagged_request *request)
{
    tt_stage stage = request->stage;
    uint64_t pieces = 0;
    if (stage == TT_RECEIVING)
        pieces = request->peer->pieces_received;
    else if (stage == TT_SENDING || stage == TT_LEAVING)
        pieces = request->peer->pieces_sent;
    return 1 + pieces * TT_STAGES + stage;
}

static tt_stall stall_of(const tt_tagged *tagged, const tt_blocked *self, int64_t now)
{
    const tt_tagged_request *request = self->request;
    tt_stage stage = request->stage;
    bool needs_a_call = stage == TT_POSTED || stage == TT_QUEUED || stage == TT_ANNOUNCED;
    bool may_be_sending = now - self->since < 2 * TT_TICK ||
                          atomic_load_explicit(&tagged->is_sending, memory_order_relaxed);
    return (tt_stall){.call = request->args.call,
                      .since = self->since,
                      .thread = tt_thread_id(),
                      .peer = request->peer ? request->peer->rank : -1,
                      .sending = !needs_a_call || (tagged->transport->remote && may_be_sending),
                      .company = self->company,
                      .gives_up = self->options->limit != 0};
}

/* A rank publishes one such stall: the oldest. */
static bool report(tt_tagged *tagged, tt_blocked *self, int64_t now, tt_stall *stall)
{
    pthread_mutex_lock(&tagged->lock);
    bool is_pending = !tt_tagged_has_ended(self->request);
    if (is_pending) {
        uint64_t progress = progress_of(self->request);
        if (progress != self->progress) {
            self->since = self->progress ? now : self->began;
            self->deadline = tt_deadline_start(0, tagged->team->settings->warn_after);
            self->progress = progress;
        }
        if (!self->is_listed)
            TAILQ_INSERT_TAIL(&tagged->blocked, self, link);
        self->is_listed = true;
        *stall = stall_of(tagged, self, now);
        if (TAILQ_FIRST(&tagged->blocked) == self)
            tt_team_report_stall(tagged->team, TT_STALL_TAGGED, stall);
    }
    pthread_mutex_unlock(&tagged->lock);
    return is_pending;
}

static void count_waiter(tt_tagged *tagged, int change)
{
    tagged->waiters += change;
    if (tagged->is_closing)
        pthread_cond_broadcast(&tagged->changed.base);
}

/* The caller's function may even destroy the communicator, so this thread is no waiter meanwhile.
 */
static tutti_wait_advice ask_caller(tt_tagged *tagged, const tt_wait_options *options)
{
    pthread_mutex_lock(&tagged->lock);
    count_waiter(tagged, -1);
    tt_tagged_hand_over(tagged);
    pthread_mutex_unlock(&tagged->lock);
    tutti_wait_advice advice = options->check(options->context);
    pthread_mutex_lock(&tagged->lock);
    count_waiter(tagged, 1);
    pthread_mutex_unlock(&tagged->lock);
    return advice;
}

/* False if the wait is to end before the request has. */
static bool attend(tt_tagged *tagged, tt_blocked *self, tt_waiter *waiter)
{
    const tt_wait_options *options = self->options;
    int64_t now = tt_now();
    if (self->began == 0) {
        self->began = now;
        self->next_report = now + TT_LONG_WAIT;
        self->next_check = now + TT_TICK;
    }
    if (options->limit) {
        int64_t left = options->limit - (now - self->began);
        if (left <= 0)
            return false;
        waiter->max_sleep = left < TT_SLOW_TICK ? TT_MIN(left, REPORT_EVERY) : 0;
    }
    if (options->check && now >= self->next_check) {
        tutti_wait_advice advice = ask_caller(tagged, options);
        if (advice == TUTTI_WAIT_STOP)
            return false;
        self->company = advice == TUTTI_WAIT_ALONE ? TT_ALONE : TT_NOT_ALONE;
        self->next_check = tt_now() + TT_TICK;
    }
    tt_stall stall;
    if (options->is_background || now < self->next_report || !report(tagged, self, now, &stall))
        return true;
    self->next_report = now + REPORT_EVERY;
    tt_monitor_request(tagged->monitor);
    self->deadline.timeout = options->timeout == TT_DEFAULT_TIMEOUT
                                 ? tt_attributes_timeout(tagged->team->attributes)
                                 : options->timeout;
    tt_deadline_update(&self->deadline);
    tt_delay_check_tagged(tagged->monitor, &stall, &self->deadline);
    return true;
}

/* False if the request has ended. Otherwise the communicator lasts until `leave`. */
static bool enter(tt_tagged_request *request)
{
    tt_tagged *tagged = request->tagged;
    if (tt_tagged_has_ended(request))
        return false;
    pthread_mutex_lock(&tagged->lock);
    bool is_pending = !tt_tagged_has_ended(request);
    if (is_pending) {
        tagged->waiters++;
        request->waiters++;
        tt_users_add(&tagged->monitor->tagged_users, tt_thread_id());
    }
    pthread_mutex_unlock(&tagged->lock);
    return is_pending;
}

static tutti_status outcome_of(const tt_tagged_request *request)
{
    return tt_tagged_has_ended(request) ? tt_tagged_result(request) : TUTTI_IN_PROGRESS;
}

static tutti_status leave(tt_tagged_request *request, tt_blocked *blocked)
{
    tt_tagged *tagged = request->tagged;
    pthread_mutex_lock(&tagged->lock);
    if (blocked && blocked->is_listed) {
        /* After a fault the report stays: other ranks may still be reading it. */
        if (TAILQ_FIRST(&tagged->blocked) == blocked && !tagged->is_closed &&
            !tt_team_failed(tagged->team))
            tt_team_report_stall(tagged->team, TT_STALL_TAGGED, NULL);
        TAILQ_REMOVE(&tagged->blocked, blocked, link);
    }
    count_waiter(tagged, -1);
    request->waiters--;
    tt_tagged_hand_over(tagged);
    pthread_mutex_unlock(&tagged->lock);
    return outcome_of(request);
}

tutti_status tt_tagged_test(tt_tagged_request *request)
{
    if (!enter(request))
        return tt_tagged_result(request);
    /* The peer that a polling caller waits for may need this core. */
    if (!tt_tagged_progress(request->tagged, -1, NULL) && request->tagged->team->crowded)
        sched_yield();
    return leave(request, NULL);
}

tutti_status tt_tagged_wait(tt_tagged_request *request, const tt_wait_options *options)
{
    if (!enter(request))
        return tt_tagged_result(request);
    tt_tagged *tagged = request->tagged;
    tt_blocked self = {.request = request, .options = options};
    tt_waiter waiter = tt_waiter_start_tagged(tagged->team);
    waiter.max_sleep = TT_MIN(options->limit, REPORT_EVERY);
    while (!tt_tagged_has_ended(request)) {
        bool moved = tt_tagged_progress(tagged, request->args.call.root, &waiter);
        if ((moved || waiter.since) && !tt_tagged_has_ended(request) &&
            !attend(tagged, &self, &waiter))
            break;
    }
    tt_waiter_finish(&waiter);
    return leave(request, &self);
}

/* ---- Closing ---- */

static void cancel_all(tt_requests *queue)
{
    while (!TAILQ_EMPTY(queue))
        tt_tagged_cancel_locked(TAILQ_FIRST(queue),
                                "was pending when its communicator was destroyed");
}

static void refuse_further_messages(tt_tagged *tagged)
{
    const tt_unexpected *kept;
    TAILQ_FOREACH (kept, &tagged->unexpected, link) {
        kept->message.peer->must_say_closing |= !kept->message.data;
        tt_tagged_activate(tagged, kept->message.peer);
    }
    tt_tagged_drop_unexpected(tagged);
    cancel_all(&tagged->from_any);
    for (int rank = 0; rank < tagged->team->size; rank++)
        if (tagged->peers[rank])
            cancel_all(&tagged->peers[rank]->queues[TT_POSTED]);
    if (tagged->peers[tagged->team->rank])
        cancel_all(&tagged->peers[tagged->team->rank]->queues[TT_ANNOUNCED]);
}

/* Drops the lock meanwhile. */
static void await_one_of(tt_tagged *tagged, const tt_tagged_peer *peer)
{
    tt_stage stage = 0;
    while (TAILQ_EMPTY(&peer->queues[stage]))
        stage++;
    tt_tagged_request *request = TAILQ_FIRST(&peer->queues[stage]);
    /* Relaxed: the lock keeps it from ending, and so from being freed, meanwhile. */
    atomic_fetch_add_explicit(&request->references, 1, memory_order_relaxed);
    pthread_mutex_unlock(&tagged->lock);
    tt_tagged_wait(request, TT_DEFAULT_WAIT);
    tt_tagged_release(request);
    pthread_mutex_lock(&tagged->lock);
}

void tt_tagged_finish(tt_tagged *tagged)
{
    pthread_mutex_lock(&tagged->lock);
    tagged->is_closing = true;
    bool is_open = !tagged->is_closed && tt_tagged_open(tagged);
    if (is_open)
        refuse_further_messages(tagged);
    for (int rank = 0; tagged->pending > 0; rank++)
        while (tagged->peers[rank] && tagged->peers[rank]->requests > 0)
            await_one_of(tagged, tagged->peers[rank]);
    while (tagged->waiters > 0)
        pthread_cond_wait(&tagged->changed.base, &tagged->lock);
    if (!tagged->is_closed) {
        tagged->is_closed = true;
        /* Release: pairs with has_closed in protocol.c. */
        atomic_store_explicit(&tagged->team->entries[tagged->team->rank].tagged_closed, 1,
                              memory_order_release);
        tt_tagged_stop_thread(tagged);
    }
    pthread_mutex_unlock(&tagged->lock);
    /* The transport answers later announcements by itself. */
    if (is_open && tagged->transport->remote)
        tt_tagged_start_network(tagged, -1);
}
